"""The cycle model, which estimates the engine's latency."""
