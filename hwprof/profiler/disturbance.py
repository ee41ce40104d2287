"""Finds the spells in which the machine slept, was throttled or was busy, so that their timings are taken again."""

import statistics
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

from hwprof.data.records import ReferenceVisit

# Shared machines swing by 1.6 times of their own accord. That is their real speed, and `fit` evens it out.
_TOO_SLOW = 1.8
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 600
_SLEEP_S = 2.0
_NOTABLE_DRIFT = 1.1


class Watch:
    """Judges each round of the reference networks by the calm rounds before it."""

    def __init__(self, patience_s: float) -> None:
        """Once slow spells have taken `patience_s` in all, they count as the machine's real speed."""
        self._patience_s, self._slept_s = patience_s, _slept_s()
        self._calm: deque[Sequence[float]] = deque(maxlen=_MOST_ROUNDS)
        self._last_round = time.monotonic()
        self.gave_up = False

    def is_disturbed(self, round_ms: Sequence[float]) -> bool:
        before_s, self._slept_s = self._slept_s, _slept_s()
        since_s, self._last_round = time.monotonic() - self._last_round, time.monotonic()
        if self._slept_s - before_s > _SLEEP_S:
            return True
        if len(self._calm) >= _FEWEST_ROUNDS and self._slowdown(round_ms) > _TOO_SLOW:
            self._patience_s -= since_s
            if self._patience_s > 0:
                return True
            self.gave_up = True
            self._calm.clear()
        self._calm.append(round_ms)
        return False

    def _slowdown(self, round_ms: Sequence[float]) -> float:
        usual_ms = map(statistics.median, zip(*self._calm, strict=True))
        return statistics.median(now / usual for now, usual in zip(round_ms, usual_ms, strict=True))


def drift_between(earlier: Iterable[ReferenceVisit], later: Iterable[ReferenceVisit]) -> float | None:
    """The fraction by which the references have become slower. None if either side has none."""
    before, now = _medians(earlier), _medians(later)
    return statistics.median(ratios) - 1 if (ratios := [now[n] / before[n] for n in now if n in before]) else None


def drift_warnings(drift: float | None) -> list[str]:
    if drift is None or 1 / _NOTABLE_DRIFT < 1 + drift < _NOTABLE_DRIFT:
        return []
    return [
        f"The same networks took {abs(drift):.0%} {'more' if drift > 0 else 'less'} time than in the last collection. "
        "`fit` takes the median speed of all collections; if the change will last, collect under a new --name."
    ]


def _medians(visits: Iterable[ReferenceVisit]) -> Mapping[str, float]:
    times = defaultdict(list)
    for visit in visits:
        times[visit.name].append(visit.latency_ms)
    return {name: statistics.median(values) for name, values in times.items()}


def _slept_s() -> float:
    """The monotonic clock stands still while the machine sleeps, so only changes of this mean anything."""
    return time.time() - time.monotonic()
