"""Handlers for If, Loop and Scan. A branch must be known before the model runs, and a loop is unrolled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from hwprof.errors import InputError
from hwprof.graph.onnx_io.soundness import MOST_NODES
from hwprof.graph.onnx_io.source_node import SourceNode, numbers_of
from hwprof.graph.onnx_io.translate.sequences import stacked, unstacked
from hwprof.graph.onnx_io.values import Parts, Stored, Value

_FIRST_OPSET_OF_PLAIN_SCAN = 9


def _is_true(condition: Value | Parts) -> bool:
    if isinstance(condition, Parts):
        raise ValueError("its condition is a sequence")
    (value,) = numbers_of(condition, "condition")
    return bool(value)


def _if(node: SourceNode) -> Sequence[Value | Parts]:
    return node.reader.read_graph(node.attribute("then_branch" if _is_true(node[0]) else "else_branch"))


def _carried(node: SourceNode, indices: range) -> list[Value | Parts]:
    return [node.sequences.get(index) or _changing(node[index]) for index in indices]


def _changing(value: Value) -> Value:
    """Marks a stored value that changes from turn to turn, so that no runtime can fold the layers which read it."""
    return replace(value, from_setting=True) if isinstance(value, Stored) else value


def _gathered(node: SourceNode, turns: Sequence[Sequence[Value | Parts]], axes: Sequence[int]) -> list[Value]:
    """Returns the results to which every turn adds an entry. `axes` has the axis of the turns in each."""
    if axes and not turns:
        raise InputError("a loop of no turns is not supported; export the model without it")
    results = []
    for index, axis in enumerate(axes):
        entries = [turn[index] for turn in turns]
        results.append(stacked(node, [entry for entry in entries if not isinstance(entry, Parts)], axis))
    return results


def _loop(node: SourceNode) -> Sequence[Value | Parts]:
    """The reader's limit on nodes ends a loop that would not end by itself."""
    body = node.attribute("body")
    (most_turns,) = node.attribute_or_input("trip count", 0, default=(inf,))
    always = Stored.of(np.array(True))
    condition: Value | Parts = node.optional(1) or always
    carried = _carried(node, range(2, len(node.inputs)))
    if not node.has_input(1) and most_turns * len(body.node) > MOST_NODES:
        raise InputError(f"with this loop unrolled, the model has over {MOST_NODES:,} nodes, which is the limit")
    turns: list[Sequence[Value | Parts]] = []
    while len(turns) < most_turns and _is_true(condition):
        turn = _changing(Stored.of(np.array(len(turns), "int64")))
        goes_on, *results = node.reader.read_graph(body, [turn, condition, *carried])
        # Without a first condition, ONNX ignores the body's.
        condition = goes_on if node.has_input(1) else always
        turns.append(results[len(carried) :])
        carried = results[: len(carried)]
    return [*carried, *_gathered(node, turns, axes=[0] * (len(body.output) - 1 - len(carried)))]


def _scan(node: SourceNode) -> Sequence[Value | Parts]:
    if node.opsets[""] < _FIRST_OPSET_OF_PLAIN_SCAN:
        raise InputError("the batched Scan of opset 8 is not supported; export the model with a later opset")
    body = node.attribute("body")
    scanned_count = node.attribute("num_scan_inputs")
    state_count = len(node.inputs) - scanned_count
    carried = _carried(node, range(state_count))
    scanned = [
        unstacked(node, node[index], axis % len(node[index].shape))
        for index, axis in enumerate(node.attribute("scan_input_axes", (0,) * scanned_count), state_count)
    ]
    turns = []
    for entries in zip(*scanned, strict=True):
        results = node.reader.read_graph(body, [*carried, *entries])
        turns.append(results[state_count:])
        carried = results[:state_count]
    axes = node.attribute("scan_output_axes", (0,) * (len(body.output) - state_count))
    return [*carried, *_gathered(node, turns, axes)]


HANDLERS: dict[str, Callable[[SourceNode], Sequence[Value | Parts]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
