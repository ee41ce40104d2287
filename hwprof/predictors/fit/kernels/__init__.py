"""Fitting where the table has each kernel's own time."""
