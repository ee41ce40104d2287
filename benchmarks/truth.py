"""Measures the networks that a benchmark predicts."""

import itertools
import time

import numpy as np

from hwprof.graph.onnx_io.model_file import open_model, settle_inputs

_SHARE_OF_COLLECTION = 0.2


class Truth:
    """Keeps the networks compiled in a worker of their own, so that none of their times reaches the table."""

    def __init__(self, device, paths):
        self._device = device
        self._models = {path: device.load_own_file(path, settle_inputs(open_model(path), {})[0]) for path in paths}
        self._turns = itertools.cycle(np.random.default_rng(0).permutation(list(self._models.values())))
        self._paused = None

    def visit_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._device.visit(next(self._turns))

    def interrupt(self, fraction, status):
        """As `collect`'s progress callback, it measures side by side with collection, on a fifth of its budget."""
        now = time.monotonic()
        self._paused = self._paused or now
        owed = (now - self._paused) * _SHARE_OF_COLLECTION / (1 - _SHARE_OF_COLLECTION)
        self.visit_for(owed)
        self._paused = time.monotonic()

    def take(self):
        """Each network's visits since the last call."""
        visits = {path: [visit.median_ms for visit in model.visits] for path, model in self._models.items()}
        for model in self._models.values():
            model.visits.clear()
        return visits
