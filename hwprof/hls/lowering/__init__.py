"""From a graph to the engine's layers, their tiles, and their places in memory."""
