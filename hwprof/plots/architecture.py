"""Draws a small graph, top to bottom."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from hwprof.graph import ops
from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph, Node
from hwprof.plots.figures import save

_COLOURS = {"conv": "#cfe3f5", "pointwise": "#dcd6f0", "elementwise": "#fde3c0"}


class _Box(NamedTuple):
    label: str
    shape: tuple[int, ...]
    kind: str = ""
    sources: tuple[str, ...] = ()


def plot_architecture(graph: Graph, title: str, path: Path) -> None:
    """A box for each kernel. A branch keeps its column until it is merged."""
    boxes = {tensor.name: _Box("input", tensor.shape) for tensor in graph.inputs}
    for kernel in FusionRules().kernels(graph):
        if kernel.nodes:
            sources = tuple(tensor.name for tensor in kernel.inputs)
            label = " + ".join(map(_label, kernel.nodes))
            boxes[kernel.output.name] = _Box(label, kernel.output.shape, kernel.kind, sources)
    last_read = {source: row for row, box in enumerate(boxes.values()) for source in box.sources}
    places: dict[str, tuple[int, int]] = {}
    for row, (name, (_, _, _, sources)) in enumerate(boxes.items()):
        busy = {column for other, (column, _) in places.items() if last_read.get(other, -1) > row}
        choices = [*sorted(places[source][0] for source in sources), *range(len(boxes))]
        places[name] = next(column for column in choices if column not in busy), row
    columns = 1 + max(column for column, _ in places.values())
    figure = Figure(figsize=(max(3.6 * columns, 5.5), 0.7 * len(boxes) + 0.5), layout="constrained")
    axes = figure.add_subplot(title=title, xlim=(-0.5, columns - 0.5), ylim=(len(boxes) - 0.5, -0.5))
    for name, (label, shape, kind, sources) in boxes.items():
        box = {"boxstyle": "round", "facecolor": _COLOURS.get(kind, "0.93"), "edgecolor": "0.4"}
        axes.text(
            *places[name], f"{label}\n{'×'.join(map(str, shape[1:]))}", ha="center", va="center", bbox=box, size=9
        )
        for source in sources:
            (x, y), (x0, y0) = places[name], places[source]
            axes.plot([x0, x0], [y0, y - 0.72], color="0.3", linewidth=1, zorder=1)
            arrow = {"arrowstyle": "->", "color": "0.3", "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (x, y - 0.29), (x0, y - 0.72), arrowprops=arrow, zorder=1)
    axes.set_axis_off()
    save(figure, path)


def _label(node: Node) -> str:
    if isinstance(op := node.op, ops.Conv):
        return f"{'×'.join(map(str, op.kernel))} Conv{', padded' * any(op.pads)}"
    return op.label
