"""The regressors that `fit` compares. Each learns one kind of kernel, and returns a model made of plain arrays.

All but `physical` wrap a standard learner. That takes standardised features `x`, in shape (kernels, features), and
each kernel's log latency `y` and its `weight`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xgboost
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from hwprof.predictors.features import FEATURES, columns
from hwprof.predictors.fit.kernels import tree_arrays
from hwprof.predictors.fit.kernels.roofline import KernelSamples, fit_rates
from hwprof.predictors.model import curves
from hwprof.predictors.model.kernel_model import LEAST_MS, KernelModel, Scaling, physical_ms

Regressor = Callable[[KernelSamples], KernelModel]
_Learner = Callable[[np.ndarray, np.ndarray, np.ndarray], curves.Curve]


class _EnsembleSize(NamedTuple):
    """How many boosted trees are grown, how deep, and at what learning rate."""

    trees: int
    depth: int
    learning_rate: float


_SHALLOW_TREES = _EnsembleSize(trees=80, depth=5, learning_rate=0.1)
_DEEP_TREES = _EnsembleSize(trees=800, depth=7, learning_rate=0.1)
# This many rows bear more and deeper trees, if each was timed alone. Those of one network share its noise.
_ROWS_FOR_DEEP_TREES = 10_000
# Rows past these make the learners cost more than they gain.
_MOST_ROWS = 10_000
_MOST_ROWS_FOR_SLOW_LEARNERS = 1500
# Standardising must not blow up a feature that hardly varies.
_LEAST_FEATURE_SCALE = 0.25
_NEIGHBOUR_COUNT = 3


def _physical(samples: KernelSamples) -> KernelModel:
    """Fits a physical base, and then boosted trees to the ratio of each measured time to that base."""
    # A kernel that the runtime sometimes absorbs takes no time, and would pull every relative fit down to nothing.
    ran = samples.latency_ms > 2 * LEAST_MS
    return boosted_on(fit_rates(samples[ran] if ran.mean() > 0.5 else samples), samples)


def boosted_on(rates: dict[str, float], samples: KernelSamples) -> KernelModel:
    """Returns the base at these rates, times boosted trees that are fitted to the ratio of each time to it."""
    scaling = _fit_scaling(samples.rows)
    base_ms = physical_ms(rates, samples.rows)
    weight = np.sqrt(samples.share * base_ms / samples.latency_ms)
    # Tweedie's loss aims at the mean, which sums need; squared error on logarithms would predict too little.
    # Its trees add up to the logarithm of the ratio.
    settings = {"objective": "reg:tweedie", "tweedie_variance_power": 1.5, "base_score": 1.0, "reg_lambda": 25}
    timed_alone = np.ptp(samples.share) == 0
    size = _DEEP_TREES if timed_alone and len(samples) >= _ROWS_FOR_DEEP_TREES else _SHALLOW_TREES
    curve = _boost(scaling(samples.rows), samples.latency_ms / base_ms, weight / weight.mean(), settings, size=size)
    return KernelModel(rates=rates, scaling=scaling, curve=curve)


def _of_log_latency(learn: _Learner, most_rows: int = _MOST_ROWS) -> Regressor:
    """Returns a regressor that learns log latency from the features alone, from a seeded draw of up to `most_rows`."""

    def fit(samples: KernelSamples) -> KernelModel:
        if len(samples) > most_rows:
            samples = samples[np.random.default_rng(0).permutation(len(samples))[:most_rows]]
        scaling = _fit_scaling(samples.rows)
        curve = learn(scaling(samples.rows), np.log(samples.latency_ms), samples.weight)
        return KernelModel(scaling=scaling, curve=curve)

    return fit


def _fit_scaling(rows: np.ndarray) -> Scaling:
    """Returns the standardisation of those `FEATURES` that vary in the rows."""
    values = rows[:, columns(FEATURES)]
    varies = np.ptp(values, axis=0) > 0
    varies[0] = True  # Learners need a column even if every row is alike.
    return Scaling(
        features=[name for name, keep in zip(FEATURES, varies, strict=True) if keep],
        centre=values.mean(axis=0)[varies],
        scale=np.maximum(values.std(axis=0)[varies], _LEAST_FEATURE_SCALE),
    )


def _linear(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    """Fits a ridge regression."""
    model = Ridge(alpha=0.1).fit(x, y, weight)
    count = x.shape[1]
    return curves.Quadratic(offset=np.array(model.intercept_), linear=model.coef_, pairs=np.zeros((count, count)))


def _polynomial(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    """Fits a ridge regression to the features and to the products of all their pairs."""
    model = Ridge(alpha=5.0).fit(PolynomialFeatures(degree=2, include_bias=False).fit_transform(x), y, weight)
    count = x.shape[1]
    pairs = np.zeros((count, count))
    pairs[np.triu_indices(count)] = model.coef_[count:]
    return curves.Quadratic(offset=np.array(model.intercept_), linear=model.coef_[:count], pairs=pairs)


def _nearest_neighbours(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    return curves.Neighbours(points=x.astype(np.float32), values=y, count=np.array(min(_NEIGHBOUR_COUNT, len(x))))


def _svr(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    gamma = 0.2 / x.shape[1]
    model = SVR(C=10, epsilon=0.08, gamma=gamma, tol=0.01).fit(x, y, weight)
    return curves.SupportVectors(
        points=model.support_vectors_, weights=model.dual_coef_[0], offset=model.intercept_, gamma=np.array(gamma)
    )


def _mlp(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = MLPRegressor(hidden_layer_sizes=(32,), solver="lbfgs", alpha=0.5, max_iter=100, random_state=0)
    model.fit(x, y - y.mean(), weight)
    return curves.Perceptron(
        hidden=model.coefs_[0],
        hidden_bias=model.intercepts_[0],
        output=model.coefs_[1][:, 0],
        offset=model.intercepts_[1] + y.mean(),
    )


def _decision_tree(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = DecisionTreeRegressor(max_depth=14, min_samples_leaf=2, random_state=0)
    return tree_arrays.from_sklearn([model.fit(x, y, weight)])


def _random_forest(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = RandomForestRegressor(n_estimators=24, max_depth=14, min_samples_leaf=2, max_features=0.4, random_state=0)
    model.fit(x, y, weight)
    return tree_arrays.from_sklearn(model.estimators_, scale=1 / model.n_estimators)


def _gradient_boosting(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    model = GradientBoostingRegressor(
        n_estimators=80, learning_rate=0.15, max_depth=4, max_features=0.3, random_state=0
    )
    model.fit(x, y, weight)
    offset = model.init_.constant_.item()
    return tree_arrays.from_sklearn(model.estimators_[:, 0], scale=model.learning_rate, offset=offset)


def _xgboost(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> curves.Curve:
    return _boost(x, y - y.mean(), weight, {"base_score": 0.0}, offset=y.mean())


def _boost(
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    settings: dict[str, Any],
    *,
    size: _EnsembleSize = _SHALLOW_TREES,
    offset: float = 0.0,
) -> curves.Curve:
    """Trains XGBoost with these further settings, and returns the sum of its trees and `offset`."""
    usual_settings = {
        "max_depth": size.depth,
        "eta": size.learning_rate,
        "subsample": 0.8,
        "colsample_bynode": 0.5,
        "max_bin": 64,
        "nthread": 1,
    }
    data = xgboost.DMatrix(x, y, weight=weight, nthread=1)
    booster = xgboost.train(usual_settings | settings, data, num_boost_round=size.trees)
    return tree_arrays.from_xgboost(booster, depth=size.depth, offset=offset)


REGRESSORS: dict[str, Regressor] = {
    "linear": _of_log_latency(_linear),
    "polynomial": _of_log_latency(_polynomial),
    "nearest_neighbours": _of_log_latency(_nearest_neighbours),
    "svr": _of_log_latency(_svr, most_rows=_MOST_ROWS_FOR_SLOW_LEARNERS),
    "decision_tree": _of_log_latency(_decision_tree),
    "random_forest": _of_log_latency(_random_forest),
    "gradient_boosting": _of_log_latency(_gradient_boosting),
    "mlp": _of_log_latency(_mlp, most_rows=_MOST_ROWS_FOR_SLOW_LEARNERS),
    "xgboost": _of_log_latency(_xgboost),
    "physical": _physical,
}
