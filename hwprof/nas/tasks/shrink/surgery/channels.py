"""The groups of channels that can be cut from a model, and the cutting.

A *unit* is a set of channels that stay or go together, such as one channel of every tensor that residual sums join. A
*group* is the units that lie in the same tensors. A search chooses how many units each group keeps.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import EditableModel, attribute, copy_of, is_weights
from hwprof.nas.tasks.shrink.surgery.trace import Trace
from hwprof.nas.tasks.shrink.surgery.tracking import FIXED, Count, Tracking

# The repair works on square matrices with a row for each of a layer's input channels.
_MOST_INPUT_CHANNELS = 8192
# Widths are multiples of this many channels, or of half as many in the narrowest layers.
_LEAST_STEP = 8
_MOST_WIDTHS = 16


@dataclass(frozen=True, eq=False)
class Group:
    """Units that lie in the same tensors.

    Attributes:
        units: Their numbers, in rising order.
        widths: The numbers of units that it may keep, from all of them down.
        readers: The layers that read them.
        makers: The layers that make them.
        nodes: The names of all nodes that read or make them.
    """

    units: np.ndarray
    widths: list[int]
    readers: list[Layer]
    makers: list[Layer]
    nodes: frozenset[str]


class Channels:
    """The channels of a model's tensors, as units and groups.

    Attributes:
        groups: Those that can be cut, in running order.
        unit_count: How many units there are, those that must stay included.
    """

    def __init__(self, model: EditableModel, layers: Sequence[Layer], traced: Trace, kept: Iterable[str]) -> None:
        """The `kept` tensors keep all of their channels."""
        self._tracking = tracking = Tracking(model, layers, traced, kept)
        ends = [np.concatenate([[FIXED], *(tie[side] for tie in tracking.ties)]) for side in (0, 1)]
        ties = coo_array((np.ones(len(ends[0])), tuple(ends)), shape=(tracking.numbered,) * 2)
        self.unit_count, self._unit_of = connected_components(ties, directed=False)
        self.groups = self._find_groups(model, layers)

    def units_of(self, tensor: str) -> np.ndarray | None:
        """Returns the unit of each channel of a tensor, or None if it has none of a layer's channels."""
        track = self._tracking.tracks.get(tensor)
        return self._unit_of[track.channels] if track else None

    def kept_part(self, tensor: str, values: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
        """Returns the kept channels of a tensor's `values`, which may have further axes in front."""
        track = self._tracking.tracks.get(tensor)
        if track is None or (mask := is_kept[self._unit_of[track.channels]]).all():
            return values
        return values.compress(mask, axis=track.axis - self._tracking.rank(tensor))

    def cut(self, model: EditableModel, is_kept: np.ndarray, weightless: bool = False) -> EditableModel:
        """Returns the model with only the units that `is_kept` marks. If `weightless`, only shapes are right."""
        is_channel_kept = is_kept[self._unit_of]
        constants = dict(model.constants)
        for name, (axis, channels) in self._tracking.stored:
            mask = is_channel_kept[channels]
            array = constants[name]
            if mask.all():
                continue
            if weightless and is_weights(array):
                constants[name] = array[(slice(None),) * axis + (slice(mask.sum()),)]
            else:
                constants[name] = array.compress(mask, axis)
        counts = defaultdict(list)
        for count in self._tracking.counts:
            counts[count.node].append(count)
        nodes = []
        for node in model.nodes:
            # A bound may be worked out from all of the input's channels, so any cut among those calls for new numbers.
            if node.name in counts and not is_channel_kept[self._tracking.tracks[node.input[0]].channels].all():
                nodes += _with_counts(node, counts[node.name], is_channel_kept, constants)
            else:
                nodes.append(node)
        return replace(model, nodes=nodes, constants=constants)

    def _find_groups(self, model: EditableModel, layers: Sequence[Layer]) -> list[Group]:
        units_by_tensor = {name: self._unit_of[track.channels] for name, track in self._tracking.tracks.items()}
        # Units get the same sum of random numbers exactly if they lie in the same tensors, and as often.
        rng = np.random.default_rng(0)
        signatures = np.zeros(self.unit_count, np.int64)
        for units in units_by_tensor.values():
            np.add.at(signatures, units, rng.integers(1, 1 << 40))
        signatures[self._unit_of[FIXED]] = 0
        tensors_by_signature = defaultdict(set)
        for name, units in units_by_tensor.items():
            for signature in np.unique(signatures[units]).tolist():
                tensors_by_signature[signature].add(name)
        tensors_by_signature.pop(0, None)

        groups = []
        for signature, tensors in tensors_by_signature.items():
            units = np.flatnonzero(signatures == signature)
            readers = [layer for layer in layers if layer.source in tensors]
            makers = [layer for layer in layers if layer.result in tensors]
            if not readers or max(len(units_by_tensor[layer.source]) for layer in readers) > _MOST_INPUT_CHANNELS:
                continue
            channels_per_unit = min(int((units_by_tensor[name] == units[0]).sum()) for name in tensors)
            nodes = {node.name for name in tensors for node in (model.producers[name], *model.readers[name])}
            groups.append(Group(units, _widths(len(units), channels_per_unit), readers, makers, frozenset(nodes)))
        return [group for group in groups if len(group.widths) > 1]


def _widths(units: int, channels_per_unit: int) -> list[int]:
    """Returns a group's possible widths. Narrower ones are multiples of a power of two, as vector units like them."""
    channels = units * channels_per_unit
    step = _LEAST_STEP if channels > 2 * _LEAST_STEP else _LEAST_STEP // 2
    while step * _MOST_WIDTHS < channels:
        step *= 2
    unit_step = max(step // channels_per_unit, 1)
    return [units, *reversed(range(unit_step, units, unit_step))]


def _with_counts(
    node: onnx.NodeProto, counts: Sequence[Count], is_channel_kept: np.ndarray, constants: dict[str, np.ndarray]
) -> list[onnx.NodeProto]:
    """Returns the node with its numbers of channels put right, after any nodes that this takes."""
    node = copy_of(node)
    helpers = []
    for operand in dict.fromkeys(count.operand for count in counts):
        of_operand = [count for count in counts if count.operand == operand]
        # The new operand is the old one times `is_old`, plus `numbers`.
        numbers = np.zeros(of_operand[0].length, np.int64)
        is_old = np.ones_like(numbers)
        for count in of_operand:
            numbers[count.position or 0] = is_channel_kept[count.channels].sum()
            is_old[count.position or 0] = 0
        if isinstance(operand, str):
            values = (np.array(attribute(node, operand, 0)) * is_old + numbers).tolist()
            _set_attribute(node, operand, values[0] if of_operand[0].position is None else values)
        else:
            helpers += _set_input(node, operand, is_old, numbers, constants)
    _set_attribute(node, "num_outputs", None)  # A Split may not have both that and its sizes.
    return [*helpers, node]


def _set_attribute(node: onnx.NodeProto, name: str, value: object) -> None:
    others = [one for one in node.attribute if one.name != name]
    node.ClearField("attribute")
    node.attribute.extend(others if value is None else [*others, helper.make_attribute(name, value)])


def _set_input(
    node: onnx.NodeProto, index: int, is_old: np.ndarray, numbers: np.ndarray, constants: dict[str, np.ndarray]
) -> list[onnx.NodeProto]:
    """Changes some numbers of an input. If the others are computed, it returns the nodes that merge them."""
    node.input.extend([""] * (index + 1 - len(node.input)))
    old = node.input[index]
    name = node.input[index] = f"{node.name}/shrunk_{index}"
    if old in constants:
        constants[name] = (constants[old] * is_old + numbers).astype(constants[old].dtype)
        return []
    if not is_old.any():
        constants[name] = numbers
        return []
    constants[f"{name}/is_old"] = is_old
    constants[f"{name}/numbers"] = numbers
    return [
        helper.make_node("Mul", [old, f"{name}/is_old"], [f"{name}/old"], f"{name}/Mul"),
        helper.make_node("Add", [f"{name}/old", f"{name}/numbers"], [name], f"{name}/Add"),
    ]
