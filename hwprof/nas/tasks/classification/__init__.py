"""RCAS's task: image classifiers made of RCNet's blocks."""
