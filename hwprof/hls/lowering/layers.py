"""A network as the engine runs it: layers that each slide a window over maps, then round and activate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from hwprof.errors import HwprofError
from hwprof.graph.graph import Node
from hwprof.hls.lowering.maps import Map, View

Pair = tuple[int, int]
CLAMPS = ("Relu", "Clip")


class UnfitError(HwprofError):
    """The engine cannot run a model, or the board cannot hold it."""

    exit_status = 3

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(" ".join(problems))
        self.problems = list(problems)


class Template(Enum):
    CONVOLUTION = auto()  # Also dense layers.
    ROUTING = auto()  # Concat, crop, pad and shuffle: a product with a matrix of zeros and ones.
    CORRELATION = auto()
    DEPTHWISE = auto()
    SUM = auto()  # Of windows and of sources, each channel scaled: add, batch norm, most average pools.
    AVERAGE = auto()  # With a divisor that changes at the border.
    MAXIMUM = auto()
    PRODUCT = auto()
    GATE = auto()  # A product with one value for each image and channel.
    ARGMAX = auto()


class Source(NamedTuple):
    """The first window starts at `top` and `left`. `channels` has a channel, or -1, for each of a routing's own."""

    map: Map
    top: int = 0
    left: int = 0
    channels: tuple[int, ...] = ()
    factor: float = 1.0


@dataclass(eq=False)
class Layer:
    """`operand` is a second map that takes the place of weights. `fill` is the value outside a source.

    `counted` is the area whose pixels an average's divisor counts. `affine` nodes fold into the weights and bias.
    """

    template: Template
    head: Node
    sources: list[Source]
    result: View
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    groups: int = 1
    fill: float = 0.0
    operand: Map | None = None
    counted: Source | None = None
    dense_axes: tuple[int, ...] = ()
    padding: Node | None = None
    affine: list[Node] = field(default_factory=list)
    activation: Node | None = None

    @property
    def nodes(self) -> list[Node]:
        nodes = (self.padding, self.head, *self.affine, self.activation)
        return list({node.name: node for node in nodes if node}.values())

    @property
    def file_names(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in node.file_names))

    @property
    def tensor(self) -> str:
        """The name of the graph's tensor that `result` shows."""
        return self.nodes[-1].name

    @property
    def reads(self) -> list[Map]:
        return [source.map for source in self.sources] + ([self.operand] if self.operand else [])

    @property
    def has_bias(self) -> bool:
        return self.template in (Template.CONVOLUTION, Template.DEPTHWISE, Template.SUM)

    @property
    def has_curve(self) -> bool:
        """Whether the activation is read from a table."""
        return self.activation is not None and self.activation.op.label not in CLAMPS


@dataclass(frozen=True)
class Network:
    """`inputs` and `outputs` go by the graph's names. `free` nodes only change a view."""

    inputs: dict[str, View]
    layers: list[Layer]
    outputs: dict[str, View]
    free: list[Node]
