"""The warnings of a search about its budget, its limits and its result.

A function that returns a list decides for itself whether there is anything to warn of.
"""

import math
import shlex
from collections.abc import Sequence

from hwprof.cores import usable_cores
from hwprof.nas.engine.stages import SearchOutcome
from hwprof.nas.keras.checkpoints import FEW_UPDATES
from hwprof.nas.limits import Cost, Limits
from hwprof.nas.objectives import ERROR
from hwprof.nas.results.journal import Refusal, Trial
from hwprof.nas.results.result import SearchResult
from hwprof.nas.tasks.description import TaskKind

# A search is long enough with this share of the candidates that its strategy needs.
_ENOUGH_CANDIDATES_SHARE = 0.75
# A lead in accuracy is clear if it is at least this many standard deviations over seeds.
_CLEAR_LEAD_SPREADS = 2


def nothing_fits(limits: Limits, nearest: Cost, task_kind: TaskKind) -> str:
    """Says that no candidate meets the limits, and how near the smallest came."""
    if not math.isfinite(nearest.latency_ms):
        return "The space's `build` gave None for every candidate tried. Make it return a model."
    found = (
        f"predicted at {nearest.latency_ms:.4g} ms, with {nearest.parameters:,} parameters and {nearest.macs:,} MACs"
    )
    if nearest.load <= 1:
        found += ", but its interval or its parts beyond the table leave the limit in doubt"
    elif limits.gate.max_latency_ms and nearest.latency_ms <= limits.gate.max_latency_ms and len(limits.given) == 1:
        found += ", which is too near the limit"
    which = "fastest" if list(limits.given) == ["--max-latency"] else "nearest"
    cure = f"Raise the limit, or {task_kind.cure_too_large}."
    return f"No network met {' and '.join(limits.given)}; the {which} found is {found}. {cure}"


def nothing_trained(refusals: Sequence[Refusal], task_kind: TaskKind) -> str:
    """Says that no candidate was trained, because the time ran out or the device refused them all."""
    if not refusals:
        return "The budget ended before the first candidate did. Raise --budget, or start the cluster's workers."
    problem = f"The device's compiler refused every network tried. The last: {refusals[-1].problem}"
    return f"{problem} Try another device, or {task_kind.cure_refused}."


def all_failed(last: Refusal) -> str:
    """Says that every candidate failed, and why the last one did."""
    problem = f"Every candidate failed. The last was {last.architecture}: {last.problem.rstrip('.')}."
    return f"{problem} Mend that, and run the search again."


def some_failed(failures: Sequence[Refusal]) -> list[str]:
    """Warns of the candidates that failed, if any did."""
    if not failures:
        return []
    last = failures[-1]
    return [f"{len(failures)} failed. The last was {last.architecture}: {last.problem}"]


def left_out(refusal: Refusal) -> str:
    """Says that a candidate was left out because the device's compiler gave no answer."""
    return f"{refusal.architecture} was left out. {refusal.problem}"


def too_short(candidates: float, needed: int, task_kind: TaskKind, ended: bool = False) -> list[str]:
    """Warns if the candidates that a search expects, or has scored once it has `ended`, are well below `needed`."""
    if candidates >= _ENOUGH_CANDIDATES_SHARE * needed:
        return []
    cure = f"Raise --budget or --steps, add workers, or {task_kind.cure_too_long}"
    count = f"{candidates:.0f} of the {needed} or so candidates that the strategy needs"
    if ended:
        return [f"The search was too short: it scored {count}, so this is only its best so far. {cure}."]
    return [f"The budget is too short for this space: it allows about {count}. {cure}."]


def crowded(workers: int | None, scheduler: str | None, trains: bool) -> list[str]:
    """Warns if more workers train on this machine than it has cores for."""
    if scheduler or not trains or (workers or 1) <= usable_cores():
        return []
    return [
        f"{workers} workers share the {usable_cores()} cores that this job has. --workers 0 starts one on each core."
    ]


def about_finalists(winner: Trial, outcome: SearchOutcome, candidates: int, lacks_seeds: bool) -> list[str]:
    """Warns if the finalists' contest was too small or too brief to trust."""
    contestants = len(outcome.finalists)
    if outcome.start:
        contestants += 1
    if contestants < min(candidates, 2):
        return ["There was no time to retrain the finalists on equal terms. Give a longer --budget."]
    if winner.updates < FEW_UPDATES:
        return [f"The finalists trained for only {winner.updates} updates. Give a longer --budget."]
    if lacks_seeds:
        return [
            "There was no time to train the winner with other seeds, so a lead of a point or two may be luck. "
            "The same --run with a longer --budget goes on."
        ]
    return []


def unfinished(winner: Trial, trains: bool) -> list[str]:
    """Warns if the leader got no training beyond a candidate's."""
    if winner.final or not trains:
        return []
    return ["There was no time to finish the winner, so it is only as good as a candidate. Give a longer --budget."]


def small_gains(result: SearchResult) -> list[str]:
    """Warns if the winner's lead over the start, or over the next finalist, could come from its seed alone."""
    best = result.best
    if best is None or best.spread is None or result.energy != ERROR:
        return []
    behind = [network for network in result.finalists if network.accuracy <= best.accuracy and network != best]
    rivals = {"the start network": result.start, "the next finalist": behind[0] if behind else None}
    warnings = []
    for name, rival in rivals.items():
        if rival is None or rival == best:
            continue
        gain = best.accuracy - rival.accuracy
        if gain < _CLEAR_LEAD_SPREADS * best.spread:
            warnings.append(
                f"The best network is {100 * gain:+.1f} points from {name}, while seeds alone spread it by "
                f"±{100 * best.spread:.1f}. Only longer trainings can show it to be better."
            )
    return warnings


def passed_over(leader: Trial, winner: Trial) -> str:
    """Says that the network with the lowest energy lost because of its latency."""
    return f"{leader.onnx} ranks first, but is over the limit or too near it. The winner is {winner.onnx}."


def all_outdated() -> str:
    """Says that a resumed search's networks no longer meet the limit."""
    return "With the host's share as it is now, no network in the journal meets the limit. Choose another --run."


def all_over_limit(fastest_ms: float, profile: str, sampling: str) -> str:
    """Says that measurements leave no winner. `sampling` is the options of `hwprof collect` that cover the space."""
    device = f"--device {shlex.quote(profile)}"
    return (
        f"Measurements put every network over the limit that its prediction meets; the fastest that was measured took "
        f"{fastest_ms:.4g} ms. Run `hwprof collect {device} {sampling}` and `hwprof fit {device}`, and search again."
    )
