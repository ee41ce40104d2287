"""ONNX in and out: `reader.py` turns a model into a graph, and `writer.py` a graph into a model."""
