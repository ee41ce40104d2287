"""The collection loop: it keeps the budget, stores what a `Supplier` times, counts failures, and sums up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import ClassVar, NamedTuple

from hwprof.budget import Budget, Progress
from hwprof.data.records import ProbeReading, Record
from hwprof.data.table import Table
from hwprof.errors import DeviceError, DeviceGoneError, WorkerLostError
from hwprof.profile import Profile

_MOST_FAULTS_IN_A_ROW = 6


@dataclass(frozen=True)
class Collected:
    """What one run of `collect` added to the table.

    Attributes:
        profile: The name of the profile that the rows belong to.
        rows: The timings that were added, of whole calls and of kernels.
        failed: The graphs that the device refused or failed on.
        networks: The whole networks that were timed.
        lone_kernels: The kernels that were timed as models of their own.
        source: Where the times came from: "measured", or on zynq "cosim", "synthesis" or "estimate".
        warnings: What the user should know about the run.
        retaken: The visits that were disturbed, and so had to be made again.
        drift: The fraction by which this run's fast level is above that of the profile's earlier runs, if it has any.
        disturbed_share: The part of the time that the device spent in slow spells.
        throttles: Whether the load itself brings those spells on.
        more_time_s: If the fast state was too rarely seen, the budget for another run.
    """

    profile: str
    rows: int
    failed: int
    networks: int
    lone_kernels: int
    source: str = "measured"
    warnings: list[str] = field(default_factory=list)
    retaken: int = 0
    drift: float | None = None
    disturbed_share: float = 0.0
    throttles: bool = False
    more_time_s: float | None = None


@dataclass(eq=False)
class Slot:
    """One graph's place in the table, in which later timings replace earlier ones. `key` is set once it is saved."""

    key: int | None = None


class _Saved(NamedTuple):
    rows: int
    lone: bool


class CollectionRun:
    """One run of `collect` in progress, to which a supplier adds what it has timed.

    Attributes:
        clock: The run's budget.
        rng: The source of all its random draws.
        failures: The message of each failure so far.
        faults_in_a_row: How many faults there were since a graph was last timed.
    """

    def __init__(self, table: Table, profile: Profile, clock: Budget, *, families: Sequence[str], seed: int) -> None:
        self.clock = clock
        self.rng = Random(seed)
        self.failures: list[str] = []
        self.faults_in_a_row = 0
        self._table = table
        self._profile = profile
        self._settings = {"budget_s": clock.seconds, "families": families, "seed": seed}
        self._number: int | None = None
        self._unsaved: dict[Slot, Callable[[], Record]] = {}
        self._unsaved_readings: list[ProbeReading] = []
        self._saved: dict[int, _Saved] = {}

    @property
    def graphs(self) -> int:
        """How many timed graphs are saved."""
        return len(self._saved)

    @property
    def lone_kernels(self) -> int:
        return sum(saved.lone for saved in self._saved.values())

    @property
    def networks(self) -> int:
        return self.graphs - self.lone_kernels

    @property
    def rows(self) -> int:
        return sum(saved.rows for saved in self._saved.values())

    @property
    def has_timings(self) -> bool:
        """Whether any graph was timed, saved or not."""
        return bool(self._saved or self._unsaved)

    @property
    def has_time(self) -> bool:
        """Whether the run may go on. It outlasts its budget until it has one timing or failure to show."""
        return self.clock.left > 0 or not (self.has_timings or self.failures)

    def start(self) -> int:
        """Enters the run in the table unless it is there, and returns its number. The first save does this too.

        It raises `InputError` if the table has a profile of this name with other conditions.
        """
        if self._number is None:
            self._number = self._table.start_run(self._profile, self._settings)
        return self._number

    def add(self, make_record: Callable[[], Record], slot: Slot | None = None) -> None:
        """Takes a timed graph for the next save, which calls `make_record`. One that is timed again keeps its slot."""
        self._unsaved[slot or Slot()] = make_record
        self.faults_in_a_row = 0

    def add_readings(self, readings: Iterable[ProbeReading]) -> None:
        """Takes readings of the probe for the next save."""
        self._unsaved_readings.extend(readings)

    def add_failure(self, record: Record, error: DeviceError, *, is_fault: bool) -> None:
        """Saves a graph that could not be timed, after all that came before it.

        A fault is a failure that speaks against the device or the tool, and not only against this graph. Several in a
        row end the run.
        """
        self.save()
        self.failures.append(str(error))
        if is_fault:
            self.faults_in_a_row += 1
        number = self.start()
        with self._table.transaction():
            self._table.save(number, replace(record, error=str(error)))

    def save(self) -> None:
        """Commits all that was added since the last save, in one transaction."""
        # They are taken out first: after Ctrl-C amid a commit, saving them again could store them twice.
        unsaved, self._unsaved = self._unsaved, {}
        readings, self._unsaved_readings = self._unsaved_readings, []
        if not (unsaved or readings):
            return
        number = self.start()
        with self._table.transaction():
            self._table.save_probe_readings(number, readings)
            for slot, make_record in unsaved.items():
                record = make_record()
                slot.key = self._table.save(number, record, slot.key)
                self._saved[slot.key] = _Saved(record.rows, record.lone)


class Supplier(ABC):
    """Draws graphs and times them, one step at a time.

    Attributes:
        profile: The profile that its rows belong to.
        source_name: Where its times come from, as `Collected.source` says it.
        save_interval_s: The time between two saves, each of which also reports progress.
    """

    profile: Profile
    source_name: str
    save_interval_s: ClassVar[float]

    @abstractmethod
    def step(self, run: CollectionRun) -> bool:
        """Does one piece of work and adds the results to the run. It returns False if there is nothing more to do.

        Raises:
            WorkerLostError: The worker was lost. The supplier has added that fault to the run, and can go on.
            DeviceGoneError: Nothing more can be timed.
        """

    @abstractmethod
    def progress(self, run: CollectionRun) -> tuple[float, str]:
        """Returns the fraction of the run that is done, and a line of status."""

    @abstractmethod
    def warnings(self) -> list[str]:
        """Returns what the user should know about its times."""

    @abstractmethod
    def explain_empty_run(self, run: CollectionRun) -> str:
        """Returns the error message for a run in which no graph was timed."""

    def complete(self, summary: Collected, run: CollectionRun) -> Collected:
        """Returns the run's summary with whatever else the supplier has seen."""
        return summary


def collect_from(supplier: Supplier, run: CollectionRun, progress: Progress) -> Collected:
    """Fills a run from a supplier, and returns its summary. However it ends, what was timed until then is saved."""
    late_errors = []
    try:
        _step_until_done(supplier, run, progress)
    except DeviceGoneError as error:
        run.save()
        if run.clock.left > 0 or not run.graphs:
            raise DeviceGoneError(f"{error} The {run.rows} rows so far are stored.") from error
        # The budget has ended anyway, so the run is complete.
        late_errors.append(str(error))
    finally:
        run.save()
    if not run.graphs:
        raise DeviceError(supplier.explain_empty_run(run))
    warnings = supplier.warnings() + late_errors
    if run.failures:
        warnings.append(f"`hwprof export` lists each failure. The last: {run.failures[-1]}")
    summary = Collected(
        profile=supplier.profile.name,
        rows=run.rows,
        failed=len(run.failures),
        networks=run.networks,
        lone_kernels=run.lone_kernels,
        source=supplier.source_name,
        warnings=warnings,
    )
    return supplier.complete(summary, run)


def _step_until_done(supplier: Supplier, run: CollectionRun, progress: Progress) -> None:
    next_save_s = 0.0
    while run.has_time and run.faults_in_a_row < _MOST_FAULTS_IN_A_ROW:
        try:
            if not supplier.step(run):
                return
        except WorkerLostError as error:
            if run.faults_in_a_row >= _MOST_FAULTS_IN_A_ROW:
                cause = str(error).rstrip(".: ")
                raise DeviceGoneError(f"The device failed {run.faults_in_a_row} times in a row: {cause}.") from error
        if run.clock.spent >= next_save_s:
            run.save()
            next_save_s = run.clock.spent + supplier.save_interval_s
            fraction, status = supplier.progress(run)
            progress(fraction, status)
