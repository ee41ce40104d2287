"""The Neural Compute Stick 2: its environment, and what its compiler says of a model."""
