"""Keeps out of a search the networks that its device cannot run."""

from collections.abc import Iterator
from contextlib import contextmanager

from hwprof.budget import Budget
from hwprof.graph.graph import Graph
from hwprof.profile import Profile
from hwprof.profiler.devices.base import DeviceOptions, Screen
from hwprof.profiler.devices.device import LONG_TIMEOUT_S, Device
from hwprof.profiler.devices.process import RefusalError
from hwprof.profiler.devices.registry import open_kind, usable_kind

# The compiler may overrun the search's budget by this share of it, and by a second.
_OVERRUN_SHARE = 0.05


@contextmanager
def open_screen(profile: Profile, host: str | None, env: str | None, clock: Budget) -> Iterator[Screen | None]:
    """Yields a function that says why the profile's device cannot run a graph, if it cannot. It needs no hardware.

    Most devices run every network of hwprof's spaces, and get None. So does a profile that has no driver here.
    The function raises `WorkerLostError` if a compiler gave no verdict.
    """
    device_kind = usable_kind(profile.kind)
    if device_kind is None:
        yield None
    elif device_kind.screens_by_compiling:
        with open_kind(profile.kind, DeviceOptions(host=host, env=env, offline=True)) as compiler:
            yield lambda graph: compiler_problem(compiler, graph, clock)
    else:
        yield device_kind.screen_without_worker(profile)


def compiler_problem(compiler: Device, graph: Graph, clock: Budget) -> str | None:
    timeout_s = min(max(clock.left, 0) + _OVERRUN_SHARE * clock.seconds + 1, LONG_TIMEOUT_S)
    try:
        compiled = compiler.compile_graph(graph, (), timeout_s)
    except RefusalError as error:
        return f"{error}."
    return compiler.kind.compiled_problem(compiled)
