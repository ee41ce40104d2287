"""Readers of tables of times, as people save them from spreadsheets and scripts."""
