"""Runs a search: its options and its start, its stages, the training of its candidates, and its finalists."""
