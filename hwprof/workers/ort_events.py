"""Parses the events of ONNX Runtime's profiler, for the `ort` worker and for `hwprof import` alike.

An event's start, `ts`, and its duration, `dur`, are in microseconds.
"""

import re
import statistics
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

Event = Dict[str, Any]
# The first two calls of a session allocate memory.
COLD_CALLS = 2
# Times are cut to whole microseconds, so on average each is this much short.
TRUNCATION_US = 0.5


class ProfiledCall(NamedTuple):
    """One call of a session.

    Attributes:
        duration_us: The microseconds of the whole call.
        nodes: The host's event for each node, in running order.
        on_device_us: Each node's microseconds in `Kernel` events, by the name of its event. Empty on the CPU.
    """

    duration_us: float
    nodes: List[Event]
    on_device_us: Dict[str, float]


def profiled_calls(events: List[Event], read_time: Callable[[Any], float] = float) -> List[ProfiledCall]:
    """Returns the events grouped into calls. `read_time` converts each duration, and may refuse it.

    A `Kernel` event comes after that of the node which launched it, and a call's event after both.
    """
    calls = []
    nodes: List[Event] = []
    on_device_us: Dict[str, float] = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            nodes.append(dict(event, dur=read_time(event["dur"])))
        elif event["cat"] == "Kernel" and nodes:
            parent = event.get("args", {}).get("parent_name", nodes[-1]["name"])
            on_device_us[parent] = on_device_us.get(parent, 0.0) + read_time(event["dur"])
        elif event["name"] == "model_run":
            calls.append(ProfiledCall(read_time(event["dur"]), nodes, on_device_us))
            nodes = []
            on_device_us = {}
    return calls


def node_name(event_name: str) -> str:
    """Returns the name of the node that an event is of."""
    return re.sub(r"^fused |_kernel_time$", "", event_name)


def own_microseconds(calls: List[List[Event]]) -> Tuple[List[float], float]:
    """Returns each node's median time without the profiler's bookkeeping, and the time of that bookkeeping.

    `calls` has each call's node events. The bookkeeping dwarfs the smallest kernels. The profiler spends about as long
    inside an event as between two, and no longer than the shortest event.
    """
    times = [statistics.median_low(event["dur"] for event in repeats) for repeats in zip(*calls)]
    gaps = [later["ts"] - event["ts"] - event["dur"] for call in calls for event, later in zip(call, call[1:])]
    median_gap = statistics.median_low(gaps) if gaps else 0
    bookkeeping = max(min([median_gap, *times]), 0)
    return [time - bookkeeping + TRUNCATION_US for time in times], bookkeeping
