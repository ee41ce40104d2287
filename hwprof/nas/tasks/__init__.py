"""The tasks that `search`, `train` and `evaluate` work on. Each has a folder, and a line in `registry.py`."""
