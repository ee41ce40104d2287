"""The operators. Each defines its shapes, weights and MACs once."""

from hwprof.graph.ops.arithmetic import (
    LRN,
    Activation,
    ArgMax,
    BatchNorm,
    Binary,
    Correlation,
    Dense,
    LayerNorm,
    MatMul,
    Reduce,
    Softmax,
)
from hwprof.graph.ops.base import Op, Shape
from hwprof.graph.ops.layout import (
    ChannelShuffle,
    Concat,
    Constant,
    Gather,
    Opaque,
    Pad,
    Reshape,
    Resize,
    Slice,
    Transpose,
)
from hwprof.graph.ops.windowed import Conv, ConvTranspose, Pool, Windowed

__all__ = [
    "LRN",
    "Activation",
    "ArgMax",
    "BatchNorm",
    "Binary",
    "ChannelShuffle",
    "Concat",
    "Constant",
    "Conv",
    "ConvTranspose",
    "Correlation",
    "Dense",
    "Gather",
    "LayerNorm",
    "MatMul",
    "Op",
    "Opaque",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Shape",
    "Slice",
    "Softmax",
    "Transpose",
    "Windowed",
]
