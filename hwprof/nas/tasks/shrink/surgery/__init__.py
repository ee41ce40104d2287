"""Finds what can be cut out of an ONNX model, and cuts it. All other nodes stay as the file has them."""
