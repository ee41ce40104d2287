"""Keeps from a search the networks that its device refuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hwprof.budget import Budget
from hwprof.graph.graph import Graph
from hwprof.hls.design import design_of
from hwprof.hls.lowering.plan import problems_of
from hwprof.profile import Profile
from hwprof.profiler.devices.device import LONG_TIMEOUT_S, Device
from hwprof.profiler.devices.ncs2.memory import memory_problem
from hwprof.profiler.devices.process import RefusalError
from hwprof.profiler.devices.registry import DeviceOptions, open_kind
from hwprof.profiler.devices.zynq.kind import KIND


@contextmanager
def open_screen(
    profile: Profile, host: str | None, env: str | None, clock: Budget
) -> Iterator[Callable[[Graph], str | None] | None]:
    """Yields a function that says why the device cannot run a graph, if it cannot.

    Only the stick and the engine refuse networks of our spaces, and neither needs hardware for that. Others get None.
    The function raises `WorkerLostError` if the compiler gave no verdict.
    """
    if profile.kind == KIND:
        design = design_of(profile.hardware)
        yield lambda graph: " ".join(problems_of(graph, design))
    elif profile.kind == "ncs2":
        with open_kind(profile.kind, DeviceOptions(host=host, env=env, offline=True)) as compiler:
            yield lambda graph: _compiler_problem(compiler, graph, clock)
    else:
        yield None


def _compiler_problem(compiler: Device, graph: Graph, clock: Budget) -> str | None:
    try:
        timeout_s = min(max(clock.left, 0) + clock.seconds / 20 + 1, LONG_TIMEOUT_S)
        return memory_problem(compiler.compile_graph(graph, (), timeout_s))
    except RefusalError as error:
        return f"{error}."
