"""OpenCV's semi-global block matching, as the rival that a stereo network must beat."""
