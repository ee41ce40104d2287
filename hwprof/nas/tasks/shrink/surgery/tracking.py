"""Follows each layer's output channels through a model, and notes which are tied together and what depends on them.

Every channel that a layer makes gets a number. A tensor's `Track` says which numbers lie along which of its axes. An
operator without a rule here ties the channels that reach it to `FIXED`, so they all stay.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import onnx

from hwprof.graph.onnx_io.folding import RESHAPES
from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import EditableModel, attribute, operator
from hwprof.nas.tasks.shrink.surgery.trace import Trace

# The number of every channel that cannot be cut.
FIXED = 0

_ELEMENTWISE = (
    "Abs", "Add", "Cast", "Celu", "Clip", "Cos", "Div", "Dropout", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid",
    "HardSwish", "Identity", "LeakyRelu", "Log", "Max", "Mean", "Min", "Mish", "Mul", "Neg", "Pow", "PRelu",
    "Reciprocal", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tanh",
)  # fmt: skip
# These work on each channel of axis 1 alone. Any further operands have one number for each channel.
_PER_CHANNEL = (
    "AveragePool", "BatchNormalization", "GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization", "MaxPool",
)  # fmt: skip
_REDUCTIONS = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_RESIZE_SIZES_INPUT = 3
# From this opset on, Split takes its sizes as an input.
_SPLIT_INPUT_OPSET = 13
_SLICE_OPERANDS = {1: "starts", 2: "ends", 3: "axes", 4: "steps"}


class Track(NamedTuple):
    """The axis of a tensor that counts channels, and the number of each channel along it."""

    axis: int
    channels: np.ndarray


class Count(NamedTuple):
    """A number in a node's operand that counts channels, such as one size in the shape of a Reshape.

    Attributes:
        node: The node's name.
        operand: The index of an input, or the name of an attribute.
        position: Where in the operand the number is, or None for an attribute that is only that number.
        length: How many numbers the operand has.
        channels: The channels that it counts.
    """

    node: str
    operand: int | str
    position: int | None
    length: int
    channels: np.ndarray


class Tracking:
    """One pass through a model.

    Attributes:
        tracks: The channels of the computed tensors that have any of a layer's.
        stored: For each stored tensor, the axes that must be cut with some channels.
        counts: The numbers that must follow the cuts.
        ties: Pairs of lists of channels. Those at the same place stay or go together.
        numbered: How many numbers have been given out.
    """

    def __init__(self, model: EditableModel, layers: Sequence[Layer], traced: Trace, kept: Iterable[str]) -> None:
        """The `kept` tensors keep all of their channels."""
        self.tracks: dict[str, Track] = {}
        self.stored: list[tuple[str, Track]] = []
        self.counts: list[Count] = []
        self.ties: list[tuple[np.ndarray, np.ndarray]] = []
        self.numbered = FIXED + 1
        self._model = model
        self._shapes = traced.shapes
        self._fixed = traced.fixed
        layers_by_name = {layer.name: layer for layer in layers}
        for node in model.needed_for(model.outputs):
            operands = model.operands[node.name]
            if node.name in layers_by_name:
                self._layer(layers_by_name[node.name])
            elif operator(node) != "Shape" and not self.tracks.keys().isdisjoint(operands):
                rule = _RULES.get(operator(node))
                has_one_result = operator(node) == "Split" or not any(node.output[1:])
                if not (rule and has_one_result and rule(self, node)):
                    self._fix(operands)
        self._fix(kept)

    def rank(self, tensor: str) -> int:
        """Returns a tensor's number of axes."""
        return len(self._shapes[tensor])

    def _new_channels(self, count: int) -> np.ndarray:
        self.numbered += count
        return np.arange(self.numbered - count, self.numbered)

    def _fix(self, tensors: Iterable[str]) -> None:
        for name in tensors:
            if track := self.tracks.get(name):
                self.ties.append((track.channels, np.full_like(track.channels, FIXED)))

    def _channels(self, tensor: str, axis: int) -> np.ndarray:
        """Returns the channels along an axis of a tensor. They are `FIXED` unless it is tracked along that one."""
        track = self.tracks.get(tensor)
        if track and track.axis == axis:
            return track.channels
        if tensor in self._model.constants:
            channels = self._new_channels(self._shapes[tensor][axis])
            self.stored.append((tensor, Track(axis, channels)))
            return channels
        self._fix([tensor])
        return np.full(self._shapes[tensor][axis], FIXED)

    def _first_track(self, node: onnx.NodeProto) -> Track | None:
        """Returns the track of the first operand, if no other operand has one."""
        return self.tracks.get(node.input[0]) if self.tracks.keys().isdisjoint(node.input[1:]) else None

    def _numbers(self, node: onnx.NodeProto, name: str, index: int) -> list[int] | None:
        """Returns a list that old opsets have as an attribute. It is empty if absent, and None if it is computed."""
        if not any(node.input[index : index + 1]):
            return list(attribute(node, name, ()))
        values = self._fixed.get(node.input[index])
        return None if values is None else values.ravel().tolist()

    def _layer(self, layer: Layer) -> None:
        node = layer.node
        made = self._new_channels(self._shapes[layer.weight][layer.output_axis])
        self.tracks[node.output[0]] = Track(layer.channel_axis, made)
        self.stored.append((layer.weight, Track(layer.input_axis, self._channels(layer.source, layer.channel_axis))))
        self.stored.append((layer.weight, Track(layer.output_axis, made)))
        if layer.bias in node.input:
            self.stored.append((node.input[2], Track(self.rank(node.input[2]) - 1, made)))

    def _grouped_convolution(self, node: onnx.NodeProto) -> bool:
        """Each group stays or goes as a whole. In a depthwise convolution, that is one channel."""
        track = self._first_track(node)
        groups = attribute(node, "group", 1)
        stored = list(filter(None, node.input[1:]))
        if not track or track.axis != 1 or groups == 1 or not all(name in self._model.constants for name in stored):
            return False
        depth = len(track.channels) // groups
        leaders = track.channels[::depth]
        self.ties.append((track.channels, leaders.repeat(depth)))
        result = self.tracks[node.output[0]] = Track(1, leaders.repeat(self._shapes[node.output[0]][1] // groups))
        self.stored += [(name, Track(0, result.channels)) for name in stored]
        self.counts.append(Count(node.name, "group", None, 1, leaders))
        return True

    def _elementwise(self, node: onnx.NodeProto) -> bool:
        operands = list(filter(None, node.input))
        # Broadcasting lines the axes up from the last.
        from_end = {track.axis - self.rank(name) for name in operands if (track := self._wide_track(name))}
        if len(from_end) != 1:
            return False
        (offset,) = from_end
        along = []
        for name in operands:
            shape = self._shapes[name]
            if len(shape) + offset >= 0 and shape[offset] > 1:
                along.append(self._channels(name, len(shape) + offset))
            else:
                self._fix([name])
        self.ties += [(along[0], other) for other in along[1:]]
        self.tracks[node.output[0]] = Track(self.rank(node.output[0]) + offset, along[0])
        return True

    def _wide_track(self, tensor: str) -> Track | None:
        """Returns a tensor's track, unless it has one channel, as a gate for all channels does."""
        track = self.tracks.get(tensor)
        return track if track and len(track.channels) > 1 else None

    def _per_channel(self, node: onnx.NodeProto) -> bool:
        track = self._first_track(node)
        if not track or track.axis != 1:
            return False
        self.ties += [(track.channels, self._channels(name, 0)) for name in node.input[1:]]
        self.tracks[node.output[0]] = track
        return True

    def _concat(self, node: onnx.NodeProto) -> bool:
        axis = next(self.tracks[name].axis for name in node.input if name in self.tracks)
        along = [self._channels(name, axis) for name in node.input]
        if attribute(node, "axis") % self.rank(node.output[0]) == axis:
            self.tracks[node.output[0]] = Track(axis, np.concatenate(along))
        else:
            self.ties += [(along[0], other) for other in along[1:]]
            self.tracks[node.output[0]] = Track(axis, along[0])
        return True

    def _split(self, node: onnx.NodeProto) -> bool:
        track = self._first_track(node)
        if not track or not all(node.output):
            return False
        if attribute(node, "axis", 0) % self.rank(node.input[0]) != track.axis:
            self.tracks |= dict.fromkeys(node.output, track)
            return True
        ends = np.cumsum([self._shapes[name][track.axis] for name in node.output])
        operand = 1 if self._model.opset >= _SPLIT_INPUT_OPSET else "split"
        for position, channels in enumerate(np.split(track.channels, ends[:-1])):
            self.tracks[node.output[position]] = Track(track.axis, channels)
            self.counts.append(Count(node.name, operand, position, len(node.output), channels))
        return True

    def _slice(self, node: onnx.NodeProto) -> bool:
        track = self._first_track(node)
        starts, ends, axes, steps = (self._numbers(node, name, index) for index, name in _SLICE_OPERANDS.items())
        if not track or starts is None or ends is None or axes is None or steps is None:
            return False
        axes = [axis % self.rank(node.input[0]) for axis in axes or range(len(starts))]
        if track.axis in axes:
            position = axes.index(track.axis)
            if steps and steps[position] != 1:
                return False
            start, stop, _ = slice(starts[position], ends[position]).indices(len(track.channels))
            for index, bound in ((1, start), (2, stop)):
                operand = index if len(node.input) > 1 else _SLICE_OPERANDS[index]
                self.counts.append(Count(node.name, operand, position, len(starts), track.channels[:bound]))
            track = Track(track.axis, track.channels[start:stop])
        self.tracks[node.output[0]] = track
        return True

    def _pad(self, node: onnx.NodeProto) -> bool:
        track = self._first_track(node)
        pads = self._numbers(node, "pads", 1)
        if not track or not pads or any(node.input[3:]) or any(pads[track.axis :: len(pads) // 2]):
            return False
        self.tracks[node.output[0]] = track
        return True

    def _resize(self, node: onnx.NodeProto) -> bool:
        track = self._first_track(node)
        shape = self._shapes[node.output[0]]
        if not track or shape[track.axis] != len(track.channels) or attribute(node, "axes"):
            return False
        if any(node.input[_RESIZE_SIZES_INPUT:]):
            self.counts.append(Count(node.name, _RESIZE_SIZES_INPUT, track.axis, len(shape), track.channels))
        self.tracks[node.output[0]] = track
        return True

    def _reduction(self, node: onnx.NodeProto) -> bool:
        track = self._first_track(node)
        axes = [axis % self.rank(node.input[0]) for axis in self._numbers(node, "axes", 1) or ()]
        if not track or not axes or track.axis in axes:
            return False
        removed = 0 if attribute(node, "keepdims", 1) else sum(axis < track.axis for axis in axes)
        self.tracks[node.output[0]] = Track(track.axis - removed, track.channels)
        return True

    def _transpose(self, node: onnx.NodeProto) -> bool:
        track = self.tracks[node.input[0]]
        order = list(attribute(node, "perm") or reversed(range(self.rank(node.input[0]))))
        self.tracks[node.output[0]] = Track(order.index(track.axis), track.channels)
        return True

    def _reshape(self, node: onnx.NodeProto) -> bool:
        """The channels must keep an axis of their own, or be flattened together with all axes after them."""
        track = self._first_track(node) and self._wide_track(node.input[0])
        if not track:
            return False
        width = len(track.channels)
        shape = self._shapes[node.output[0]]
        outer = prod(self._shapes[node.input[0]][: track.axis])
        for axis, size in enumerate(shape):
            is_flattened = axis == len(shape) - 1 and size % width == 0
            if prod(shape[:axis]) == outer and (size == width or is_flattened):
                channels = track.channels.repeat(size // width)
                self.tracks[node.output[0]] = Track(axis, channels)
                if operator(node) == "Reshape":
                    self.counts.append(Count(node.name, 1, axis, len(shape), channels))
                return True
        return False


# Each rule tracks a node's results, or returns False if it cannot.
_RULES: dict[str, Callable[[Tracking, onnx.NodeProto], bool]] = {
    **dict.fromkeys(_ELEMENTWISE, Tracking._elementwise),
    **dict.fromkeys(_PER_CHANNEL, Tracking._per_channel),
    **dict.fromkeys(_REDUCTIONS, Tracking._reduction),
    **dict.fromkeys(RESHAPES, Tracking._reshape),
    "Concat": Tracking._concat,
    "Conv": Tracking._grouped_convolution,
    "Pad": Tracking._pad,
    "Resize": Tracking._resize,
    "Slice": Tracking._slice,
    "Split": Tracking._split,
    "Transpose": Tracking._transpose,
    "Upsample": Tracking._resize,
}
