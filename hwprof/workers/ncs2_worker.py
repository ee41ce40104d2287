"""Runs models on a Neural Compute Stick 2 with OpenVINO 2021.4 or 2022.3, or only compiles them for it.

Both releases have the `inference_engine` module, so one script serves. The unit is a stick's name, or CPU.
"""

import base64
import hashlib
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional
from xml.etree import ElementTree

from hwprof_worker import Feed, Model, Runtime, Unavailable, in_sequence, serve
from layer_counters import ROLES, CountedModel
from myriad_output import STICK_BYTES, executed_layers, memory_needs

# One stream gives a single call all 16 SHAVEs; the default splits them for throughput.
STREAMS = 1
# The plugin hides the firmware's throttling level. Users report slowing from 75 °C on.
TOO_HOT_C = 75.0
# A stick that was too hot counts as such until it is below this.
COOL_ENOUGH_C = 68.0
# How the plugin lists a stick of the first generation.
FIRST_GENERATION_CHIP = "ma2450"
FIRMWARE_DIGITS = 12
# The errors after which a stick only works again in a new process.
STICK_FAULT = re.compile(r"NC_[A-Z]|Myriad device|Failed to (allocate graph|queue|read output|write input|get )|X_LINK")
# The error with which a compilation ends that succeeded, but found no stick to load.
COMPILED_WITHOUT_STICK = "Can not create infer request"
NO_ACCESS = "Install the udev rules that `hwprof devices --setup ncs2` prints, and plug the stick in again."


class LegacyModel(CountedModel):
    """A network that is loaded through `inference_engine`, the API of OpenVINO before 2022."""

    def __init__(self, network: Any, feed: Feed, averaged: bool) -> None:
        super().__init__(averaged)
        self.network = network
        self.request = network.requests[0]
        self.blobs = self.request.input_blobs
        self.buffers = {name: typed_buffer(blob) for name, blob in self.blobs.items()}
        self.feed = {name: feed[name].astype(buffer.dtype) for name, buffer in self.buffers.items()}

    def call(self) -> None:
        # Given FP16 inputs, 2021.4's `infer` converts their bit patterns as if they were numbers.
        for name, values in self.feed.items():
            self.buffers[name][...] = values
        self.request.infer()
        self.calls += 1

    def run(self, feed: Feed, outputs: List[str]) -> List[Any]:
        self.feed = feed
        self.call()
        blobs = self.request.output_blobs
        return [typed_buffer(blobs[name]) for name in outputs]

    def kernels(self) -> List[Dict[str, Any]]:
        counters = self.request.get_perf_counts()
        names = [name for name, counter in counters.items() if counter["status"] == "EXECUTED"]
        names.sort(key=lambda name: counters[name]["execution_index"])
        self.counter_names = [None, *names, None]
        kernels = []
        for name in names:
            role = "conversion" if counters[name]["layer_type"] in ("<Extra>", "Reorder") else "compute"
            # A counter of fused layers has their names, joined by commas.
            kernels.append((name.split(","), role))
        return in_sequence(self.feed, kernels)

    def counters_ms(self) -> Dict[str, float]:
        return {name: entry["real_time"] / 1000 for name, entry in self.request.get_perf_counts().items()}


class CpuPluginModel(LegacyModel):
    """A network on the CPU plugin, which renames its counters. Its execution graph keeps more of the original names."""

    def kernels(self) -> List[Dict[str, Any]]:
        with tempfile.TemporaryDirectory(prefix="hwprof-") as scratch:
            self.network.get_exec_graph_info().serialize(scratch + "/graph.xml", scratch + "/graph.bin")
            root = ElementTree.parse(scratch + "/graph.xml").getroot()
        layers = list(root.iter("layer"))
        position = {layer.get("id"): index for index, layer in enumerate(layers)}
        self.counter_names = [layer.get("name") for layer in layers]
        return [
            {
                "names": next(layer.iter("data")).get("originalLayersNames", "").split(","),
                "role": ROLES.get(layer.attrib["type"], "compute"),
                "inputs": [
                    position[edge.get("from-layer")]
                    for edge in root.iter("edge")
                    if edge.get("to-layer") == layer.get("id")
                ],
            }
            for layer in layers
        ]


class StickModel(LegacyModel):
    """A network on a stick, whose counters add up to a call's time on the device."""

    def __init__(self, network: Any, feed: Feed, runtime: "Ncs2") -> None:
        super().__init__(network, feed, averaged=False)
        self.runtime = runtime

    def after_call(self) -> Optional[float]:
        return self.add_last_call()

    def conditions(self) -> Dict[str, Any]:
        runtime = self.runtime
        temperature = self.network.get_metric("DEVICE_THERMAL")
        runtime.too_hot = temperature >= (COOL_ENOUGH_C if runtime.too_hot else TOO_HOT_C)
        return {
            "temperature_c": round(temperature, 1),
            "too_hot": runtime.too_hot,
            "stick": runtime.stick,
            "firmware": runtime.firmware,
            "streams": STREAMS,
        }


class Ncs2(Runtime):
    """The old OpenVINO on a stick, on its CPU plugin, or with `settings.offline` as a compiler alone."""

    def __init__(self, settings: Any) -> None:
        try:
            from openvino import inference_engine
        except ImportError as error:
            if "cannot import name" not in str(error):
                raise
            raise Unavailable(
                "This OpenVINO is too new to have a MYRIAD plugin. Run `hwprof devices --setup ncs2` without --env, "
                "or name an installation of 2021.4 or 2022.3."
            ) from error

        self.core = inference_engine.IECore()
        self.version = inference_engine.get_version().split("-")[0]
        self.on_cpu = settings.unit == "CPU"
        self.too_hot = False
        self.cpu_config = {"CPU_THREADS_NUM": str(settings.threads), "ENFORCE_BF16": "NO"}
        self.sticks: List[str] = []
        if self.on_cpu:
            return
        try:
            self.core.get_versions("MYRIAD")
        except RuntimeError as error:
            raise Unavailable(
                f"OpenVINO {self.version} here has no working MYRIAD plugin ({error}). Install libusb, or run "
                "`hwprof devices --setup ncs2`."
            ) from error
        if not settings.offline:
            self.stick = self.choose_stick(settings.unit)
            self.firmware = firmware_digest()

    def choose_stick(self, wanted: Optional[str]) -> str:
        """Returns the wanted stick's name, or the first one's. The plugin lists only those that no process holds."""
        listed = self.core.get_metric("MYRIAD", "AVAILABLE_DEVICES")
        self.sticks = [name for name in listed if FIRST_GENERATION_CHIP not in name]
        if not self.sticks:
            raise Unavailable(
                "No free Neural Compute Stick 2 was found. Plug one into a USB 3 port, close other programs that use "
                "it, and install the udev rules that `hwprof devices --setup ncs2` prints. `hwprof check` and "
                "`hwprof collect --dry-run` need no stick."
            )
        if wanted and wanted not in self.sticks:
            free = ", ".join("ncs2:" + name for name in self.sticks)
            raise Unavailable(f"Stick {wanted} is absent or in use. Choose --device from: {free}.")
        return wanted or self.sticks[0]

    def describe(self) -> Dict[str, Any]:
        if self.on_cpu:
            return {"runtime": f"OpenVINO {self.version} CPU plugin"}
        return {
            "runtime": f"OpenVINO {self.version} MYRIAD plugin",
            "hardware": "Intel Movidius Myriad X",
            "power_mode": "default",
            "memory_bytes": STICK_BYTES,
            "units": self.sticks,
        }

    def compile(self, path: str, feed: Feed, counters: bool) -> Model:
        if self.on_cpu:
            return self.compile_for_cpu(path, feed, counters)
        # Without DEVICE_ID, the plugin would boot another stick for each further network.
        config = {"DEVICE_ID": self.stick, "MYRIAD_THROUGHPUT_STREAMS": str(STREAMS), "PERF_COUNT": "YES"}
        try:
            network = self.read_network(path, feed, fp16_ports=True)
            return StickModel(self.load_network(network, "MYRIAD", config), feed, self)
        except RuntimeError as error:
            if "Can not init Myriad device" in str(error):
                raise RuntimeError(f"{error}. {NO_ACCESS}") from error
            raise

    def compile_for_cpu(self, path: str, feed: Feed, counters: bool) -> LegacyModel:
        """Returns the model on the CPU plugin, in FP32."""
        config = dict(self.cpu_config, PERF_COUNT="YES" if counters else "NO")
        network = self.read_network(path, feed, fp16_ports=False)
        return CpuPluginModel(self.load_network(network, "CPU", config), feed, averaged=True)

    def compile_only(self, path: str, feed: Feed, wanted: List[str]) -> Dict[str, Any]:
        """Compiles a model without a stick, and returns the `memory` that it needs.

        `wanted` may add the `blob` and the `kernels`, or ask for the CPU plugin's `outputs` instead.
        """
        if "outputs" in wanted:
            return {"outputs": self.cpu_outputs(path, feed)}
        if self.on_cpu:
            return super().compile_only(path, feed, wanted)
        with tempfile.TemporaryDirectory(prefix="hwprof-") as scratch:
            stages = Path(scratch, "stages.dot")
            config = {"MYRIAD_DUMP_INTERNAL_GRAPH_FILE_NAME": str(stages)} if "kernels" in wanted else {}
            blob = self.compile_offline(self.read_network(path, feed, fp16_ports=True), config, Path(scratch))
            reply: Dict[str, Any] = {"memory": memory_needs(blob)}
            if "kernels" in wanted:
                layers = executed_layers(stages.read_text(encoding="utf-8"))
                reply["kernels"] = in_sequence(feed, [([name], "compute" if name else "conversion") for name in layers])
        if "blob" in wanted:
            reply["blob"] = encode(blob)
        return reply

    def cpu_outputs(self, path: str, feed: Feed) -> Dict[str, str]:
        """Returns each output of one call on the CPU plugin, as encoded float32."""
        model = self.compile_for_cpu(path, feed, counters=False)
        model.call()
        return {name: encode(blob.buffer.astype("<f4").tobytes()) for name, blob in model.request.output_blobs.items()}

    def compile_offline(self, network: Any, extra_config: Dict[str, str], scratch: Path) -> bytes:
        """Returns the blob that the Myriad compiler makes of a network, without a stick.

        The plugin then refuses to hand over the network, but has already written it to its cache, after a first line.
        """
        config = dict(extra_config, MYRIAD_THROUGHPUT_STREAMS=str(STREAMS))
        if self.version.startswith("2021"):
            # A time-out below zero skips the search for a stick.
            config.update(VPU_MYRIAD_PLATFORM="VPU_MYRIAD_2480", MYRIAD_DEVICE_CONNECT_TIMEOUT="-1")
        else:
            config.update(MYRIAD_ENABLE_MX_BOOT="NO")
        self.core.set_config({"CACHE_DIR": str(scratch)}, "")
        try:
            self.load_network(network, "MYRIAD", config)
        except RuntimeError as error:
            if COMPILED_WITHOUT_STICK not in str(error):
                raise
        finally:
            self.core.set_config({"CACHE_DIR": ""}, "")
        (cached,) = scratch.glob("*.blob")
        return cached.read_bytes().partition(b"\n")[2]

    def load_network(self, network: Any, plugin: str, config: Dict[str, str]) -> Any:
        """Returns the network compiled by a plugin, with one request."""
        return self.core.load_network(network, plugin, config, 1)

    def read_network(self, path: str, feed: Feed, fp16_ports: bool) -> Any:
        """Returns the network in a file, in the shapes of `feed`.

        With `fp16_ports`, tensors cross USB as FP16, and the stick spends no stages on converting them.
        """
        network = self.core.read_network(path)
        network.reshape({name: feed[name].shape for name in network.input_info})
        for port in [*network.input_info.values(), *network.outputs.values()]:
            if port.precision == "I64":
                port.precision = "I32"
            elif port.precision in ("FP32", "FP16"):
                port.precision = "FP16" if fp16_ports else "FP32"
        return network

    def is_fatal(self, error: Exception) -> bool:
        return bool(STICK_FAULT.search(str(error)))


def typed_buffer(blob: Any) -> Any:
    """Returns a blob's memory as an array of its real type. Some releases show FP16 as 16-bit integers."""
    return blob.buffer.view("float16") if blob.tensor_desc.precision == "FP16" else blob.buffer


def encode(data: bytes) -> str:
    """Returns bytes as text, for a JSON reply."""
    return base64.b64encode(data).decode()


def firmware_digest() -> str:
    """Returns the start of the SHA-256 of the firmware's file beside the loaded plugin, which reports no version."""
    maps = Path("/proc/self/maps")
    plugins = re.findall(r"/.*myriad.*\.so", maps.read_text()) if maps.exists() else []
    files = [file for plugin in plugins for file in Path(plugin).parent.glob("usb-ma2x8x.mvcmd")]
    return hashlib.sha256(files[0].read_bytes()).hexdigest()[:FIRMWARE_DIGITS] if files else "unknown"


if __name__ == "__main__":
    serve(Ncs2)
