"""Networks and search spaces as graphs: FastStereoNet's, RCNet's, and those that can be given by name."""
