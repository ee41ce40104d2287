"""The `ncs2` device: a stick, or with `ncs2:CPU` the CPU plugin of the same old OpenVINO."""

from collections.abc import Mapping
from math import prod
from random import Random
from typing import Any

from hwprof.budget import Progress
from hwprof.built_in_devices import BUILT_IN_DEVICES
from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Graph
from hwprof.profiler.devices.base import DeviceKind, SetUpResult, UnitChoice, Verdict
from hwprof.profiler.devices.device import Device
from hwprof.profiler.devices.launch import WORKERS, WorkerLocation
from hwprof.profiler.devices.ncs2.check import check_for_stick
from hwprof.profiler.devices.ncs2.environment import default_location
from hwprof.profiler.devices.ncs2.memory import memory_problem
from hwprof.profiler.devices.ncs2.setup import set_up_environment
from hwprof.profiler.user_model import UserModel

# The compiler makes one convolution for each row of a matrix product with weights, and takes minutes over hundreds.
_MOST_DENSE_ROWS = 32


class _OldOpenVino(DeviceKind):
    """Any plugin of OpenVINO 2021.4 or 2022.3, which runs in an environment of its own."""

    opset = 13
    returns_outputs = True
    families = ("cnn", "stereo", "transformer", "rcnet")

    def worker_location(self, host: str | None, env: str | None) -> WorkerLocation:
        return WorkerLocation(host, env) if host or env else default_location()


class _Stick(_OldOpenVino):
    """The MYRIAD plugin, whose compiler works without a stick."""

    # The firmware holds ten graphs at most, and the probe is among them.
    most_loaded_by_collect = 4
    most_loaded_by_measure = 1
    # Inception v1 takes 17 ms.
    ms_per_work = 1e-8
    makes_blobs = True
    screens_by_compiling = True
    has_set_up = True

    def for_unit(self, unit: str) -> UnitChoice:
        if unit.upper() == "CPU":
            plugin = _OldOpenVino(
                description="The old OpenVINO's CPU plugin.", script=self.script, install=self.install
            )
            return UnitChoice(plugin, "CPU", separate_profile=True)
        return UnitChoice(self, unit.removeprefix("MYRIAD."), separate_profile=False)

    def set_up(self, host: str | None, env: str | None, progress: Progress) -> SetUpResult:
        if host:
            raise InputError(
                "hwprof installs nothing on another machine. Install OpenVINO there, and name it with --env."
            )
        return set_up_environment(self, env, progress)

    def adapt(self, graph: Graph, rng: Random) -> Graph | None:
        """Leaves out the graphs that the compiler refuses, or takes minutes over.

        The compiler has no HardSigmoid. It runs a batch image by image, and fails on its reshapes.
        """
        is_batched = graph.inputs[0].shape[0] > 1
        has_hard_sigmoid = any(node.op.label == "HardSigmoid" for node in graph.nodes)
        compiles_slowly = any(
            isinstance(node.op, ops.Dense) and prod(node.output.shape[:-1]) > _MOST_DENSE_ROWS for node in graph.nodes
        )
        return None if is_batched or has_hard_sigmoid or compiles_slowly else graph

    def check(self, device: Device, model: UserModel, keep_blob: bool) -> Verdict:
        return check_for_stick(device, model, keep_blob)

    def compiled_problem(self, compiled: Mapping[str, Any]) -> str | None:
        return memory_problem(compiled)


NCS2 = _Stick(
    description="An Intel Neural Compute Stick 2, through OpenVINO 2021.4 or 2022.3.",
    script=WORKERS / "ncs2_worker.py",
    precisions=BUILT_IN_DEVICES["ncs2"].precisions,
    install="Run `hwprof devices --setup ncs2`, or name an installation of OpenVINO 2021.4 or 2022.3 with --env.",
)
