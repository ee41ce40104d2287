"""Says how much timing a graph would teach the predictor."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from math import sqrt

import numpy as np

from hwprof.data.records import Record
from hwprof.graph.fusion import FusionRules, learn_fusion
from hwprof.graph.graph import Graph
from hwprof.graph.kernel import Kernel
from hwprof.predictors.features import columns, context_of, describe_all
from hwprof.predictors.fit.kernels.dataset import kernel_times
from hwprof.predictors.fit.kernels.roofline import Samples, fit_rates
from hwprof.predictors.model.kernel_model import physical_ms

_FIRST_FIT = 12
_REFIT_GROWTH = 1.5
_UNSEEN_ERROR = 0.5
_CELL_COLUMNS = columns(("log_read", "log_window", "stride", "channel_fill"))
_CELL_WIDTHS = np.array([3, 2, 1, 0.5])


class Guide:
    """Refits the physical base as rows arrive, and tracks its error in cells of similar kernels."""

    def __init__(self) -> None:
        self._rules = FusionRules()
        self._waiting: list[Record] = []
        self._rows: dict[str, list[np.ndarray]] = defaultdict(list)
        self._rates: dict[str, dict[str, float]] = {}
        self._counts: Counter[Hashable] = Counter()
        self._errors: dict[Hashable, float] = {}
        self._seen, self._next_fit = 0, _FIRST_FIT

    def observe(self, record: Record) -> None:
        self._waiting.append(record)
        self._seen += 1
        if self._seen < _FIRST_FIT:
            return
        if self._seen == _FIRST_FIT:
            self._rules = learn_fusion((r.graph, [kernel.nodes for kernel in r.kernels]) for r in self._waiting)
        for timed in self._waiting:
            kernels, rows = self._describe(timed.graph)
            times = np.array(kernel_times(timed, kernels))
            for kernel, row in zip(kernels, np.column_stack([rows, times, times / times.sum()]), strict=True):
                self._rows[kernel.kind].append(row)
                self._counts[_cell(kernel.kind, row)] += 1
        self._waiting.clear()
        if self._seen >= self._next_fit:
            self._next_fit = int(self._seen * _REFIT_GROWTH)
            self._refit()

    def doubt(self, graph: Graph) -> float:
        """The standard error of its kernels' prices, each weighted by its share of the graph's time."""
        if not self._rates:
            return 0.0
        kernels, rows = self._describe(graph)
        kinds = np.array([kernel.kind for kernel in kernels])
        times = np.zeros(len(kernels))
        for kind in self._rates.keys() & set(kinds.tolist()):
            times[kinds == kind] = physical_ms(self._rates[kind], rows[kinds == kind])
        times[times == 0] = times.mean()  # A kind without rows counts as an average kernel.
        cells = [_cell(kernel.kind, row) for kernel, row in zip(kernels, rows, strict=True)]
        doubts = [self._errors.get(cell, _UNSEEN_ERROR) / sqrt(1 + self._counts[cell]) for cell in cells]
        return float(np.average(doubts, weights=times + 1e-9))

    def _describe(self, graph: Graph) -> tuple[list[Kernel], np.ndarray]:
        kernels, context = self._rules.kernels(graph), context_of(graph)
        return kernels, describe_all([(kernel, context) for kernel in kernels])

    def _refit(self) -> None:
        misses: dict[Hashable, list[float]] = defaultdict(lambda: [_UNSEEN_ERROR])
        for kind, rows in self._rows.items():
            table = np.array(rows)
            samples = Samples(table[:, :-2], table[:, -2], table[:, -1])
            self._rates[kind] = fit_rates(samples)
            errors = np.abs(np.log(samples.latency_ms / physical_ms(self._rates[kind], samples.rows)))
            for row, error in zip(rows, errors.clip(max=1).tolist(), strict=True):
                misses[_cell(kind, row)].append(error)
        self._errors = {cell: sum(errors) / len(errors) for cell, errors in misses.items()}


def _cell(kind: str, row: np.ndarray) -> Hashable:
    return kind, *(row[_CELL_COLUMNS] // _CELL_WIDTHS).tolist()
