"""The parts of a model that the table does not cover, and the command that would cover them."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.graph.kernel import INT8, Kernel
from hwprof.graph.ops import Shape
from hwprof.graph.sizes import format_sizes
from hwprof.predictors.model.uncertainty import WATCHED, Uncertainty
from hwprof.profile import IMPORTED, Profile

_WORTH_A_WARNING = 0.01
_STRANGE_WORTH_A_WARNING = 0.1
_MOST_NAMED = 4


@dataclass(frozen=True)
class Gaps:
    """Shares of the predicted time: by operator without rows, and by operator and size beyond the rows.

    `lacks_rows` and `excess` say for each kernel whether it has no rows, and by how many doublings it lies beyond them.
    `strange_share` is the part unlike any fitted network.
    """

    unknown: dict[str, float]
    beyond: dict[tuple[str, str], float]
    lacks_rows: list[bool]
    excess: list[float]
    strange_share: float

    @property
    def unknown_share(self) -> float:
        return sum(self.unknown.values())

    @property
    def notably_beyond(self) -> bool:
        return sum(self.beyond.values()) >= _WORTH_A_WARNING

    @property
    def notably_strange(self) -> bool:
        return self.strange_share >= _STRANGE_WORTH_A_WARNING

    def warnings(self, cure: str) -> list[str]:
        problems = [
            f"{label} has no rows, so it is priced as memory traffic and known MACs: {_percent(share)} of the time."
            for label, share in self.unknown.items()
        ]
        if self.notably_beyond:
            share = sum(self.beyond.values())
            largest = sorted(self.beyond, key=self.beyond.__getitem__, reverse=True)[:_MOST_NAMED]
            sizes = ", ".join(f"the {size} of {label}" for label, size in largest)
            problems.append(f"Some sizes lie beyond the table ({sizes}): {share:.1%} of the time.")
        if self.notably_strange:
            problems.append(
                "The predictor was fitted to whole networks, and this one is unlike them in its kernels' shapes or "
                f"mix: {self.strange_share:.0%} of the time."
            )
        if problems:
            problems[-1] += f" {cure}"
        return problems


def find_gaps(
    kernels: Sequence[Kernel], rows: np.ndarray, shares: Sequence[float], fitted: Collection[str], known: Uncertainty
) -> Gaps:
    kinds, sizes = np.array([kernel.kind for kernel in kernels]), [name for name, _ in WATCHED.values()]
    excess = np.zeros((len(kernels), len(WATCHED)))
    for kind in set(kinds.tolist()) & set(fitted):
        excess[kinds == kind] = known.excess(kind, rows[kinds == kind])
    unknown: dict[str, float] = defaultdict(float)
    beyond: dict[tuple[str, str], float] = defaultdict(float)
    furthest = excess.max(axis=1).tolist()
    lacking = [bool(k.nodes) and k.kind not in fitted and k.head.kind != "reshape" for k in kernels]
    parts = zip(kernels, shares, lacking, furthest, excess.argmax(axis=1), strict=True)
    for kernel, share, lacks_rows, distance, size in parts:
        if lacks_rows or distance:
            label = label_of(kernel)
            if lacks_rows:
                unknown[label] += share
            else:
                beyond[label, sizes[size]] += share
    strange = known.familiar.strange_share(kinds, rows, np.array(shares)) if known.familiar else 0
    return Gaps(dict(unknown), dict(beyond), lacking, furthest, strange)


def label_of(kernel: Kernel) -> str:
    sort = kernel.kind.removesuffix(INT8)
    details = [sort] * (sort in ("depthwise", "grouped")) + ["int8"] * kernel.kind.endswith(INT8)
    return (kernel.head.op.label if kernel.nodes else kernel.label) + f" ({', '.join(details)})" * bool(details)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def how_to_cover(profile: Profile, model: str, shapes: Mapping[str, Shape] | None) -> str:
    if profile.kind == IMPORTED:
        return "To cover this model, measure some like it on the device, `hwprof import` them, and fit again."
    words = ["hwprof", "collect", "--device", profile.name, "--like", model]
    for name, shape in (shapes or {}).items():
        words += ["--shape", f"{name}={format_sizes(shape)}"]
    command = f"{shlex.join(words)} --budget 2m && hwprof fit --device {shlex.quote(profile.name)}"
    return f"To cover this model, run `{command}`."
