"""Converts the fitted trees of scikit-learn and XGBoost into plain arrays, which predict without those libraries."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xgboost

from hwprof.predictors.model.curves import FullTrees, Trees


class _FullTree(NamedTuple):
    """One complete binary tree: a feature and a threshold for each inner node, level by level, and its leaves."""

    features: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray


def from_sklearn(estimators: Iterable[Any], *, scale: float = 1.0, offset: float = 0.0) -> Trees:
    """Returns the curve that is `offset` plus `scale` times the sum of these decision trees."""
    trees = [estimator.tree_ for estimator in estimators]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature = np.concatenate([tree.feature for tree in trees])
    threshold = np.concatenate([tree.threshold for tree in trees])
    left = np.concatenate([tree.children_left for tree in trees])
    right = np.concatenate([tree.children_right for tree in trees])
    value = np.concatenate([tree.value.ravel() * scale for tree in trees])

    # scikit-learn numbers each tree's nodes from 0, and gives a leaf negative children and a negative feature.
    children = np.stack([left, right], axis=1) + np.repeat(roots, sizes)[:, None]
    is_leaf = left < 0
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    # Thresholds are rounded down, so that a feature right at one keeps its side.
    nearest = threshold.astype(np.float32)
    return Trees(
        roots=roots.astype(np.int32),
        feature=np.maximum(feature, 0).astype(np.uint8),
        threshold=np.where(nearest > threshold, _next_below(nearest), nearest),
        children=children.astype(np.int32),
        value=value.astype(np.float32),
        depth=np.array(max(tree.max_depth for tree in trees)),
        offset=np.array(offset),
    )


def from_xgboost(booster: xgboost.Booster, *, depth: int, offset: float) -> FullTrees:
    """Returns the curve that is `offset` plus the sum of the booster's trees, none of which is deeper than `depth`."""
    stored_trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    trees = [_fill_tree(tree, depth) for tree in stored_trees]
    features = np.array([tree.features for tree in trees])
    # XGBoost goes left below a threshold, not at it.
    thresholds = _next_below(np.array([tree.thresholds for tree in trees]))
    tests = np.column_stack([features.ravel(), thresholds.ravel()])
    distinct_tests, test_index = np.unique(tests, axis=0, return_inverse=True)
    return FullTrees(
        split=test_index.reshape(features.shape).astype(np.uint16),
        feature=distinct_tests[:, 0].astype(np.uint8),
        threshold=distinct_tests[:, 1].astype(np.float32),
        value=np.array([tree.leaves for tree in trees]).astype(np.float16),
        offset=np.array(offset),
    )


def _fill_tree(tree: dict[str, Any], depth: int) -> _FullTree:
    """Makes one of XGBoost's trees complete: a leaf above `depth` is repeated in all the places below it."""
    children = np.column_stack([tree["left_children"], tree["right_children"]])
    is_leaf = children[:, 0] < 0
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    levels = [np.zeros(1, int)]
    for _ in range(depth):
        levels.append(children[levels[-1]].ravel())
    inner_nodes = np.concatenate(levels[:-1])
    # A leaf has its value in place of a threshold. Where it stands for an inner node, any test will do.
    conditions = np.array(tree["split_conditions"], np.float32)
    return _FullTree(
        features=np.where(is_leaf, 0, tree["split_indices"])[inner_nodes],
        thresholds=np.where(is_leaf, np.float32(0), conditions)[inner_nodes],
        leaves=conditions[levels[-1]],
    )


def _next_below(values: np.ndarray) -> np.ndarray:
    """Returns the next smaller float32 for each value."""
    return np.nextafter(values, np.float32(-np.inf))
