"""Random graphs for `collect` to time."""
