"""Architecture search: spaces, strategies and training tasks."""
