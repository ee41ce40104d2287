"""What the latency table holds about one timed graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hwprof.graph.graph import Graph
from hwprof.graph.quantise import ROUNDED, quantise

# Where a record's times can come from, from the most direct source to the least.
SOURCES = ("measured", "imported", "cosim", "synthesis", "estimate")
# The sources whose times were taken on hardware.
TIMED = ("measured", "imported")
# The name under which tables and exports hold the probe's readings. Times of other fixed networks are not read.
PROBE_NAME = "mobile"


def least_direct(sources: Iterable[str]) -> str:
    """Returns the least direct of these sources, which is the source of a result that rests on them all."""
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
    """The counts of one run's rows from one source. `kernels` counts both those in networks and lone ones."""

    started: str
    settings: dict[str, Any]
    source: str
    networks: int
    kernels: int
    failed: int


@dataclass(frozen=True)
class Timing:
    """The time of a whole call, or of one kernel.

    Attributes:
        latency_ms: The time that stands for all the samples.
        samples_ms: One value for each visit, disturbed ones too. `fit` chooses among them again.
        device_ms: The part of a call spent on the device. If it equals `latency_ms`, the rest was not timed.
        launch_ms: The host's time for queueing a kernel, where that overlaps with the kernels before it.
    """

    latency_ms: float
    samples_ms: list[float]
    device_ms: float | None = None
    launch_ms: float | None = None

    @property
    def device_only(self) -> bool:
        """Whether only the device's part of the call was timed."""
        return self.device_ms == self.latency_ms

    @property
    def transfer_ms(self) -> float | None:
        """The part of a call that was not spent on the device, if that is known."""
        return None if self.device_ms is None or self.device_only else self.latency_ms - self.device_ms


@dataclass(frozen=True)
class KernelRecord:
    """One kernel of a timed graph.

    Attributes:
        nodes: The names of its nodes, or one `boundary_name`.
        timing: None if the runtime never launched it.
    """

    nodes: tuple[str, ...]
    timing: Timing | None


@dataclass(frozen=True)
class Record:
    """One graph with its timings, or with the error that it failed with.

    Attributes:
        graph: What was run.
        family: The family that the graph was sampled from, or the type of file that it was imported from.
        lone: Whether it is a single kernel that was run as a separate model. Otherwise it is a network.
        call: The time of a whole call. None for a failure.
        kernels: Its kernels, if the runtime reports them.
        error: The message of a failure.
        source: One of `SOURCES`.
        visited_at: The Unix time of each visit.
        conditions: The device's state in each visit, if the device reports any.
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
        """The number of its rows in the table: one for the call, and one for each timed kernel."""
        return 1 + sum(kernel.timing is not None for kernel in self.kernels)

    @property
    def distinct_rows(self) -> int:
        """The number of its measurements. An imported operator is stored as a call and a kernel, but was timed once."""
        return 1 if self.lone and self.call and self.call.device_only else self.rows

    def in_int8(self) -> "Record":
        """Returns the record as an int8 profile predicts it.

        A float graph is quantised, and each rounding node that this adds joins the kernel of the node before it.
        """
        if self.graph.runs_in_int8:
            return self
        graph = quantise(self.graph)
        names = {node.name for node in graph.nodes}
        kernels = []
        for kernel in self.kernels:
            roundings = [name + ROUNDED for name in kernel.nodes if name + ROUNDED in names]
            kernels.append(replace(kernel, nodes=(*kernel.nodes, *roundings)))
        return replace(self, graph=graph, kernels=kernels)
