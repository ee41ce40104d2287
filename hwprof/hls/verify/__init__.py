"""Checks the generated C against a NumPy model and against ONNX Runtime."""
