"""From floating point to the engine's 16-bit fixed point."""
