"""The kinds of device, their registry, and the worker process that runs each."""
