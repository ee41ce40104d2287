"""Fits each layer of a cut model anew, first to last, so that its result is as near as can be to the original's.

A layer is fitted on what the repaired layers before it really give, so it also makes up for their errors.
"""

import math

import numpy as np

from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Plan
from hwprof.nas.tasks.shrink.repair.activations import Activations, calls_that_fit
from hwprof.nas.tasks.shrink.repair.algebra import column_products, one_blas_thread, solve
from hwprof.nas.tasks.shrink.repair.rows import choose_places, patches_at, rows_at
from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel, operator

_ROWS_PER_UNKNOWN = 12
_FEWEST_ROWS = 8192
_MOST_PATCH_ELEMENTS = 1 << 27
# Neighbouring pixels are alike, so a layer's rows come from at least this many calls.
_FEWEST_CALLS = 64
# When a layer needs more calls than are running, this many times as many start, so that it seldom happens.
_CALLS_GROWTH = 3
# The pull towards the inherited weights, in rows for each unknown and as a share of all rows.
_RIDGE_ROWS_PER_UNKNOWN = 4
_RIDGE_ROWS_SHARE = 1e-3
# A channel that was seldom active must not get a huge weight, so each counts with this share of the mean variance more.
_ADDED_VARIANCE_SHARE = 0.3


@one_blas_thread()
def refitted(original: Original, cut: EditableModel, plan: Plan, is_kept: np.ndarray, inputs: Arrays) -> EditableModel:
    """Returns the `cut` model of a plan with new weights in every layer that the cuts affect.

    With a smaller input, the head follows the original at its full size, and the other layers follow it at theirs.
    """
    layers = _affected_layers(original, cut, plan)
    rng = np.random.default_rng(0)
    running = 0
    for index, layer in enumerate(layers):
        unknowns = layer.matrix(cut)[0].size
        rows = min(max(_ROWS_PER_UNKNOWN * unknowns, _FEWEST_ROWS), _MOST_PATCH_ELEMENTS // unknowns)
        most_calls = min(len(next(iter(inputs.values()))), calls_that_fit(original, layers[index:]))
        wanted = max(math.ceil(rows / _rows_per_call(original, layer, plan)), _FEWEST_CALLS)
        if running < min(wanted, most_calls) and (2 * running <= most_calls or layer.name in original.head):
            running = min(max(wanted, _CALLS_GROWTH * running), most_calls)
            full_size = {name: values[:running] for name, values in inputs.items()}
            student = Activations(original.fed(full_size, plan.form))
            teacher = Activations(student.inputs)
            head_teacher = Activations(full_size) if plan.form.frame else teacher

        target_name = layer.total or layer.result
        (target,) = (head_teacher if layer.name in original.head else teacher).get(original.model, [target_name])
        source, *shortcut = student.get(cut, [layer.source, *filter(None, [layer.shortcut])])
        places = choose_places(layer, target, student.inputs, rows, rng)
        targets = rows_at(layer, target, places)[:, is_kept[original.channels.units_of(layer.node.output[0])]]
        if shortcut:
            targets -= rows_at(layer, shortcut[0], places)
        cut = cut.with_constants(_fitted(layer, cut, patches_at(layer, source, target, places), targets))
    return cut


def _affected_layers(original: Original, cut: EditableModel, plan: Plan) -> list[Layer]:
    groups = zip(original.channels.groups, plan.widths, strict=True)
    changed = [layer.result for group, width in groups if width < len(group.units) for layer in group.readers]
    adds = {original.blocks[index].add for index in plan.dropped}
    changed += [node.output[0] for node in cut.nodes if node.name in adds]
    if plan.form.frame:
        changed += [layer.result for layer in original.layers if layer.name in original.head]
    affected = cut.following_from(changed) & cut.producers.keys()
    return [layer for layer in original.layers if layer.result in affected and operator(layer.node) != "ConvTranspose"]


def _rows_per_call(original: Original, layer: Layer, plan: Plan) -> float:
    shape = original.traced.shapes[layer.result]
    rows = math.prod(shape) / shape[layer.channel_axis]
    if plan.form.frame and original.image:
        return max(rows * math.prod(plan.form.frame) / math.prod(original.image.frame), 1)
    return rows


def _fitted(layer: Layer, model: EditableModel, patches: np.ndarray, targets: np.ndarray) -> Arrays:
    """Returns the layer's weights and bias after a ridge regression of what they still get wrong."""
    count, taps, channels = patches.shape
    rows = patches.reshape(count, -1)
    weights = layer.matrix(model).transpose(2, 1, 0).reshape(taps * channels, -1)
    if layer.bias:
        mean_row = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        mean_target = targets.mean(axis=0, dtype=np.float64).astype(np.float32)
        rows -= mean_row
        targets = targets - mean_target
    errors = targets - rows @ weights
    variances = np.einsum("ij,ij->j", rows, rows) / count
    scales = np.sqrt(variances + (_ADDED_VARIANCE_SHARE * variances.mean() or 1))
    rows /= scales
    # With fewer rows than unknowns, the dual form is the smaller system.
    is_dual = count < len(weights)
    products = column_products(rows.T if is_dual else rows)
    products[np.diag_indices_from(products)] += _RIDGE_ROWS_PER_UNKNOWN * len(weights) + _RIDGE_ROWS_SHARE * count
    change = rows.T @ solve(products, errors) if is_dual else solve(products, rows.T @ errors)
    weights = weights + change / scales[:, None]
    fitted = {layer.weight: layer.as_stored(weights.reshape(taps, channels, -1).transpose(2, 1, 0))}
    if layer.bias:
        fitted[layer.bias] = (mean_target - mean_row @ weights).reshape(model.constants[layer.bias].shape)
    return fitted
