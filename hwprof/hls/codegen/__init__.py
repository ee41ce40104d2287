"""The files of an HLS project: C sources, scripts, the engine's program and its weights."""
