"""Models whose runtime keeps a counter for each layer, as every plugin of OpenVINO does."""

from typing import Dict, List, Optional

from hwprof_worker import Model

# By the type of a layer in an execution graph. Any other computes.
ROLES = {"Input": "input", "Output": "output", "Reorder": "conversion", "Convert": "conversion", "Const": "constant"}


class CountedModel(Model):
    """`averaged` counters hold the mean of every call so far; the others hold the last call."""

    def __init__(self, averaged: bool) -> None:
        self.averaged = averaged
        self.calls = 0
        # The counter of each entry of `kernels`.
        self.names: List[Optional[str]] = []
        self.summed: Dict[str, float] = {}
        self.before: Dict[str, float] = {}

    def counters_ms(self) -> Dict[str, float]:
        raise NotImplementedError

    def add_last_call(self) -> float:
        counters = self.counters_ms()
        self.summed = {name: self.summed.get(name, 0.0) + spent for name, spent in counters.items()}
        return sum(counters.values())

    def start_counting(self) -> None:
        self.before = self.totals_ms()

    def kernels_ms(self, calls_ms: List[float]) -> List[float]:
        means = {name: (total - self.before.get(name, 0.0)) / len(calls_ms) for name, total in self.totals_ms().items()}
        return [0.0 if name is None else means.get(name, 0.0) for name in self.names]

    def totals_ms(self) -> Dict[str, float]:
        if self.averaged:
            return {name: mean * self.calls for name, mean in self.counters_ms().items()}
        return self.summed
