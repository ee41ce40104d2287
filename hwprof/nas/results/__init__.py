"""What a search stores and returns: its journal, its result and its warnings."""
