"""Runs models with OpenVINO."""

import sys
from typing import Any, Dict, List

import numpy as np
from serve import Model, Runtime, cpu_description, serve

# For each precision: OpenVINO's hint, and the capability that a device lists if it has that arithmetic.
PRECISIONS = {
    "float32": ("f32", "FP32"),
    "bfloat16": ("bf16", "BF16"),
    "float16": ("f16", "FP16"),
    "int8": ("f32", "INT8"),
}
ROLES = {"Input": "input", "Output": "output", "Reorder": "conversion", "Convert": "conversion", "Const": "constant"}


class OpenVinoModel(Model):
    def __init__(self, compiled: Any, feed: Dict[str, np.ndarray]) -> None:
        self.compiled, self.feed = compiled, feed
        self.request = compiled.create_infer_request()
        self.calls = 0
        self.names: List[str] = []

    def call(self) -> None:
        self.request.infer(self.feed)
        self.calls += 1

    def kernels(self) -> List[Dict[str, Any]]:
        nodes = self.compiled.get_runtime_model().get_ordered_ops()
        self.names = [node.get_friendly_name() for node in nodes]
        position = {node.get_name(): index for index, node in enumerate(nodes)}
        return [
            {
                "names": node.get_rt_info()["originalLayersNames"].astype(str).split(","),
                "role": ROLES.get(node.get_rt_info()["layerType"].astype(str), "compute"),
                "inputs": [position[value.get_node().get_name()] for value in node.input_values()],
            }
            for node in nodes
        ]

    def start_counting(self) -> None:
        self.counted = self.totals_ms()

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        return [(total - before) / len(calls_ms) for before, total in zip(self.counted, self.totals_ms())]

    def totals_ms(self) -> List[float]:
        # The counters are averages over every call so far, in whole microseconds.
        averages = {entry.node_name: entry.real_time.total_seconds() for entry in self.request.profiling_info}
        return [averages.get(name, 0.0) * self.calls * 1000 for name in self.names]


class OpenVino(Runtime):
    def __init__(self, threads: int, precision: str) -> None:
        # Importing openvino sends a usage event unless this package looks absent.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.core, self.version = openvino.Core(), openvino.__version__.split("-")[0]
        hint, capability = PRECISIONS[precision]
        if capability not in self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            raise ValueError("this CPU has no {} arithmetic; use --precision float32".format(precision))
        # Without the hint, OpenVINO picks bfloat16 wherever the CPU has it.
        self.config = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": hint}

    def describe(self) -> Dict[str, str]:
        return dict(cpu_description(), runtime="OpenVINO " + self.version)

    def compile(self, path: str, feed: Dict[str, np.ndarray], counters: bool) -> Model:
        model = self.core.read_model(path)
        shapes = {name: list(values.shape) for name, values in feed.items()}
        if any(
            not port.partial_shape.is_static or list(port.shape) != shapes.get(port.any_name) for port in model.inputs
        ):
            model.reshape(shapes)
        return OpenVinoModel(self.core.compile_model(model, "CPU", dict(self.config, PERF_COUNT=counters)), feed)


if __name__ == "__main__":
    serve(OpenVino)
