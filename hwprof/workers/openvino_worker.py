"""Runs models with OpenVINO: on the CPU, or on the device that the unit names."""

import re
import sys
from typing import Any, Callable, Dict, List, Optional

import peak_memory
from hwprof_worker import BadSetting, Feed, Model, Runtime, Unavailable, in_sequence, serve
from layer_counters import ROLES, CountedModel

# For each precision: OpenVINO's hint, and the capability that a device lists if it has that arithmetic.
PRECISIONS = {
    "float32": ("f32", "FP32"),
    "bfloat16": ("bf16", "BF16"),
    "float16": ("f16", "FP16"),
    "int8": ("f32", "INT8"),
}
# The types of the layers with which an accelerator converts tensors. Plugins differ in their case.
CONVERSION_TYPES = ("Reorder", "Convert", "Parameter", "Result")


def operator_of(node: Any) -> Dict[str, Any]:
    """Returns the `operator` and `shape` of a recurrent or dense kernel, which may have lost its source's name."""
    layer_type = node.get_rt_info()["layerType"].astype(str)
    cell = re.match("LSTM|GRU|RNN", node.get_friendly_name()) if layer_type.startswith("RNN") else None
    shape = node.get_output_partial_shape(0) if cell or layer_type == "FullyConnected" else None
    if shape is None or not shape.is_static:
        return {}
    return {"operator": cell.group() if cell else "Dense", "shape": list(shape.to_shape())}


class OpenVinoModel(CountedModel):
    """A model on an accelerator, whose plugin may have no runtime graph to show: its counters name the kernels."""

    def __init__(self, compiled: Any, feed: Feed, averaged: bool) -> None:
        super().__init__(averaged)
        self.compiled = compiled
        self.feed = feed
        self.request = compiled.create_infer_request()

    def call(self) -> None:
        self.request.infer(self.feed)
        self.calls += 1

    def run(self, feed: Feed, outputs: List[str]) -> List[Any]:
        return list(self.request.infer(feed).to_tuple())

    def after_call(self) -> Optional[float]:
        if self.counter_names and not self.averaged:
            self.add_last_call()
        return None

    def kernels(self) -> List[Dict[str, Any]]:
        roles = {
            entry.node_name: "conversion" if entry.node_type.title() in CONVERSION_TYPES else "compute"
            for entry in self.request.profiling_info
            if entry.status == type(entry.status).EXECUTED
        }
        self.counter_names = [None, *roles, None]
        return in_sequence(self.feed, [([name], role) for name, role in roles.items()])

    def counters_ms(self) -> Dict[str, float]:
        counters: Dict[str, float] = {}
        for entry in self.request.profiling_info:
            counters[entry.node_name] = counters.get(entry.node_name, 0.0) + entry.real_time.total_seconds() * 1000
        return counters


class CpuModel(OpenVinoModel):
    """A model on the CPU, whose runtime graph shows each kernel's source nodes and edges."""

    def kernels(self) -> List[Dict[str, Any]]:
        nodes = self.compiled.get_runtime_model().get_ordered_ops()
        self.counter_names = [node.get_friendly_name() for node in nodes]
        position = {node.get_name(): index for index, node in enumerate(nodes)}
        return [
            {
                "names": node.get_rt_info()["originalLayersNames"].astype(str).split(","),
                "role": ROLES.get(node.get_rt_info()["layerType"].astype(str), "compute"),
                "inputs": [position[value.get_node().get_name()] for value in node.input_values()],
                **operator_of(node),
            }
            for node in nodes
        ]


class OpenVino(Runtime):
    """OpenVINO on one of its devices, which hwprof calls units."""

    def __init__(self, settings: Any) -> None:
        # Importing openvino sends a usage event unless this package looks absent.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.core = openvino.Core()
        self.version = openvino.__version__.split("-")[0]
        self.unit = "CPU" if settings.unit is None else settings.unit
        self.units = [] if settings.unit is None else self.core.available_devices
        self.check_unit()
        hint, capability = PRECISIONS[settings.precision]
        if capability not in self.core.get_property(self.unit, "OPTIMIZATION_CAPABILITIES"):
            raise BadSetting(f"This {self.unit} has no {settings.precision}. Choose another --precision.")
        self.config = self.compile_options(settings, hint)

    def check_unit(self) -> None:
        """Refuses a unit that is not one device, or is not there."""
        if self.unit.startswith(("AUTO", "HETERO", "MULTI")):
            raise BadSetting(f"{self.unit} would move work to another device unseen. Name one device.")
        if self.unit != "CPU" and self.unit not in self.units and self.unit + ".0" not in self.units:
            found = ", ".join(self.units)
            raise Unavailable(f"OpenVINO finds only {found}. Install the driver of {self.unit}, or name one of those.")

    def compile_options(self, settings: Any, precision_hint: str) -> Dict[str, Any]:
        """Returns the options with which the unit runs one call at a time, in the precision that was asked for."""
        options: Dict[str, Any]
        if self.unit == "CPU":
            options = {
                "INFERENCE_NUM_THREADS": settings.threads,
                "NUM_STREAMS": 1,
                # Without the hint, OpenVINO picks bfloat16 wherever the CPU has it.
                "INFERENCE_PRECISION_HINT": precision_hint,
            }
            if settings.threads == 1:
                # Otherwise every call runs on the first core, however busy that is.
                options["ENABLE_CPU_PINNING"] = False
        else:
            options = {"PERFORMANCE_HINT": "LATENCY"}
            if settings.precision != "int8":
                options["INFERENCE_PRECISION_HINT"] = precision_hint
        return options

    def describe(self) -> Dict[str, Any]:
        description = {"runtime": "OpenVINO " + self.version, "units": self.units}
        if self.unit != "CPU":
            description["hardware"] = self.core.get_property(self.unit, "FULL_DEVICE_NAME")
        return description

    def count_memory(self) -> Optional[Callable[[], int]]:
        return peak_memory.start_counting() if self.unit == "CPU" else None

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        model = self.core.read_model(path)
        shapes = {name: list(values.shape) for name, values in feed.items()}
        has_those_shapes = all(
            port.partial_shape.is_static and list(port.shape) == shapes.get(port.any_name) for port in model.inputs
        )
        if not has_those_shapes:
            model.reshape(shapes)
        compiled = self.core.compile_model(model, self.unit, dict(self.config, PERF_COUNT=counters))
        model_class = CpuModel if self.unit == "CPU" else OpenVinoModel
        return model_class(compiled, feed, averaged=self.unit.startswith(("CPU", "GPU")))


if __name__ == "__main__":
    serve(OpenVino)
