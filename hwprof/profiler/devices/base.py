"""What the host needs to know about a kind of device."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, ClassVar

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.profiler.devices.launch import Place


@dataclass(frozen=True)
class DeviceKind:
    """A kind of device, for the entry-point group `hwprof.devices`. Only these four fields are public.

    `script` is its worker. The first of `precisions` is the default. `install` is said when the worker cannot import
    its runtime.
    """

    description: str
    script: Path
    precisions: tuple[str, ...] = ("float32",)
    install: str = "Install it."

    modes: ClassVar[tuple[str, ...]] = ("",)
    reads_onnx: ClassVar[bool] = True
    opset: ClassVar[int] = 14
    # The families of networks that it can run, if not all.
    families: ClassVar[tuple[str, ...] | None] = None
    # How many graphs `collect` and `measure` may keep loaded.
    most_collected: ClassVar[int] = 1000
    most_measured: ClassVar[int] = 1000
    # The batch at which the probe keeps the device itself busy.
    probe_batch: ClassVar[int] = 1
    # A cautious guess, which the device's own times soon replace.
    ms_per_work: ClassVar[float] = 1e-7

    def for_unit(self, unit: str) -> tuple["DeviceKind", str, bool]:
        """For `--device KIND:UNIT`: the kind, the unit as the worker spells it, and whether profiles tell it apart."""
        raise InputError(f"This kind of device has no units. Leave ':{unit}' out of --device.")

    def for_bitstream(self, bitstream: Path | None) -> tuple["DeviceKind", str]:
        """For `--bitstream`: the kind, and what that adds to a profile's name."""
        if bitstream:
            raise InputError("--bitstream is for --device zynq. Leave it out, or choose that device.")
        return self, ""

    def start_arguments(self) -> dict[str, Any]:
        """What the worker needs besides its settings."""
        return {}

    def place(self, host: str | None, env: str | None) -> Place:
        return Place(host, env)

    def write(self, graph: Graph, folder: Path) -> Path:
        """The graph with random weights, as the worker reads it."""
        path = folder / "model.onnx"
        path.write_bytes(to_onnx(graph, random_weights(graph), opset=self.opset).SerializeToString())
        return path

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        """What to time in place of a sampled graph; None if it is not worth trying."""
        return graph
