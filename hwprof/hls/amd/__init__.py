"""AMD's HLS tools: running them, and reading their reports."""
