"""What a search stores and returns: its journal, its result, its warnings and its plots."""
