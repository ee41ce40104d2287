"""Builds the one-kernel graph that a row of an operator table describes."""

import re
from collections.abc import Mapping

from hwprof.errors import InputError, ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.onnx_io.soundness import MOST_ELEMENTS
from hwprof.graph.ops.activations import ATTRIBUTES
from hwprof.importers.tables.numbers import whole_number
from hwprof.importers.tables.sheet import Row, Sheet

OPERATOR = ("op", "operator", "op_type", "conv_type")
BATCH = ("batch", "batch_size", "batchsize", "bs", "bsz")
_WINDOW = {
    "kernel": ("kernel", "kernel_size", "kernel_shape", "ksize", "filter_size", "k"),
    "stride": ("stride", "strides", "s"),
    "dilation": ("dilation", "dilations", "dilation_rate", "d"),
    "padding": ("padding", "pad", "pads", "p"),
}
_SPELLINGS = {
    "op": OPERATOR,
    "batch": (*BATCH, "n"),
    "in_channels": ("in_channels", "input_channels", "in_ch", "in_c", "cin", "c_in", "ic", "channels", "in_features"),
    "height": ("height", "in_height", "input_height", "input_h", "in_h", "h_in", "ih", "h"),
    "width": ("width", "in_width", "input_width", "input_w", "in_w", "w_in", "iw", "w"),
    "out_channels": (
        "out_channels", "output_channels", "out_ch", "out_c", "cout", "c_out", "oc", "filters", "num_filters",
        "out_features", "units",
    ),
    "groups": ("groups", "group", "num_groups", "n_groups", "ngroups", "g"),
    "residual": ("residual", "elmtfused"),
    **_WINDOW,
    **{
        f"{name}_{axis[0]}": tuple(f"{start}{gap}{end}" for start in starts for gap in ("_", "") for end in axis)
        for name, starts in _WINDOW.items()
        for axis in (("h", "height", "y"), ("w", "width", "x"))
    },
}  # fmt: skip
# A column with such a word changes the operator, so it cannot be left unread.
_OF_THE_OPERATOR = re.compile(r"stride|dilat|group|(?<![a-z])pad|batch_?size|kernel_?size|multiplier")
_ALIASES = {
    spelling: name
    for name, spellings in {
        "conv": "conv2d convolution regular",
        "depthwise": "dwconv depthwiseconv depthwiseconv2d",
        "dense": "fc fullyconnected gemm linear",
        "maxpool": "maxpool2d",
        "averagepool": "avgpool avgpool2d",
        "globalaveragepool": "globalavgpool",
        "batchnorm": "bn batchnormalization batchnorm2d",
        "swish": "silu",
    }.items()
    for spelling in spellings.split()
}
_ELEMENTWISE: dict[str, ops.Op] = {
    **{name.lower(): ops.Activation(name, tuple(defaults.values())) for name, defaults in ATTRIBUTES.items()},
    "relu6": ops.Activation("Clip", (0.0, 6.0)),
    "batchnorm": ops.BatchNorm(),
    "add": ops.Binary("Add"),
    "mul": ops.Binary("Mul"),
}
_YES, _NO = ("1", "true", "yes", "y", "1.0"), ("", "0", "false", "no", "n", "0.0")
_CHOICES = (
    "conv, depthwise, dense, maxpool, averagepool, globalaveragepool, softmax, batchnorm, add, mul, or an activation"
)


class OperatorColumns:
    def __init__(self, sheet: Sheet) -> None:
        self._columns = {name: found for name, spelled in _SPELLINGS.items() if (found := sheet.column(*spelled))}
        self.names = set(self._columns.values())
        for name in sheet.columns:
            if name not in self.names and _OF_THE_OPERATOR.search(name):
                cure = f"Rename it to one of {', '.join(_WINDOW)}, groups or batch, or delete it."
                raise sheet.error(
                    sheet.line, f"The column {name} seems to describe the operator, but is not read. {cure}"
                )

    def label(self, row: Row) -> str:
        return row[self._columns["op"]]

    def graph(self, row: Row) -> Graph:
        cells = {name: row[column].casefold() for name, column in self._columns.items() if row[column]}
        for name in _WINDOW:
            if sides := [cells[key] for key in (f"{name}_h", f"{name}_w") if key in cells]:
                if len(sides) == 1 or name in cells:
                    raise InputError(f"Give its {name} either in one column, or as both {name}_h and {name}_w.")
                cells[name] = sides[0] if sides[0] == sides[1] else "x".join(sides)
        try:
            return _build(cells)
        except ShapeError as error:
            raise InputError(f"Its sizes do not fit: {error}. Correct them.") from error


def _build(cells: Mapping[str, str]) -> Graph:
    names = [re.sub(r"[\s_-]", "", name) for name in cells.get("op", "").split("+")]
    first, *followers = (_ALIASES.get(name, name) for name in names)
    if (residual := cells.get("residual", "")) not in _YES + _NO:
        raise InputError(f"residual is {residual!r}. Write 1 or 0.")
    shape = _size(cells, "batch", 1), _size(cells, "in_channels")
    builder = GraphBuilder()
    is_image = first != "dense" and ("height" in cells or "width" in cells or first not in (*_ELEMENTWISE, "softmax"))
    x = builder.input("x", (*shape, _size(cells, "height"), _size(cells, "width")) if is_image else shape)
    x = _follow(builder, x, first) if first in _ELEMENTWISE else builder.add(_head(first, cells, shape[1]), x)
    for name in followers + ["add"] * (residual in _YES):
        if name not in _ELEMENTWISE:
            raise InputError(f"{name!r} cannot be fused. After +, write batchnorm, add, mul or an activation.")
        x = _follow(builder, x, name)
    if max(x.elements, builder.inputs[0].elements) > MOST_ELEMENTS:
        raise InputError(f"A tensor has more than {MOST_ELEMENTS:,} elements, which is the limit. Correct the sizes.")
    return builder.build(x)


def _follow(builder: GraphBuilder, x: Tensor, name: str) -> Tensor:
    op = _ELEMENTWISE[name]
    others = [builder.input(f"x{len(builder.inputs)}", x.shape)] if isinstance(op, ops.Binary) else []
    return builder.add(op, x, *others)


def _head(name: str, cells: Mapping[str, str], channels: int) -> ops.Op:
    match name:
        case "conv":
            return ops.Conv(*_window(cells), _size(cells, "out_channels"), _size(cells, "groups", 1))
        case "depthwise":
            return ops.Conv(*_window(cells), _size(cells, "out_channels", channels), channels)
        case "maxpool" | "averagepool":
            _needed(cells, "stride")  # ONNX's default is 1, and PyTorch's the kernel.
            return ops.Pool(*_window(cells), name.removesuffix("pool").title())
        case "dense":
            return ops.Dense(_size(cells, "out_channels"))
        case "globalaveragepool":
            return ops.Reduce("Mean", (2, 3))
        case "softmax":
            return ops.Softmax(1)
    raise InputError(f"Unknown operator {cells.get('op', '')!r}. Choose from: {_CHOICES}.")


def _window(cells: Mapping[str, str]) -> tuple[ops.Shape, ops.Shape, ops.Shape, ops.Shape]:
    kernel = _pair("kernel", _needed(cells, "kernel"))
    stride, dilation = (_pair(name, cells.get(name, "1")) for name in ("stride", "dilation"))
    if (padding := cells.get("padding", "same")) != "same":
        return kernel, stride, _pair("padding", padding.replace("valid", "0")) * 2, dilation
    totals = []
    for side, size, step, gap in zip(("height", "width"), kernel, stride, dilation, strict=True):
        reach = gap * (size - 1)
        # An even window cannot be centred, so it gets only the padding that the last one needs.
        totals.append(max(reach - (_size(cells, side) - 1) % max(step, 1), 0) if reach % 2 else reach)
    return kernel, stride, (*(total // 2 for total in totals), *(total - total // 2 for total in totals)), dilation


def _pair(name: str, cell: str) -> ops.Shape:
    sizes = [whole_number(size.strip(), name) for size in re.split("[x×]", cell, maxsplit=1)]
    return sizes[0], sizes[-1]


def _size(cells: Mapping[str, str], name: str, default: int | None = None) -> int:
    if default is not None and name not in cells:
        return default
    if not (size := whole_number(_needed(cells, name), name)):
        raise InputError(f"{name} is 0, but must be positive. Correct it.")
    return size


def _needed(cells: Mapping[str, str], name: str) -> str:
    if name not in cells:
        raise InputError(f"The operator has no {name}. Give it in a column of that name.")
    return cells[name]
