"""Draws a small graph, top to bottom."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwprof.graph import ops
from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph, Node
from hwprof.plots.figures import save

_COLOUR_BY_KIND = {"conv": "#cfe3f5", "pointwise": "#dcd6f0", "elementwise": "#fde3c0"}
_OTHER_COLOUR = "0.93"
_COLUMN_INCHES = 3.6
_ROW_INCHES = 0.7
_LEAST_WIDTH_INCHES = 5.5
_TITLE_INCHES = 0.5
# In rows above the centre of the box that an arrow points at: where it leaves its column, and where it ends.
_ARROW_BEND = 0.72
_ARROW_TIP = 0.29


class _Box(NamedTuple):
    """An input or a kernel. `shape` is that of its output, and `sources` are the names of the tensors that it reads."""

    label: str
    shape: tuple[int, ...]
    kind: str = ""
    sources: tuple[str, ...] = ()


class _Place(NamedTuple):
    column: int
    row: int


def plot_architecture(graph: Graph, title: str, path: Path) -> None:
    """Saves a diagram of the graph with a box for each kernel."""
    boxes = _boxes(graph)
    places = _places(boxes)
    columns = 1 + max(place.column for place in places.values())
    rows = len(boxes)
    inches = (max(_COLUMN_INCHES * columns, _LEAST_WIDTH_INCHES), _ROW_INCHES * rows + _TITLE_INCHES)
    figure = Figure(figsize=inches, layout="constrained")
    axes = figure.add_subplot(title=title, xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    for name, box in boxes.items():
        _draw_box(axes, box, places[name])
        for source in box.sources:
            _draw_arrow(axes, places[source], places[name])
    axes.set_axis_off()
    save(figure, path)


def _boxes(graph: Graph) -> dict[str, _Box]:
    """Returns the boxes from top to bottom, by the name of their output."""
    boxes = {tensor.name: _Box("input", tensor.shape) for tensor in graph.inputs}
    for kernel in FusionRules().kernels(graph):
        if kernel.nodes:
            boxes[kernel.output.name] = _Box(
                label=" + ".join(map(_label, kernel.nodes)),
                shape=kernel.output.shape,
                kind=kernel.kind,
                sources=tuple(tensor.name for tensor in kernel.inputs),
            )
    return boxes


def _places(boxes: Mapping[str, _Box]) -> dict[str, _Place]:
    """Gives each box a row, and a source's column if one is free. A branch keeps its column until it is merged."""
    last_read_row = {source: row for row, box in enumerate(boxes.values()) for source in box.sources}
    places: dict[str, _Place] = {}
    for row, (name, box) in enumerate(boxes.items()):
        busy = {place.column for other, place in places.items() if last_read_row.get(other, -1) > row}
        preferred = [*sorted(places[source].column for source in box.sources), *range(len(boxes))]
        places[name] = _Place(column=next(column for column in preferred if column not in busy), row=row)
    return places


def _draw_box(axes: Axes, box: _Box, place: _Place) -> None:
    text = f"{box.label}\n{'×'.join(map(str, box.shape[1:]))}"
    style = {"boxstyle": "round", "facecolor": _COLOUR_BY_KIND.get(box.kind, _OTHER_COLOUR), "edgecolor": "0.4"}
    axes.text(place.column, place.row, text, ha="center", va="center", bbox=style, size=9)


def _draw_arrow(axes: Axes, source: _Place, target: _Place) -> None:
    """Draws a line down the source's column, and an arrow from its end to the target."""
    bend_row = target.row - _ARROW_BEND
    axes.plot([source.column, source.column], [source.row, bend_row], color="0.3", linewidth=1, zorder=1)
    axes.annotate(
        "",
        xy=(target.column, target.row - _ARROW_TIP),
        xytext=(source.column, bend_row),
        arrowprops={"arrowstyle": "->", "color": "0.3", "shrinkA": 0, "shrinkB": 0},
        zorder=1,
    )


def _label(node: Node) -> str:
    if not isinstance(node.op, ops.Conv):
        return node.op.label
    label = f"{'×'.join(map(str, node.op.kernel))} Conv"
    return f"{label}, padded" if any(node.op.pads) else label
