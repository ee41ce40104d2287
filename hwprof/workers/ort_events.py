"""Takes the profiler's own time out of ONNX Runtime's events. The `ort` worker and `import` share it."""

import statistics
from typing import Any, Dict, List, Tuple


def own_microseconds(calls: List[List[Dict[str, Any]]]) -> Tuple[List[float], float]:
    """Each kernel's time without the profiler's bookkeeping, which dwarfs the smallest kernels, and that bookkeeping.

    The profiler spends about as long inside an event as between two, and no longer than the shortest event.
    """
    times = [statistics.median_low(event["dur"] for event in repeats) for repeats in zip(*calls)]
    gaps = [later["ts"] - event["ts"] - event["dur"] for call in calls for event, later in zip(call, call[1:])]
    bookkeeping = max(min([statistics.median_low(gaps or [0]), *times]), 0)
    # Times are cut to whole microseconds, so each is half of one short.
    return [time - bookkeeping + 0.5 for time in times], bookkeeping
