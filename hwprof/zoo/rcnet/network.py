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
    """An inverted residual block: by what factor it expands its channels, and the groups of its two 1×1 layers."""

    expansion: int
    expansion_groups: int
    projection_groups: int


class Form(NamedTuple):
    """The network for one data set.

    Attributes:
        side: The default height and width of its images.
        classes: The default number of classes.
        stride: That of the first convolution and of the first stage.
    """

    side: int
    classes: int
    stride: int


class Block(NamedTuple):
    """A block in its place in a network. `inputs` and `outputs` count channels."""

    type: BlockType
    inputs: int
    outputs: int
    stride: int


# Stands in place of a type at a position without a block.
EMPTY = 0
TYPES = {
    1: BlockType(expansion=3, expansion_groups=1, projection_groups=1),
    2: BlockType(expansion=3, expansion_groups=1, projection_groups=2),
    3: BlockType(expansion=6, expansion_groups=2, projection_groups=2),
    4: BlockType(expansion=6, expansion_groups=1, projection_groups=2),
    5: BlockType(expansion=6, expansion_groups=1, projection_groups=1),
    6: BlockType(expansion=12, expansion_groups=2, projection_groups=4),
}
FORMS = {
    "cifar": Form(side=32, classes=100, stride=1),
    "imagenet": Form(side=224, classes=1000, stride=2),
}
STAGE_CHANNELS = (24, 32, 64, 96, 160, 320)
STAGE_LENGTH = 6
# The blocks at these positions halve the image, so every network has them.
STRIDED_POSITIONS = (0, 6, 12, 24)
_STEM_CHANNELS = 32
_FIRST_BLOCK_CHANNELS = 16
_FIRST_BLOCK_TYPE = BlockType(expansion=1, expansion_groups=1, projection_groups=1)
_HEAD_CHANNELS = 1280
_LEAST_WIDTH = 0.1
_MOST_WIDTH = 4.0

_FORM_PATTERN = f"(?P<form>{'|'.join(FORMS)})"
_WIDTH_PATTERN = r"x(?P<width>\d\.\d{1,3}|\d)"
_STAGES_PATTERN = r"(?P<stages>(?: [0-6]{1,6}){6})"
_ARCHITECTURE = re.compile(rf"{_FORM_PATTERN}{_STAGES_PATTERN}(?: {_WIDTH_PATTERN})?(?P<original> original)?")
_NAME_AND_WIDTH = re.compile(rf"(?P<name>.+?)(?:-{_WIDTH_PATTERN})?")
# A form and digits, in text that is no path and no ONNX file's name.
_MEANT_AS_ARCHITECTURE = re.compile(rf"{_FORM_PATTERN} [\d ]+[^/\\]*(?<!\.onnx)")


@dataclass(frozen=True)
class Architecture:
    """One RCNet, written like "cifar 531 52 5 0 54 0 x0.5".

    Attributes:
        form: A key of `FORMS`.
        types: For each position, a key of `TYPES`, or `EMPTY`.
        width: The factor for the channels.
        original: Whether it is built as MobileNetV2's own paper has it: with ReLU6, no shortcut convolutions, and no
            first expansion.
    """

    form: str
    types: tuple[int, ...]
    width: float = 1.0
    original: bool = False

    def __str__(self) -> str:
        digits = "".join(map(str, self.types))
        stages = [digits[start : start + STAGE_LENGTH] for start in range(0, len(digits), STAGE_LENGTH)]
        words = [self.form, *stages]
        if self.width != 1:
            words.append(f"x{self.width:g}")
        if self.original:
            words.append("original")
        return " ".join(words)

    @staticmethod
    def parse(text: str) -> "Architecture":
        """Returns the architecture whose `str` is `text`. A stage may leave out its last zeros."""
        if match := _ARCHITECTURE.fullmatch(" ".join(text.lower().split())):
            stages = [stage.ljust(STAGE_LENGTH, "0") for stage in match["stages"].split()]
            types = tuple(int(digit) for digit in "".join(stages))
            if all(types[position] != EMPTY for position in STRIDED_POSITIONS):
                architecture = Architecture(match["form"], types, original=bool(match["original"]))
                return architecture.scaled(float(match["width"] or 1))
        raise InputError(
            f"{text!r} is no RCNet. Write its form and the block types of six stages, like 'cifar 531 52 5 0 54 0'. "
            "Stages 1, 2, 3 and 5 must begin with a block."
        )

    def scaled(self, width: float) -> "Architecture":
        """Returns the architecture at another width."""
        if not _LEAST_WIDTH <= width <= _MOST_WIDTH:
            raise InputError(f"A network's width must be from x{_LEAST_WIDTH:g} to x{_MOST_WIDTH:g}.")
        return replace(self, width=width)

    def with_type(self, position: int, block_type: int) -> "Architecture":
        """Returns the architecture with this type of block, or `EMPTY`, at a position."""
        return replace(self, types=(*self.types[:position], block_type, *self.types[position + 1 :]))

    def channels(self, nominal: int) -> int:
        """Returns channels at this width, rounded as in MobileNetV2: to eights, and never down by over a tenth."""
        rounded = max(int(nominal * self.width + 4) // 8 * 8, 8)
        return rounded + 8 if rounded < 0.9 * nominal * self.width else rounded

    def blocks(self) -> dict[str, Block]:
        """Returns the blocks in running order, by the name that their nodes begin with."""
        channels = self.channels(_FIRST_BLOCK_CHANNELS)
        blocks = {"first": Block(_FIRST_BLOCK_TYPE, inputs=self.channels(_STEM_CHANNELS), outputs=channels, stride=1)}
        for position, block_type in enumerate(self.types):
            if block_type == EMPTY:
                continue
            outputs = self.channels(STAGE_CHANNELS[position // STAGE_LENGTH])
            stride = self._stride(position)
            blocks[f"block{position}"] = Block(TYPES[block_type], inputs=channels, outputs=outputs, stride=stride)
            channels = outputs
        return blocks

    def _stride(self, position: int) -> int:
        if position == 0:
            return FORMS[self.form].stride
        return 2 if position in STRIDED_POSITIONS else 1


NAMED = {
    # Tables 3, 4 and 5 of the supplement to RCAS, and the network that its search starts from.
    "rcnet-cifar": Architecture.parse("cifar 5311 52335 5336 1646 54641 0"),
    "rcnet-imagenet": Architecture.parse("imagenet 514 51 524 1646 53363 6"),
    "rcnet-adapted": Architecture.parse("imagenet 531115 52335 5336 1646 54641 6"),
    "rcnet-start": Architecture.parse("cifar 5 5 5 0 5 0"),
    "mobilenet-v2": Architecture.parse("imagenet 55 555 5555 555 555 5 original"),
    "mobilenet-v2-cifar": Architecture.parse("cifar 55 555 5555 555 555 5"),
}


def find_architecture(text: str) -> Architecture | None:
    """Returns the architecture that `text` names or writes out, or None if it is meant as neither.

    A name may end in a width like `-x0.5`. Text that is meant as an architecture but is wrong raises `InputError`.
    """
    text = text.strip().lower()
    match = _NAME_AND_WIDTH.fullmatch(text)
    if match and match["name"] in NAMED:
        return NAMED[match["name"]].scaled(float(match["width"] or 1))
    return Architecture.parse(text) if _MEANT_AS_ARCHITECTURE.fullmatch(text) else None


def rcnet_graph(architecture: Architecture, frame: tuple[int, int] | None = None, classes: int | None = None) -> Graph:
    """Returns the network from `image` to `logits`. The sizes that are not given are the form's."""
    form = FORMS[architecture.form]
    height, width = frame or (form.side, form.side)
    stem_channels = architecture.channels(_STEM_CHANNELS)
    head_channels = max(architecture.channels(_HEAD_CHANNELS), _HEAD_CHANNELS)

    net = _Builder(architecture.original)
    x = net.input("image", (1, 3, height, width))
    x = net.unit("stem", x, conv2d(stem_channels, kernel=3, stride=form.stride, bias=False))
    for name, block in architecture.blocks().items():
        x = net.block(name, x, block)
    x = net.unit("head", x, conv2d(head_channels, kernel=1, bias=False))
    x = net.add(ops.Reduce("Mean", axes=(2, 3)), x, name="pool")
    x = net.add(ops.Reshape(x.shape[:2]), x, name="flatten")
    return net.build(net.add(ops.Dense(classes or form.classes), x, name="logits"))


class _Builder(GraphBuilder):
    """Builds RCNet's layers, or with `original` those of MobileNetV2's own paper."""

    def __init__(self, original: bool) -> None:
        super().__init__()
        self._original = original
        self._activation = ops.Activation("Clip", (0.0, 6.0)) if original else ops.Activation("Relu")

    def unit(self, name: str, x: Tensor, conv: ops.Conv, linear: bool = False) -> Tensor:
        """Adds a convolution, a batch norm and, unless `linear`, the activation."""
        x = self.add(conv, x, name=f"{name}.conv")
        x = self.add(ops.BatchNorm(), x, name=f"{name}.norm")
        return x if linear else self.add(self._activation, x, name=f"{name}.relu")

    def block(self, name: str, x: Tensor, block: Block) -> Tensor:
        """Adds an inverted residual block."""
        expansion, expansion_groups, projection_groups = block.type
        hidden = expansion * block.inputs
        y = x
        if expansion > 1 or not self._original:
            y = self.unit(f"{name}.expand", y, conv2d(hidden, kernel=1, groups=expansion_groups, bias=False))
        depthwise = conv2d(hidden, kernel=3, stride=block.stride, groups=hidden, bias=False)
        y = self.unit(f"{name}.depthwise", y, depthwise)
        if projection_groups > 1:
            y = self.add(ops.ChannelShuffle(projection_groups), y, name=f"{name}.shuffle")
        projection = conv2d(block.outputs, kernel=1, groups=projection_groups, bias=False)
        y = self.unit(f"{name}.project", y, projection, linear=True)

        if block.stride > 1 or (self._original and x.shape != y.shape):
            return y
        if x.shape != y.shape:
            x = self.unit(f"{name}.shortcut", x, conv2d(block.outputs, kernel=1, bias=False), linear=True)
        return self.add(ops.Binary("Add"), y, x, name=f"{name}.add")
