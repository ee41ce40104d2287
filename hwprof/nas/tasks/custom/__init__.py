"""The custom task: search spaces that users write, with their functions to build and score a candidate."""
