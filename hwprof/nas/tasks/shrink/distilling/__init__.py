"""Trains a cut model to follow the original, with Keras."""
