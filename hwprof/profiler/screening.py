"""Keeps from a search the networks that its device's compiler refuses."""

from collections.abc import Iterator
from contextlib import contextmanager

from hwprof.budget import Budget
from hwprof.errors import DeviceError
from hwprof.graph.graph import Graph
from hwprof.profile import Profile
from hwprof.profiler.device import Device
from hwprof.profiler.kinds import DeviceOptions, open_kind
from hwprof.profiler.ncs2.memory import memory_problem


class Screen:
    """Without a compiler, everything passes."""

    def __init__(self, compiler: Device | None, clock: Budget) -> None:
        self._compiler, self._clock = compiler, clock
        self.last_problem: str | None = None

    def passes(self, graph: Graph) -> bool:
        if self._compiler is None:
            return True
        timeout_s = max(self._clock.left, 0) + self._clock.seconds / 20 + 1
        try:
            problem = memory_problem(self._compiler.rehearse_graph(graph, (), timeout_s))
        except DeviceError as error:
            problem = f"{error}."
        self.last_problem = problem or self.last_problem
        return problem is None


@contextmanager
def open_screen(profile: Profile, host: str | None, env: str | None, clock: Budget) -> Iterator[Screen]:
    """Only the stick refuses networks of our spaces, and its compiler needs no hardware."""
    if profile.kind != "ncs2":
        yield Screen(None, clock)
        return
    with open_kind(profile.kind, DeviceOptions(host=host, env=env, offline=True)) as compiler:
        yield Screen(compiler, clock)
