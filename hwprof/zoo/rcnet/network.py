"""RCNet: MobileNetV2's stages, with one of six block types or nothing at each of 36 positions.

It follows the authors' code where that differs from their paper, since the code gives the published costs.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph, Tensor


class BlockType(NamedTuple):
    expansion: int
    expansion_groups: int
    projection_groups: int


class Form(NamedTuple):
    """`stride` is that of the first convolution and of the first stage."""

    side: int
    classes: int
    stride: int


class Block(NamedTuple):
    type: BlockType
    inputs: int
    outputs: int
    stride: int


TYPES = {
    1: BlockType(3, 1, 1), 2: BlockType(3, 1, 2), 3: BlockType(6, 2, 2),
    4: BlockType(6, 1, 2), 5: BlockType(6, 1, 1), 6: BlockType(12, 2, 4),
}  # fmt: skip
FORMS = {"cifar": Form(32, 100, 1), "imagenet": Form(224, 1000, 2)}
STAGE_CHANNELS = (24, 32, 64, 96, 160, 320)
STAGE_LENGTH = 6
STRIDED_POSITIONS = (0, 6, 12, 24)
_STEM_CHANNELS, _FIRST_BLOCK_CHANNELS, _HEAD_CHANNELS = 32, 16, 1280
_WIDTH = r"x(\d\.\d{1,3}|\d)"
_WIDTHS = 0.1, 4.0


@dataclass(frozen=True)
class Architecture:
    """`types` has a type for each position, or 0. `width` scales the channels.

    `original` is MobileNetV2 as its own paper has it: ReLU6, no shortcut convolutions, and no first expansion.
    """

    form: str
    types: tuple[int, ...]
    width: float = 1.0
    original: bool = False

    def __str__(self) -> str:
        digits = "".join(map(str, self.types))
        stages = [digits[at : at + STAGE_LENGTH] for at in range(0, len(digits), STAGE_LENGTH)]
        return " ".join([self.form, *stages, *[f"x{self.width:g}"] * (self.width != 1), *["original"] * self.original])

    @staticmethod
    def parse(text: str) -> "Architecture":
        """A stage may leave out its last zeros."""
        pattern = rf"({'|'.join(FORMS)})((?: [0-6]{{1,6}}){{6}})(?: {_WIDTH})?( original)?"
        if match := re.fullmatch(pattern, " ".join(text.lower().split())):
            types = tuple(int(digit) for stage in match[2].split() for digit in stage.ljust(STAGE_LENGTH, "0"))
            if all(types[position] for position in STRIDED_POSITIONS):
                return Architecture(match[1], types, original=bool(match[4])).scaled(float(match[3] or 1))
        raise InputError(
            f"{text!r} is no RCNet. Write its form and the block types of six stages, like 'cifar 531 52 5 0 54 0'. "
            "Stages 1, 2, 3 and 5 must begin with a block."
        )

    def scaled(self, width: float) -> "Architecture":
        if not _WIDTHS[0] <= width <= _WIDTHS[1]:
            raise InputError(f"A network's width must be from x{_WIDTHS[0]:g} to x{_WIDTHS[1]:g}.")
        return replace(self, width=width)

    def with_type(self, position: int, block_type: int) -> "Architecture":
        return replace(self, types=(*self.types[:position], block_type, *self.types[position + 1 :]))

    def channels(self, nominal: int) -> int:
        """MobileNetV2's rounding: to a multiple of eight, and never down by over a tenth."""
        rounded = max(int(nominal * self.width + 4) // 8 * 8, 8)
        return rounded + 8 * (rounded < 0.9 * nominal * self.width)

    def blocks(self) -> dict[str, Block]:
        """In running order, by the name that their nodes begin with."""
        channels = self.channels(_FIRST_BLOCK_CHANNELS)
        blocks = {"first": Block(BlockType(1, 1, 1), self.channels(_STEM_CHANNELS), channels, 1)}
        for position, block_type in enumerate(self.types):
            if block_type:
                stride = FORMS[self.form].stride if position == 0 else 1 + (position in STRIDED_POSITIONS)
                outputs = self.channels(STAGE_CHANNELS[position // STAGE_LENGTH])
                blocks[f"block{position}"], channels = Block(TYPES[block_type], channels, outputs, stride), outputs
        return blocks


NAMED = {
    name: Architecture.parse(text)
    for name, text in {
        # Tables 3, 4 and 5 of the supplement to RCAS, and the network that its search starts from.
        "rcnet-cifar": "cifar 5311 52335 5336 1646 54641 0",
        "rcnet-imagenet": "imagenet 514 51 524 1646 53363 6",
        "rcnet-adapted": "imagenet 531115 52335 5336 1646 54641 6",
        "rcnet-start": "cifar 5 5 5 0 5 0",
        "mobilenet-v2": "imagenet 55 555 5555 555 555 5 original",
        "mobilenet-v2-cifar": "cifar 55 555 5555 555 555 5",
    }.items()
}


def find_architecture(text: str) -> Architecture | None:
    """By a name, which may end in a width like `-x0.5`, or written out. None if `text` is meant as neither."""
    text = text.strip().lower()
    if (match := re.fullmatch(rf"(.+?)(?:-{_WIDTH})?", text)) and match[1] in NAMED:
        return NAMED[match[1]].scaled(float(match[2] or 1))
    return Architecture.parse(text) if re.fullmatch(rf"({'|'.join(FORMS)}) [\d ]+[^/\\]*(?<!\.onnx)", text) else None


def rcnet_graph(architecture: Architecture, frame: tuple[int, int] | None = None, classes: int | None = None) -> Graph:
    """From `image` to `logits`. The sizes that are not given are the form's."""
    net, form = _Builder(architecture.original), FORMS[architecture.form]
    x = net.input("image", (1, 3, *(frame or (form.side, form.side))))
    x = net.unit("stem", x, conv2d(architecture.channels(_STEM_CHANNELS), 3, form.stride, bias=False))
    for name, block in architecture.blocks().items():
        x = net.block(name, x, block)
    x = net.unit("head", x, conv2d(max(architecture.channels(_HEAD_CHANNELS), _HEAD_CHANNELS), 1, bias=False))
    x = net.add(ops.Reduce("Mean", (2, 3)), x, name="pool")
    x = net.add(ops.Reshape(x.shape[:2]), x, name="flatten")
    return net.build(net.add(ops.Dense(classes or form.classes), x, name="logits"))


class _Builder(GraphBuilder):
    def __init__(self, original: bool) -> None:
        super().__init__()
        self._original = original

    def unit(self, name: str, x: Tensor, conv: ops.Conv, linear: bool = False) -> Tensor:
        x = self.add(ops.BatchNorm(), self.add(conv, x, name=f"{name}.conv"), name=f"{name}.norm")
        activation = ops.Activation("Clip", (0.0, 6.0)) if self._original else ops.Activation("Relu")
        return x if linear else self.add(activation, x, name=f"{name}.relu")

    def block(self, name: str, x: Tensor, block: Block) -> Tensor:
        (expansion, expansion_groups, groups), y = block.type, x
        hidden = expansion * block.inputs
        if expansion > 1 or not self._original:
            y = self.unit(f"{name}.expand", y, conv2d(hidden, 1, groups=expansion_groups, bias=False))
        y = self.unit(f"{name}.depthwise", y, conv2d(hidden, 3, block.stride, groups=hidden, bias=False))
        if groups > 1:
            y = self.add(ops.ChannelShuffle(groups), y, name=f"{name}.shuffle")
        y = self.unit(f"{name}.project", y, conv2d(block.outputs, 1, groups=groups, bias=False), linear=True)
        if block.stride > 1 or (self._original and x.shape != y.shape):
            return y
        if x.shape != y.shape:
            x = self.unit(f"{name}.shortcut", x, conv2d(block.outputs, 1, bias=False), linear=True)
        return self.add(ops.Binary("Add"), y, x, name=f"{name}.add")
