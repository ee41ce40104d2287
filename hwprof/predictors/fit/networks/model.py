"""Learns kernel prices from sums: a hierarchical model whose parts are each shrunk as far as the data ask.

A kernel costs a sum of amounts at its kind's rates, times a factor for each group of like kernels that it is in. The
logarithms of rates and factors have normal priors. Gauss-Newton steps find their mode, while MacKay's rule sets the
priors' widths and the noise. So twenty networks give little more than a roofline, and a thousand a price for each
shape and neighbour.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hwprof.predictors.fit.networks.dataset import CALL, Sums
from hwprof.predictors.fit.networks.ridge import Ridge
from hwprof.predictors.model.correction import KIND, PREVIOUS, Correction, Level, amounts_of, group_keys
from hwprof.predictors.model.uncertainty import SHAPE

_SORT = (KIND, "log_window", "stride", "operands", "gates")
_MAP = ("log_batch", "log_rows")
_FUSED = (*_SORT, "nodes")
# The groups that get factors, each with the expected deviation of their logarithms.
_LEVELS: dict[tuple[str, ...], float] = {
    **dict.fromkeys([_SORT, _MAP, (KIND, *_MAP), (*_SORT, *_MAP), SHAPE, (*SHAPE, "nodes", "followers")], 0.15),
    **dict.fromkeys([(*_SORT, "sources"), (*_SORT, "readers"), (*_SORT, "siblings")], 0.05),
    **dict.fromkeys([(*_FUSED, "sources", "readers"), (*_FUSED, "sources", "readers", "siblings")], 0.05),
}
# Each term's expected share of the time.
FROM_NOTHING = {
    "launch": 0.1, "nodes": 0.1, "macs": 0.25, "window_reads": 0.1, "read_bytes": 0.1, "written_bytes": 0.15,
    "node_elements": 0.1, "weight_bytes": 0.1,
}  # fmt: skip
# No new term grows with size, since its rate from a few small networks would swamp the earlier prices of large ones.
FROM_EARLIER = {PREVIOUS: 0.9, "launch": 0.05, "nodes": 0.05}

# Widths of the priors: for all rates together, for each term, for each kind, and for each term of a kind.
_COMMON, _TERM, _KIND, _RATE = 3.0, 1.5, 1.0, 1.0
_FIXED_WIDTHS = 2
_PRIOR_WEIGHT = 0.5
_USUAL_NOISE = 0.01
_OUTLIER = 1.5
_MOST_STEPS = 40
_STEP_LENGTHS = (1, 0.5, 0.2, 0.05, 0.01)
_SETTLED = 0.005


class _Priced(NamedTuple):
    parts_ms: np.ndarray
    kernels_ms: np.ndarray
    networks_ms: np.ndarray


class SumModel:
    def __init__(self, data: Sums, shares: dict[str, float]) -> None:
        self._data, self._terms = data, list(shares)
        self.kinds, self._kind_of = np.unique(data.kinds, return_inverse=True)
        self._amounts = amounts_of(self._terms, data.rows, data.previous_ms)
        totals = (data.counts @ self._amounts).mean(axis=0)
        self._start = np.array(list(shares.values())) / np.where(totals > 0, totals, np.inf)
        kinds, terms = len(self.kinds), len(self._terms)
        kind, term = np.divmod(np.arange(kinds * terms), terms)
        self._rate_design = sparse.hstack([_one_hot(group) for group in (0 * kind, term, kind, kind * terms + term)])
        groups = [np.unique(group_keys(names, data.kinds, data.rows), return_inverse=True) for names in _LEVELS]
        self._levels = [(list(names), keys) for names, (keys, _) in zip(_LEVELS, groups, strict=True)]
        is_kernel = sparse.diags_array((data.kinds != CALL).astype(float))
        self._level_design = (is_kernel @ sparse.hstack([_one_hot(of) for _, of in groups])).tocsr()
        sizes = [1, terms, kinds, kinds * terms, *(len(keys) for keys, _ in groups)]
        self._part = np.repeat(np.arange(len(sizes)), sizes)
        self._usual_widths = np.array([_COMMON, _TERM, _KIND, _RATE, *_LEVELS.values()])
        self._widths, self._weights = self._usual_widths.copy(), np.zeros(len(self._part))
        self._noise, self._trust = 0.1, np.ones(len(data))

    def fit(self, latency_ms: np.ndarray) -> "SumModel":
        self._start = self._start * np.exp(np.mean(np.log(latency_ms / self._price(self._weights).networks_ms)))
        for _ in range(_MOST_STEPS):
            before = self._price(self._weights).networks_ms
            ridge = self._step(latency_ms)
            after = self._price(self._weights).networks_ms
            self._update_widths(ridge, np.log(latency_ms / after))
            if np.abs(np.log(after / before)).mean() < _SETTLED * self._noise:
                break
        return self

    def correction(self) -> Correction:
        usual = self._start * np.exp(self._weights[self._part == 0] + self._weights[self._part == 1])
        rates = dict(zip(self.kinds.tolist(), self._rates(self._weights).tolist(), strict=True))
        levels = [
            Level(names, keys, self._weights[self._part == part].astype(np.float32))
            for part, (names, keys) in enumerate(self._levels, len(self._widths) - len(self._levels))
        ]
        return Correction(self._terms, rates, usual.tolist(), levels)

    def network_covariance(self) -> np.ndarray:
        """How the networks' log latencies vary together under the prior, apart from one factor for all."""
        spread = self._gradients(self._data.counts) @ sparse.diags_array(self._widths[self._part] * (self._part > 0))
        return (spread @ spread.T).toarray()

    def kind_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        """Each of `kinds`' share of the time, and how the logarithms of these may vary together, given the data."""
        priced = self._price(self._weights)
        usage = self._data.counts.T @ (1 / priced.networks_ms) / len(self._data)
        by_kind = (_one_hot(self._kind_of).T @ sparse.diags_array(usage)).tocsr()
        spread = (self._gradients(by_kind) @ sparse.diags_array(self._widths[self._part])).toarray()
        return by_kind @ priced.kernels_ms, spread @ self._ridge(self._gradients(self._data.counts)).solve(spread.T)

    def _rates(self, weights: np.ndarray) -> np.ndarray:
        logs = self._rate_design @ weights[: self._rate_design.shape[1]]
        return self._start * np.exp(logs.clip(-30, 30)).reshape(len(self.kinds), -1)

    def _price(self, weights: np.ndarray) -> _Priced:
        factors = np.exp((self._level_design @ weights[self._rate_design.shape[1] :]).clip(-30, 30))
        parts_ms = self._amounts * self._rates(weights)[self._kind_of] * factors[:, None]
        kernels_ms = parts_ms.sum(axis=1)
        return _Priced(parts_ms, kernels_ms, self._data.counts @ kernels_ms)

    def _gradients(self, counts: sparse.csr_array) -> sparse.csr_array:
        """How the logarithm of each sum of kernels moves with each weight."""
        parts_ms, kernels_ms, _ = self._price(self._weights)
        kernel, term = np.divmod(np.arange(parts_ms.size), len(self._terms))
        places = kernel, self._kind_of[kernel] * len(self._terms) + term
        by_rate = sparse.csr_array((parts_ms.ravel(), places), shape=(len(kernels_ms), self._rate_design.shape[0]))
        scaled = sparse.diags_array(1 / (counts @ kernels_ms)) @ counts
        by_level = scaled @ sparse.diags_array(kernels_ms) @ self._level_design
        return sparse.hstack([scaled @ by_rate @ self._rate_design, by_level], format="csr")

    def _ridge(self, gradients: sparse.csr_array) -> Ridge:
        precision = sparse.diags_array(np.sqrt(self._trust) / self._noise)
        return Ridge(precision @ gradients @ sparse.diags_array(self._widths[self._part]))

    def _step(self, latency_ms: np.ndarray) -> Ridge:
        widths, precision = self._widths[self._part], np.sqrt(self._trust) / self._noise

        def misses(weights: np.ndarray) -> np.ndarray:
            return np.log(latency_ms / self._price(weights).networks_ms)

        def loss(weights: np.ndarray) -> float:
            return float(np.sum((misses(weights) * precision) ** 2) + np.sum((weights / widths) ** 2))

        gradients = self._gradients(self._data.counts)
        ridge = self._ridge(gradients)
        start, missed = self._weights, misses(self._weights)
        move = widths * ridge.fit((missed + gradients @ start) * precision) - start

        def moved(length: float) -> np.ndarray:
            """Trading one rate for another follows a curve, so a second solve undoes the straight step's error."""
            straight = start + move * length
            error = misses(straight) - (missed - gradients @ move * length)
            return straight + widths * ridge.fit(error * precision)

        self._weights = min(map(moved, _STEP_LENGTHS), key=loss)
        return ridge

    def _update_widths(self, ridge: Ridge, misses: np.ndarray) -> None:
        learnt, squares = ridge.freedom(self._part), np.bincount(self._part, self._weights**2)
        widths = np.sqrt((squares + _PRIOR_WEIGHT * self._usual_widths**2) / (learnt + _PRIOR_WEIGHT))
        self._widths[_FIXED_WIDTHS:] = widths[_FIXED_WIDTHS:]
        left = max(len(misses) - learnt.sum(), 0)
        self._noise = float(np.sqrt((self._trust @ misses**2 + _USUAL_NOISE**2) / (left + 1)))
        self._trust = 1 / np.maximum(np.abs(misses) / (_OUTLIER * self._noise), 1)


def _one_hot(groups: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
