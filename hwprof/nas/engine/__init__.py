"""Runs a search: its stages, the training of its candidates, and its finalists."""
