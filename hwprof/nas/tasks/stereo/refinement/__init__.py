"""Turns the scores or the raw map that a network gives into a better disparity map."""
