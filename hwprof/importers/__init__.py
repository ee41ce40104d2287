"""Reads what other tools, and people with spreadsheets, have measured."""
