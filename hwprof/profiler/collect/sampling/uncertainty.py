"""Says how much timing a graph would teach the predictor."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from math import sqrt

import numpy as np

from hwprof.data.records import Record
from hwprof.graph.fusion import FusionRules, learn_fusion
from hwprof.graph.graph import Graph
from hwprof.graph.kernel import Kernel
from hwprof.predictors.context import context_of
from hwprof.predictors.features import columns, describe_all
from hwprof.predictors.fit.kernels.dataset import kernel_times
from hwprof.predictors.fit.kernels.roofline import KernelSamples, fit_rates
from hwprof.predictors.model.kernel_model import physical_ms

_RECORDS_FOR_FIRST_FIT = 12
# It fits again whenever the records have grown by this factor.
_REFIT_GROWTH = 1.5
# Errors are absolute logarithms of measured over predicted time. Each cell starts with one made-up error.
_UNSEEN_ERROR = 0.5
_LARGEST_ERROR = 1
# The features that sort the kernels of a kind into cells, and the width of a cell along each.
_CELL_FEATURES = {"log_read": 3, "log_window": 2, "stride": 1, "channel_fill": 0.5}
_CELL_COLUMNS = columns(list(_CELL_FEATURES))
_CELL_WIDTHS = np.array(list(_CELL_FEATURES.values()))


class UncertaintyTracker:
    """Refits the physical base as records arrive, and tracks its error in cells of similar kernels."""

    def __init__(self) -> None:
        self._rules = FusionRules()
        self._record_count = 0
        self._next_fit = _RECORDS_FOR_FIRST_FIT
        # The first records wait here until there are enough to learn the fusion rules from.
        self._waiting: list[Record] = []
        # By kind, a row for each timed kernel: its features, then its time, then its share of its graph's time.
        self._rows: dict[str, list[np.ndarray]] = defaultdict(list)
        self._rates: dict[str, dict[str, float]] = {}
        self._cell_counts: Counter[Hashable] = Counter()
        self._cell_errors: dict[Hashable, float] = {}

    def observe(self, record: Record) -> None:
        """Takes in a timed graph."""
        self._waiting.append(record)
        self._record_count += 1
        if self._record_count < _RECORDS_FOR_FIRST_FIT:
            return
        if self._record_count == _RECORDS_FOR_FIRST_FIT:
            reports = [(timed.graph, [kernel.nodes for kernel in timed.kernels]) for timed in self._waiting]
            self._rules = learn_fusion(reports)
        for timed in self._waiting:
            self._add_rows(timed)
        self._waiting.clear()
        if self._record_count >= self._next_fit:
            self._next_fit = int(self._record_count * _REFIT_GROWTH)
            self._refit()

    def uncertainty(self, graph: Graph) -> float:
        """Returns the mean standard error of its kernels' predicted latencies, weighted by their shares of its time.

        It is 0 for every graph until the first fit.
        """
        if not self._rates:
            return 0.0
        kernels, rows = self._describe(graph)
        kinds = np.array([kernel.kind for kernel in kernels])
        times = np.zeros(len(kernels))
        for kind in self._rates.keys() & set(kinds.tolist()):
            times[kinds == kind] = physical_ms(self._rates[kind], rows[kinds == kind])
        times[times == 0] = times.mean()  # A kind without rows counts as an average kernel.
        cells = [_cell(kernel.kind, row) for kernel, row in zip(kernels, rows, strict=True)]
        errors = [self._cell_errors.get(cell, _UNSEEN_ERROR) / sqrt(1 + self._cell_counts[cell]) for cell in cells]
        return float(np.average(errors, weights=times + 1e-9))  # The weights may not all be zero.

    def _describe(self, graph: Graph) -> tuple[list[Kernel], np.ndarray]:
        """Returns a graph's kernels, and a row of features for each."""
        kernels = self._rules.kernels(graph)
        context = context_of(graph)
        return kernels, describe_all([(kernel, context) for kernel in kernels])

    def _add_rows(self, record: Record) -> None:
        kernels, features = self._describe(record.graph)
        times = np.array(kernel_times(record, kernels))
        rows = np.column_stack([features, times, times / times.sum()])
        for kernel, row in zip(kernels, rows, strict=True):
            self._rows[kernel.kind].append(row)
            self._cell_counts[_cell(kernel.kind, row)] += 1

    def _refit(self) -> None:
        errors_by_cell: dict[Hashable, list[float]] = defaultdict(lambda: [_UNSEEN_ERROR])
        for kind, rows in self._rows.items():
            table = np.array(rows)
            samples = KernelSamples(rows=table[:, :-2], latency_ms=table[:, -2], share=table[:, -1])
            self._rates[kind] = fit_rates(samples)
            errors = np.abs(np.log(samples.latency_ms / physical_ms(self._rates[kind], samples.rows)))
            for row, error in zip(rows, errors.clip(max=_LARGEST_ERROR).tolist(), strict=True):
                errors_by_cell[_cell(kind, row)].append(error)
        self._cell_errors = {cell: sum(errors) / len(errors) for cell, errors in errors_by_cell.items()}


def _cell(kind: str, row: np.ndarray) -> Hashable:
    """Returns a key that is equal for similar kernels."""
    return kind, *(row[_CELL_COLUMNS] // _CELL_WIDTHS).tolist()
