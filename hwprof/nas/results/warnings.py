"""What a search says when its budget, its limits or its result leave a doubt."""

import math
import shlex
from collections.abc import Sequence

from hwprof.cores import usable_cores
from hwprof.nas.engine.stages import SearchOutcome
from hwprof.nas.keras.checkpoints import FEW_UPDATES
from hwprof.nas.limits import Cost, Limits
from hwprof.nas.results.journal import Refusal, Trial

_ENOUGH_SHARE = 0.75
_SMALLER = {"stereo": "lower --frame or --disparities", "rcnet": "lower --frame", "rcnet-small": "lower --frame"}


def nothing_fits(limits: Limits, least: Cost, space: str) -> str:
    if not math.isfinite(least.latency_ms):
        return "The space's `build` gave None for every candidate tried. Make it return a model."
    found = f"predicted at {least.latency_ms:.4g} ms, with {least.parameters:,} parameters and {least.macs:,} MACs"
    cure = f"Raise the limit, or {_SMALLER.get(space, 'add smaller choices')}."
    if least.load <= 1:
        found += ", but its interval or its parts beyond the table leave the limit in doubt"
    nearest = "fastest" if list(limits.given) == ["--max-latency"] else "nearest"
    return f"No network met {' and '.join(limits.given)}; the {nearest} found is {found}. {cure}"


def nothing_trained(refusals: Sequence[Refusal], space: str) -> str:
    if not refusals:
        return "The budget ended before the first candidate did. Raise --budget, or start the cluster's workers."
    problem = f"The device's compiler refused every network tried. The last: {refusals[-1].problem}"
    return f"{problem} Try another device, or {_SMALLER.get(space, 'change the space')}."


def all_failed(last: Refusal) -> str:
    problem = f"Every candidate failed. The last was {last.architecture}: {last.problem.rstrip('.')}."
    return f"{problem} Mend that, and run the search again."


def too_short(candidates: float, needed: int, space: str, ended: bool = False) -> list[str]:
    if candidates >= _ENOUGH_SHARE * needed:
        return []
    cure = "Raise --budget or --steps, add workers, or search " + ("rcnet-small" if space == "rcnet" else "less")
    count = f"{candidates:.0f} of the {needed} or so candidates that the strategy needs"
    if ended:
        return [f"The search was too short: it scored {count}, so this is only its best so far. {cure}."]
    return [f"The budget is too short for this space: it allows about {count}. {cure}."]


def crowded(workers: int | None, scheduler: str | None, trains: bool) -> list[str]:
    if scheduler or not trains or (workers or 1) <= usable_cores():
        return []
    return [f"{workers} workers share the {usable_cores()} cores that this job has. --workers 0 starts one a core."]


def about_final(best: Trial, ending: SearchOutcome, candidates: int, lacks_seeds: bool) -> list[str]:
    if len(ending.finalists) + bool(ending.start) < min(candidates, 2):
        return ["There was no time to retrain the finalists on equal terms. Give a longer --budget."]
    if best.updates < FEW_UPDATES:
        return [f"The finalists trained for only {best.updates} updates. Give a longer --budget."]
    if lacks_seeds:
        return [
            "There was no time to train the winner with other seeds, so a lead of a point or two may be luck. "
            "The same --run with a longer --budget goes on."
        ]
    return []


def passed_over(leader: Trial, best: Trial) -> str:
    return f"{leader.onnx} ranks first, but measurements put it over the limit. The winner is {best.onnx}."


def all_over_limit(fastest_ms: float, profile: str, sampling: str) -> str:
    device = f"--device {shlex.quote(profile)}"
    return (
        f"Measurements put every network over the limit that its prediction meets; the fastest that was measured took "
        f"{fastest_ms:.4g} ms. Run `hwprof collect {device} {sampling}` and `hwprof fit {device}`, and search again."
    )
