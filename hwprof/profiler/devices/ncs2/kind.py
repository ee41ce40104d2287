"""The `ncs2` device."""

from math import prod
from random import Random

from hwprof.graph import ops
from hwprof.graph.graph import Graph
from hwprof.profiler.devices.base import DeviceKind
from hwprof.profiler.devices.launch import WORKERS, Place
from hwprof.profiler.devices.ncs2.environment import default_place

# The compiler makes one convolution for each row of a matrix product with weights, and takes minutes over hundreds.
_MOST_ROWS = 32


class _OldOpenVino(DeviceKind):
    opset = 13

    def place(self, host: str | None, env: str | None) -> Place:
        return Place(host, env) if host or env else default_place()


class Stick(_OldOpenVino):
    # The firmware holds ten graphs at most, and the probe is among them.
    most_collected = 4
    most_measured = 1
    # Inception v1 takes 17 ms.
    ms_per_work = 1e-8

    def for_unit(self, unit: str) -> tuple[DeviceKind, str, bool]:
        if unit.upper() == "CPU":
            return _OldOpenVino("The old OpenVINO's CPU plugin.", self.script, install=self.install), "CPU", True
        return self, unit.removeprefix("MYRIAD."), False

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        """The compiler has no HardSigmoid. It runs a batch image by image, and fails on its reshapes."""
        slow = any(isinstance(n.op, ops.Dense) and prod(n.output.shape[:-1]) > _MOST_ROWS for n in graph.nodes)
        refused = graph.inputs[0].shape[0] > 1 or any(node.op.label == "HardSigmoid" for node in graph.nodes)
        return None if slow or refused else graph


NCS2 = Stick(
    "An Intel Neural Compute Stick 2, through OpenVINO 2021.4 or 2022.3.",
    WORKERS / "ncs2_worker.py",
    ("float16",),
    "Run `hwprof devices --setup ncs2`, or name an installation of OpenVINO 2021.4 or 2022.3 with --env.",
)
