"""The tasks that a search can train for, each in a folder, and `train` and `evaluate`."""
