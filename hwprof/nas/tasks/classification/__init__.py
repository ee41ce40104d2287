"""The classification task, after RCAS: image classifiers made of RCNet's blocks."""
