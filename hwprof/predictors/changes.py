"""Finds the kernels in which a model differs from a baseline. It goes by what they compute, and not by their names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from hwprof.predictors.prediction import Change, KernelLatency, Prediction

# What a pair of kernels scores in the alignment. Only those with one main operator can be paired. The module settles
# which of several equal blocks was taken out.
_OPERATOR_SCORE = 4
_SAME_OUTPUT_SCORE = 2
_SAME_INPUT_SCORE = 2
_SAME_SIGNATURE_SCORE = 8
_SAME_MODULE_SCORE = 1
# Longer models are not aligned, which would take a byte for each pair. Equal kernels are still paired.
_MOST_PAIRS = 200_000_000
_SKIP_NEW = 0
_SKIP_OLD = 1
_PAIR = 2

_Pair = tuple[KernelLatency | None, KernelLatency | None]


def find_changes(prediction: Prediction, baseline: Prediction) -> list[Change]:
    """Returns what differs, largest first. The entries add up to the difference of the two latencies.

    On two devices every kernel counts as changed. A last entry, "other", has what is left: the call's overhead, and
    what the changes do to the other kernels, such as filling the cache.
    """
    old, new = (sorted(one.kernels, key=lambda kernel: kernel.position) for one in (baseline, prediction))
    is_one_device = prediction.device == baseline.device
    changes = [
        _change(before, after)
        for before, after in _with_moved_paired(list(_aligned(old, new)))
        if not (is_one_device and before and after and before.signature == after.signature)
    ]
    changes.sort(key=lambda change: -abs(change.delta_ms))
    rest_ms = prediction.latency_ms - baseline.latency_ms - sum(change.delta_ms for change in changes)
    if changes or not np.isclose(rest_ms, 0):
        changes.append(Change(nodes=[], change="other", delta_ms=rest_ms))
    return changes


def _aligned(old: Sequence[KernelLatency], new: Sequence[KernelLatency]) -> Iterator[_Pair]:
    """Yields the pairs of the best alignment in running order, and each other kernel beside None."""
    row, column = len(old), len(new)
    if row * column <= _MOST_PAIRS:
        steps = _alignment_steps(old, new)
        while row and column:
            step = steps[row - 1, column - 1]
            yield (None if step == _SKIP_NEW else old[row - 1], None if step == _SKIP_OLD else new[column - 1])
            row -= int(step != _SKIP_NEW)
            column -= int(step != _SKIP_OLD)
    yield from ((kernel, None) for kernel in old[:row])
    yield from ((None, kernel) for kernel in new[:column])


def _alignment_steps(old: Sequence[KernelLatency], new: Sequence[KernelLatency]) -> np.ndarray:
    """Returns the last step of the best alignment of each pair of prefixes, by Needleman and Wunsch's method."""

    def codes(key: Callable[[KernelLatency], Hashable]) -> tuple[np.ndarray, np.ndarray]:
        numbers: dict[Hashable, int] = {}
        of_both = np.array([numbers.setdefault(key(kernel), len(numbers)) for kernel in (*old, *new)])
        return of_both[: len(old)], of_both[len(old) :]

    old_operators, new_operators = codes(lambda kernel: kernel.operator)
    bonuses = [
        (_SAME_SIGNATURE_SCORE, *codes(lambda kernel: kernel.signature)),
        (_SAME_OUTPUT_SCORE, *codes(lambda kernel: kernel.output_shape)),
        (_SAME_INPUT_SCORE, *codes(lambda kernel: kernel.input_shape)),
        (_SAME_MODULE_SCORE, *codes(lambda kernel: kernel.module)),
    ]
    steps = np.empty((len(old), len(new)), np.uint8)
    best = np.zeros(len(new) + 1, np.int64)
    for row in range(len(old)):
        scores = _OPERATOR_SCORE + sum(score * (of_new == of_old[row]) for score, of_old, of_new in bonuses)
        paired = np.where(new_operators == old_operators[row], best[:-1] + scores, -1)
        skipping_old = best[1:].copy()
        best[1:] = np.maximum.accumulate(np.maximum(paired, skipping_old))
        steps[row] = np.select([best[1:] == paired, best[1:] == skipping_old], [_PAIR, _SKIP_OLD], _SKIP_NEW)
    return steps


def _with_moved_paired(pairs: Sequence[_Pair]) -> list[_Pair]:
    """Pairs the kernels that are left over on both sides, as where a file lists two branches in the other order."""
    found = [pair for pair in pairs if all(pair)]
    removed = [before for before, after in pairs if before and not after]
    added = [after for before, after in pairs if after and not before]
    keys: list[Callable[[KernelLatency], Hashable]] = [
        lambda kernel: kernel.signature,
        # A kernel without a module is like no other here.
        lambda kernel: (kernel.operator, kernel.module or id(kernel)),
    ]
    for key in keys:
        waiting = defaultdict(list)
        for before in removed:
            waiting[key(before)].append(before)
        unpaired = []
        for after in added:
            if waiting[key(after)]:
                found.append((waiting[key(after)].pop(0), after))
            else:
                unpaired.append(after)
        removed = [before for kernels in waiting.values() for before in kernels]
        added = unpaired
    return [*found, *((before, None) for before in removed), *((None, after) for after in added)]


def _change(before: KernelLatency | None, after: KernelLatency | None) -> Change:
    kernel = after or before
    assert kernel
    return Change(
        nodes=kernel.nodes,
        change="changed" if before and after else "added" if after else "removed",
        delta_ms=(after.latency_ms if after else 0) - (before.latency_ms if before else 0),
        before=before,
        after=after,
    )
