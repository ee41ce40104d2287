"""Runs a stereo network from two images to the refined map, and times that path."""
