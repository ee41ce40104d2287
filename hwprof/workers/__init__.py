"""Scripts that run beside a device. They need only their runtime and NumPy, and keep to Python 3.6."""
