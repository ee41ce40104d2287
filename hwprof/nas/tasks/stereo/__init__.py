"""FastStereoNet: the space of Siamese networks, their training and their scoring."""
