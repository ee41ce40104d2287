"""Fitting where the table has only the latencies of whole networks."""
