"""The one description of a network: operators, shapes, costs, ONNX in and out, and fusion."""
