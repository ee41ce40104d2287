"""Readers of the reports that vendors' tools write, and their matching to a model's graph."""
