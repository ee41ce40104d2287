"""The regressors that `fit` compares. Each learns one kind of kernel and returns plain arrays."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import xgboost
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from hwprof.predictors.features import FEATURES, columns
from hwprof.predictors.fit.kernels.roofline import Samples, fit_rates
from hwprof.predictors.model import curves
from hwprof.predictors.model.kernel_model import LEAST_MS, KernelModel, Scaling, physical_ms

# Rows past these make the slower learners cost more than they gain.
_FEW_ROWS, _MANY_ROWS = 1500, 10_000
# This many rows bear more and deeper trees, if each was timed alone. Those of one network share its noise.
_ROWS_FOR_DEEP_TREES = 10_000


def _scaling(rows: np.ndarray) -> Scaling:
    values = rows[:, columns(FEATURES)]
    varies = np.ptp(values, axis=0) > 0
    varies[0] = True  # Learners need a column even if every row is alike.
    names = [name for name, keep in zip(FEATURES, varies, strict=True) if keep]
    return Scaling(names, values.mean(axis=0)[varies], np.maximum(values.std(axis=0)[varies], 0.25))


def _physical(samples: Samples) -> KernelModel:
    # A kernel that the runtime sometimes absorbs takes no time, and would pull every relative fit down to nothing.
    ran = samples.latency_ms > 2 * LEAST_MS
    rates, scaling = fit_rates(samples[ran] if ran.mean() > 0.5 else samples), _scaling(samples.rows)
    base = physical_ms(rates, samples.rows)
    # Tweedie's loss aims at the mean, which sums need; squared error on logarithms would predict too little.
    weight = np.sqrt(samples.share * base / samples.latency_ms)
    settings = {"objective": "reg:tweedie", "tweedie_variance_power": 1.5, "base_score": 1.0, "reg_lambda": 10}
    deep = len(samples) >= _ROWS_FOR_DEEP_TREES and np.ptp(samples.share) == 0
    curve = _boost(scaling(samples.rows), samples.latency_ms / base, weight / weight.mean(), settings, 0.0, deep)
    return KernelModel(rates, scaling, curve)


def _plain(
    learn: Callable[[np.ndarray, np.ndarray, np.ndarray], curves.Curve], most_rows: int = _MANY_ROWS
) -> "Regressor":
    """A learner of log latency from the features alone."""

    def fit(samples: Samples) -> KernelModel:
        if len(samples) > most_rows:
            samples = samples[np.random.default_rng(0).permutation(len(samples))[:most_rows]]
        scaling = _scaling(samples.rows)
        return KernelModel(None, scaling, learn(scaling(samples.rows), np.log(samples.latency_ms), samples.weight))

    return fit


def _linear(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = Ridge(0.1).fit(x, y, weight)
    return curves.Quadratic(np.array(model.intercept_), model.coef_, np.zeros((x.shape[1],) * 2))


def _polynomial(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = Ridge(5.0).fit(PolynomialFeatures(2, include_bias=False).fit_transform(x), y, weight)
    count = x.shape[1]
    pairs = np.zeros((count, count))
    pairs[np.triu_indices(count)] = model.coef_[count:]
    return curves.Quadratic(np.array(model.intercept_), model.coef_[:count], pairs)


def _neighbours(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    return curves.Neighbours(x.astype(np.float32), y, np.array(min(3, len(x))))


def _svr(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    gamma = 0.2 / x.shape[1]
    model = SVR(C=10, epsilon=0.08, gamma=gamma, tol=0.01).fit(x, y, weight)
    return curves.SupportVectors(model.support_vectors_, model.dual_coef_[0], model.intercept_, np.array(gamma))


def _mlp(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = MLPRegressor(hidden_layer_sizes=(32,), solver="lbfgs", alpha=0.5, max_iter=100, random_state=0)
    model.fit(x, y - y.mean(), weight)
    offset = model.intercepts_[1] + y.mean()
    return curves.Perceptron(model.coefs_[0], model.intercepts_[0], model.coefs_[1][:, 0], offset)


def _decision_tree(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = DecisionTreeRegressor(max_depth=14, min_samples_leaf=2, random_state=0)
    return _sklearn_trees([model.fit(x, y, weight)], 1.0, 0.0)


def _random_forest(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = RandomForestRegressor(24, max_depth=14, min_samples_leaf=2, max_features=0.4, random_state=0)
    return _sklearn_trees(model.fit(x, y, weight).estimators_, 1 / model.n_estimators, 0.0)


def _gradient_boosting(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = GradientBoostingRegressor(
        n_estimators=80, learning_rate=0.15, max_depth=4, max_features=0.3, random_state=0
    )
    model.fit(x, y, weight)
    return _sklearn_trees(model.estimators_[:, 0], model.learning_rate, model.init_.constant_.item())


def _xgboost(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    return _boost(x, y - y.mean(), weight, {"base_score": 0.0}, y.mean())


def _boost(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, settings: dict[str, Any], offset: float, deep: bool = False
) -> curves.Curve:
    depth, rounds, eta = (7, 800, 0.1) if deep else (5, 120, 0.08)
    shared = {"max_depth": depth, "eta": eta, "subsample": 0.8, "colsample_bynode": 0.5, "max_bin": 64, "nthread": 1}
    booster = xgboost.train(shared | settings, xgboost.DMatrix(x, y, weight=weight, nthread=1), rounds)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    features, cuts, values = map(np.array, zip(*(_fill_tree(tree, depth) for tree in trees), strict=True))
    # XGBoost goes left below a threshold, not at it.
    pairs = np.column_stack([features.ravel(), np.nextafter(cuts, np.float32(-np.inf)).ravel()])
    distinct, split = np.unique(pairs, axis=0, return_inverse=True)
    return curves.FullTrees(
        split.reshape(features.shape).astype(np.uint16),
        distinct[:, 0].astype(np.uint8),
        distinct[:, 1].astype(np.float32),
        values.astype(np.float16),
        np.array(offset),
    )


def _fill_tree(tree: dict[str, Any], depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, thresholds and leaves. A leaf has its value in place of a threshold, and repeats to `depth`."""
    children = np.column_stack([tree["left_children"], tree["right_children"]])
    is_leaf, condition = children[:, 0] < 0, np.array(tree["split_conditions"], np.float32)
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    layers = [np.zeros(1, int)]
    for _ in range(depth):
        layers.append(children[layers[-1]].ravel())
    inner = np.concatenate(layers[:-1])
    return (np.array(tree["split_indices"]) * ~is_leaf)[inner], (condition * ~is_leaf)[inner], condition[layers[-1]]


def _sklearn_trees(estimators: Iterable[Any], scale: float, offset: float) -> curves.Trees:
    trees = [estimator.tree_ for estimator in estimators]
    parts = [(t.feature, t.threshold, t.children_left, t.children_right, t.value.ravel() * scale) for t in trees]
    return _join_trees(parts, max(tree.max_depth for tree in trees), offset)


def _join_trees(parts: Sequence[tuple[Any, ...]], depth: int, offset: float) -> curves.Trees:
    """Each part has features, thresholds, left children, right children and values; a leaf's children are -1."""
    sizes = [len(part[0]) for part in parts]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, threshold, left, right, value = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    children = np.stack([left, right], axis=1) + np.repeat(roots, sizes)[:, None]
    children[left < 0] = np.flatnonzero(left < 0)[:, None]
    narrow = threshold.astype(np.float32)  # Rounded down, so that a feature right at a threshold keeps its side.
    narrow = np.where(narrow > threshold, np.nextafter(narrow, np.float32(-np.inf)), narrow)
    return curves.Trees(
        roots.astype(np.int32),
        np.maximum(feature, 0).astype(np.uint8),
        narrow,
        children.astype(np.int32),
        value.astype(np.float32),
        np.array(depth),
        np.array(offset),
    )


Regressor = Callable[[Samples], KernelModel]
REGRESSORS: dict[str, Regressor] = {
    "linear": _plain(_linear),
    "polynomial": _plain(_polynomial),
    "nearest_neighbours": _plain(_neighbours),
    "svr": _plain(_svr, _FEW_ROWS),
    "decision_tree": _plain(_decision_tree),
    "random_forest": _plain(_random_forest),
    "gradient_boosting": _plain(_gradient_boosting),
    "mlp": _plain(_mlp, _FEW_ROWS),
    "xgboost": _plain(_xgboost),
    "physical": _physical,
}
