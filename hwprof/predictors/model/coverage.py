"""The parts of a model that the table does not cover, and the command that would cover them."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.graph.kernel import INT8, Kernel
from hwprof.predictors.model.uncertainty import WATCHED_SIZES, Uncertainty
from hwprof.profile import IMPORTED, Profile

# The shares of a model's time from which a gap is worth a warning.
_NOTABLE_BEYOND_SHARE = 0.01
_NOTABLE_UNFAMILIAR_SHARE = 0.1
_MOST_SIZES_NAMED = 4


@dataclass(frozen=True)
class CoverageGaps:
    """What one model has that the fitted rows did not. Shares are fractions of its predicted time.

    Attributes:
        unknown: The share of each operator that has no rows.
        beyond: The share of the kernels that are larger than any row, by operator and by the size that is furthest out.
        lacks_rows: For each kernel, whether its kind has no rows.
        excess: For each kernel, by how many doublings it lies beyond its kind's rows.
        unfamiliar_share: The share that is unlike any of the networks to whose sums the predictor was fitted.
    """

    unknown: dict[str, float]
    beyond: dict[tuple[str, str], float]
    lacks_rows: list[bool]
    excess: list[float]
    unfamiliar_share: float

    @property
    def unknown_share(self) -> float:
        return sum(self.unknown.values())

    @property
    def beyond_share(self) -> float:
        return sum(self.beyond.values())

    @property
    def notably_beyond(self) -> bool:
        return self.beyond_share >= _NOTABLE_BEYOND_SHARE

    @property
    def notably_unfamiliar(self) -> bool:
        return self.unfamiliar_share >= _NOTABLE_UNFAMILIAR_SHARE

    def warnings(self, cure: str) -> list[str]:
        """Returns a warning for each notable gap. The last one ends with `cure`."""
        warnings = [
            f"{label} has no rows, so it is predicted from memory traffic and known MACs: "
            f"{_percent(share)} of the time."
            for label, share in self.unknown.items()
        ]
        if self.notably_beyond:
            costliest = sorted(self.beyond, key=lambda entry: self.beyond[entry], reverse=True)[:_MOST_SIZES_NAMED]
            sizes = ", ".join(f"the {size} of {label}" for label, size in costliest)
            warnings.append(f"Some sizes lie beyond the table ({sizes}): {self.beyond_share:.1%} of the time.")
        if self.notably_unfamiliar:
            warnings.append(
                "The predictor was fitted to whole networks, and this one is unlike them in its kernels' shapes or "
                f"mix: {self.unfamiliar_share:.0%} of the time."
            )
        if warnings:
            warnings[-1] += f" {cure}"
        return warnings


def find_gaps(
    kernels: Sequence[Kernel],
    rows: np.ndarray,
    shares: Sequence[float],
    known_kinds: Collection[str],
    uncertainty: Uncertainty,
) -> CoverageGaps:
    """Returns the gaps of one model, whose kernels have these rows and these shares of its time."""
    kinds = np.array([kernel.kind for kernel in kernels])
    excess_by_size = np.zeros((len(kernels), len(WATCHED_SIZES)))
    for kind in set(kinds.tolist()) & set(known_kinds):
        excess_by_size[kinds == kind] = uncertainty.excess(kind, rows[kinds == kind])
    excess = excess_by_size.max(axis=1).tolist()
    furthest_size = excess_by_size.argmax(axis=1)
    size_labels = [size.label for size in WATCHED_SIZES.values()]
    # A reshape, or the conversion of an input or output, is no gap even without rows.
    lacks_rows = [
        bool(kernel.nodes) and kernel.kind not in known_kinds and kernel.head.kind != "reshape" for kernel in kernels
    ]

    unknown: dict[str, float] = defaultdict(float)
    beyond: dict[tuple[str, str], float] = defaultdict(float)
    for index, kernel in enumerate(kernels):
        if lacks_rows[index]:
            unknown[label_of(kernel)] += shares[index]
        elif excess[index]:
            beyond[label_of(kernel), size_labels[furthest_size[index]]] += shares[index]
    familiar = uncertainty.familiar
    return CoverageGaps(
        unknown=dict(unknown),
        beyond=dict(beyond),
        lacks_rows=lacks_rows,
        excess=excess,
        unfamiliar_share=familiar.unfamiliar_share(kinds, rows, np.array(shares)) if familiar else 0,
    )


def label_of(kernel: Kernel) -> str:
    """Returns what warnings call a kernel, such as "Conv" or "Conv (depthwise, int8)"."""
    operator = kernel.head.op.label if kernel.nodes else kernel.label
    float_kind = kernel.kind.removesuffix(INT8)
    details = []
    if float_kind in ("depthwise", "grouped"):
        details.append(float_kind)
    if kernel.kind.endswith(INT8):
        details.append("int8")
    return f"{operator} ({', '.join(details)})" if details else operator


def how_to_cover(profile: Profile, model: str, options: Sequence[str]) -> str:
    """Returns a sentence that tells the user how to add the rows that a model lacks."""
    if profile.kind == IMPORTED:
        return "To cover this model, measure some like it on the device, `hwprof import` them, and fit again."
    words = ["hwprof", "collect", "--device", profile.name, "--like", model, *options]
    command = f"{shlex.join(words)} --budget 2m && hwprof fit --device {shlex.quote(profile.name)}"
    return f"To cover this model, run `{command}`."


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
