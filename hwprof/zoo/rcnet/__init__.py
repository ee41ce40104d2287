"""RCNet, the classifier that RCAS searches: its network and its search space."""
