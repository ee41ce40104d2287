"""Runs models with OpenVINO: on the CPU, or on the device that the unit names."""

import sys
from typing import Any, Dict, List, Optional

from hwprof_worker import BadSetting, Feed, Model, Runtime, Unavailable, in_sequence, serve
from layer_counters import ROLES, CountedModel

# For each precision: OpenVINO's hint, and the capability that a device lists if it has that arithmetic.
PRECISIONS = {
    "float32": ("f32", "FP32"),
    "bfloat16": ("bf16", "BF16"),
    "float16": ("f16", "FP16"),
    "int8": ("f32", "INT8"),
}


class OpenVinoModel(CountedModel):
    """Of an accelerator, whose plugin may have no runtime graph to show: its counters alone name the kernels."""

    def __init__(self, compiled: Any, feed: Feed, averaged: bool) -> None:
        super().__init__(averaged)
        self.compiled, self.feed = compiled, feed
        self.request = compiled.create_infer_request()

    def call(self) -> None:
        self.request.infer(self.feed)
        self.calls += 1

    def after_call(self) -> Optional[float]:
        if self.names and not self.averaged:
            self.add_last_call()
        return None

    def kernels(self) -> List[Dict[str, Any]]:
        ran = {e.node_name: e.node_type for e in self.request.profiling_info if e.status == type(e.status).EXECUTED}
        self.names = [None, *ran, None]
        converts = {name for name, sort in ran.items() if sort.title() in ("Reorder", "Convert", "Parameter", "Result")}
        return in_sequence(self.feed, [([name], "conversion" if name in converts else "compute") for name in ran])

    def counters_ms(self) -> Dict[str, float]:
        counters: Dict[str, float] = {}
        for entry in self.request.profiling_info:
            counters[entry.node_name] = counters.get(entry.node_name, 0.0) + entry.real_time.total_seconds() * 1000
        return counters


class CpuModel(OpenVinoModel):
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


class OpenVino(Runtime):
    def __init__(self, settings: Any) -> None:
        # Importing openvino sends a usage event unless this package looks absent.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.core, self.version = openvino.Core(), openvino.__version__.split("-")[0]
        self.unit = "CPU" if settings.unit is None else settings.unit
        self.units = [] if settings.unit is None else self.core.available_devices
        if self.unit.startswith(("AUTO", "HETERO", "MULTI")):
            raise BadSetting("{} would move work to another device unseen. Name one device.".format(self.unit))
        if self.unit != "CPU" and not {self.unit, self.unit + ".0"} & set(self.units):
            raise Unavailable(
                "OpenVINO finds only {}. Install the driver of {}, or name one of those.".format(
                    ", ".join(self.units), self.unit
                )
            )
        hint, capability = PRECISIONS[settings.precision]
        if capability not in self.core.get_property(self.unit, "OPTIMIZATION_CAPABILITIES"):
            raise BadSetting("This {} has no {}. Choose another --precision.".format(self.unit, settings.precision))
        if self.unit == "CPU":
            # Without the hint, OpenVINO picks bfloat16 wherever the CPU has it.
            self.config = {
                "INFERENCE_NUM_THREADS": settings.threads,
                "NUM_STREAMS": 1,
                "INFERENCE_PRECISION_HINT": hint,
            }
            if settings.threads == 1:
                # Otherwise every call runs on the first core, however busy that is.
                self.config["ENABLE_CPU_PINNING"] = False
        else:
            self.config = {"PERFORMANCE_HINT": "LATENCY"}
            if settings.precision != "int8":
                self.config["INFERENCE_PRECISION_HINT"] = hint

    def describe(self) -> Dict[str, Any]:
        description = {"runtime": "OpenVINO " + self.version, "units": self.units}
        if self.unit != "CPU":
            description["hardware"] = self.core.get_property(self.unit, "FULL_DEVICE_NAME")
        return description

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        model = self.core.read_model(path)
        shapes = {name: list(values.shape) for name, values in feed.items()}
        if any(
            not port.partial_shape.is_static or list(port.shape) != shapes.get(port.any_name) for port in model.inputs
        ):
            model.reshape(shapes)
        compiled = self.core.compile_model(model, self.unit, dict(self.config, PERF_COUNT=counters))
        wrapper = CpuModel if self.unit == "CPU" else OpenVinoModel
        return wrapper(compiled, feed, averaged=self.unit.startswith(("CPU", "GPU")))


if __name__ == "__main__":
    serve(OpenVino)
