"""Adds up a prediction's kernels by operator, and by the modules of the source model."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hwprof.predictors.prediction import KernelLatency, Total

# The modules are split so that this many of them hold most of the time.
SHOWN_MODULES = 8
NO_MODULE = "(no module)"
# A module with less than the first share of the time is never split, and one with more than the second always.
_LEAST_SPLIT_SHARE = 0.05
_ALWAYS_SPLIT_SHARE = 0.5
_MOST_UNSHOWN_SHARE = 0.12
# Numbered modules count as repeats of one block if their MACs are within this factor.
_MOST_REPEAT_RATIO = 1.1
_ANY_NUMBER = "*"


class _Group(NamedTuple):
    """The kernels below a path. With `is_own`, only those of that module itself, and none of its parts."""

    path: tuple[str, ...]
    kernels: list[KernelLatency]
    is_own: bool = False

    @property
    def share(self) -> float:
        return sum(kernel.share for kernel in self.kernels)

    @property
    def name(self) -> str:
        if not self.path:
            return NO_MODULE
        return ".".join(self.path).removesuffix(f".{_ANY_NUMBER}") + (" (itself)" if self.is_own else "")


def operator_totals(kernels: Sequence[KernelLatency]) -> list[Total]:
    """Returns the kernels' total for each main operator, costliest first."""
    totals = [_total(name, group) for name, group in _grouped(kernels, lambda kernel: kernel.operator).items()]
    return sorted(totals, key=lambda total: -total.latency_ms)


def module_totals(kernels: Sequence[KernelLatency]) -> list[Total]:
    """Returns totals for modules that do not overlap, costliest first. There are none if no kernel has a module.

    It goes down the modules level by level, for as long as a few of them still hold most of the time. Repeats of one
    block count together, as in `blocks.*.mlp`.
    """
    if not any(kernel.module for kernel in kernels):
        return []
    groups = [_Group((), list(kernels))]
    while True:
        deeper = [part for group in groups for part in _split(group, _LEAST_SPLIT_SHARE)]
        if not _can_be_shown(deeper):
            deeper = [part for group in groups for part in _split(group, _ALWAYS_SPLIT_SHARE)]
        if [group.path for group in deeper] == [group.path for group in groups]:
            return sorted((_total(group.name, group.kernels) for group in groups), key=lambda total: -total.latency_ms)
        groups = deeper


def _split(group: _Group, least_share: float) -> list[_Group]:
    """Returns a group's parts, or the group itself if it has none, or less than this share of the time."""
    parts = _parts(group, fold_numbers=False)
    if (group.path and group.share < least_share) or all(part.is_own for part in parts):
        return [group]
    macs = [sum(kernel.macs for kernel in part.kernels) for part in parts if _is_numbered(part)]
    are_repeats = len(macs) > 1 and max(macs) <= _MOST_REPEAT_RATIO * min(macs)
    return _parts(group, fold_numbers=True) if are_repeats else parts


def _parts(group: _Group, fold_numbers: bool) -> list[_Group]:
    def next_level(kernel: KernelLatency) -> str:
        levels = kernel.module.split(".")[len(group.path) :]
        level = levels[0] if levels else ""
        return _ANY_NUMBER if fold_numbers and level.isdecimal() else level

    return [
        _Group((*group.path, level), kernels) if level else _Group(group.path, kernels, is_own=True)
        for level, kernels in _grouped(group.kernels, next_level).items()
    ]


def _is_numbered(group: _Group) -> bool:
    return not group.is_own and group.path[-1].isdecimal()


def _can_be_shown(groups: Sequence[_Group]) -> bool:
    return sum(sorted((group.share for group in groups), reverse=True)[SHOWN_MODULES:]) <= _MOST_UNSHOWN_SHARE


def _grouped(kernels: Sequence[KernelLatency], key: Callable[[KernelLatency], str]) -> dict[str, list[KernelLatency]]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[key(kernel)].append(kernel)
    return groups


def _total(name: str, kernels: Sequence[KernelLatency]) -> Total:
    return Total(
        name=name,
        latency_ms=sum(kernel.latency_ms for kernel in kernels),
        share=sum(kernel.share for kernel in kernels),
        count=len(kernels),
        macs=sum(kernel.macs for kernel in kernels),
    )
