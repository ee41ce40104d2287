"""Search spaces that users write."""
