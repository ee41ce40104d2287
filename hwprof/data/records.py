"""What the latency table holds about one timed graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hwprof.graph.graph import Graph
from hwprof.graph.quantise import ROUNDED, quantise

# From the most direct to the least.
SOURCES = ("measured", "imported", "cosim", "synthesis", "estimate")
# Those whose times were taken on hardware.
TIMED = SOURCES[:2]
# The name under which tables and exports hold the probe's readings. Times of other fixed networks are not read.
PROBE_NAME = "mobile"


def least_direct(sources: Iterable[str]) -> str:
    """The source of a result that rests on all of these."""
    return max(sources, key=SOURCES.index)


class ProbeReading(NamedTuple):
    """One timing of the probe, which shows how fast the device was at that Unix time."""

    taken_at: float
    latency_ms: float


class StoredRun(NamedTuple):
    """One `collect` or `import`, by its number in the table."""

    number: int
    started: str
    settings: dict[str, Any]

    @property
    def dropped(self) -> bool:
        return bool(self.settings.get("dropped"))


class RunSummary(NamedTuple):
    """The counts of one run. `kernels` counts those in networks and those alone."""

    started: str
    settings: dict[str, Any]
    source: str
    networks: int
    kernels: int
    failed: int


@dataclass(frozen=True)
class Timing:
    """`samples_ms` has one value for each visit, disturbed ones too. `fit` picks from them anew.

    `device_ms` is the part of a call spent on the device; if it equals `latency_ms`, the rest was not timed.
    `launch_ms` is the host's time for queueing a kernel, where that overlaps with the kernels before it.
    """

    latency_ms: float
    samples_ms: list[float]
    device_ms: float | None = None
    launch_ms: float | None = None

    @property
    def device_only(self) -> bool:
        return self.device_ms == self.latency_ms

    @property
    def transfer_ms(self) -> float | None:
        return None if self.device_ms is None or self.device_only else self.latency_ms - self.device_ms


@dataclass(frozen=True)
class KernelRecord:
    """`nodes` holds node names, or one `boundary_name`. A kernel that the runtime never launched has no timing."""

    nodes: tuple[str, ...]
    timing: Timing | None


@dataclass(frozen=True)
class Record:
    """A network, or with `lone` a single kernel run as a model of its own. A failure has `error` and no timing.

    `visited_at` has the Unix time of each visit, and `conditions` the device's state in each, if it tells any.
    """

    graph: Graph
    family: str
    lone: bool
    call: Timing | None = None
    kernels: list[KernelRecord] = field(default_factory=list)
    error: str | None = None
    source: str = "measured"
    visited_at: list[float] = field(default_factory=list)
    conditions: list[dict[str, Any]] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return 1 + sum(kernel.timing is not None for kernel in self.kernels)

    @property
    def distinct_rows(self) -> int:
        """An operator from a table is stored as a call and as a kernel, but was timed once."""
        return 1 if self.lone and self.call and self.call.device_only else self.rows

    def in_int8(self) -> "Record":
        """As an int8 profile prices it: a float graph is quantised, and each rounding joins its node's kernel."""
        if self.graph.runs_in_int8:
            return self
        graph = quantise(self.graph)
        names = {node.name for node in graph.nodes}
        kernels = [
            replace(kernel, nodes=(*kernel.nodes, *(n + ROUNDED for n in kernel.nodes if n + ROUNDED in names)))
            for kernel in self.kernels
        ]
        return replace(self, graph=graph, kernels=kernels)
