"""Keeps from a search the networks that its device refuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hwprof.budget import Budget
from hwprof.errors import DeviceError
from hwprof.graph.graph import Graph
from hwprof.hls.design import design_of
from hwprof.hls.plan import problems_of
from hwprof.profile import Profile
from hwprof.profiler.device import Device
from hwprof.profiler.kinds import DeviceOptions, open_kind
from hwprof.profiler.ncs2.memory import memory_problem
from hwprof.profiler.zynq.kind import KIND


class Screen:
    def __init__(self, problem_of: Callable[[Graph], str | None]) -> None:
        self._problem_of = problem_of
        self.last_problem: str | None = None

    def passes(self, graph: Graph) -> bool:
        problem = self._problem_of(graph)
        self.last_problem = problem or self.last_problem
        return not problem


@contextmanager
def open_screen(profile: Profile, host: str | None, env: str | None, clock: Budget) -> Iterator[Screen]:
    """Only the stick and the engine refuse networks of our spaces, and neither needs hardware for that."""
    if profile.kind == KIND:
        design = design_of(profile.hardware)
        yield Screen(lambda graph: " ".join(problems_of(graph, design)))
    elif profile.kind == "ncs2":
        with open_kind(profile.kind, DeviceOptions(host=host, env=env, offline=True)) as compiler:
            yield Screen(lambda graph: _compiler_problem(compiler, graph, clock))
    else:
        yield Screen(lambda graph: None)


def _compiler_problem(compiler: Device, graph: Graph, clock: Budget) -> str | None:
    try:
        return memory_problem(compiler.rehearse_graph(graph, (), max(clock.left, 0) + clock.seconds / 20 + 1))
    except DeviceError as error:
        return f"{error}."
