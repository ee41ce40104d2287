"""Stored data: latency tables and image data sets."""
