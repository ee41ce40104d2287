"""Devices and their workers, timing, sampling and collection."""
