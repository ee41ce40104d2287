"""Ridge regression with a unit penalty, solved across the rows or the columns, whichever are fewer."""

import numpy as np
from scipy import linalg, sparse

# Up to this many entries, dense products are faster than sparse ones.
_MOST_DENSE = 10_000_000


class Ridge:
    def __init__(self, design: sparse.sparray) -> None:
        rows, columns = design.shape
        self._design = design.toarray() if rows * columns <= _MOST_DENSE else design.tocsc()
        self._wide = columns > rows
        gram = _outer(self._design if self._wide else self._design.T)
        self._inverse = linalg.cho_solve(linalg.cho_factor(gram + np.eye(len(gram))), np.eye(len(gram)))

    def fit(self, targets: np.ndarray) -> np.ndarray:
        design = self._design
        return design.T @ (self._inverse @ targets) if self._wide else self._inverse @ (design.T @ targets)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiplies by the weights' posterior covariance."""
        return vectors - self.fit(self._design @ vectors) if self._wide else self._inverse @ vectors

    def freedom(self, part: np.ndarray) -> np.ndarray:
        """For each part of the weights, how many of them the data have settled."""
        if not self._wide:
            return np.bincount(part, 1 - np.diag(self._inverse))
        return np.array([np.vdot(self._inverse, _outer(self._design[:, part == p])) for p in range(part.max() + 1)])


def _outer(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    product = matrix @ matrix.T
    return product if isinstance(product, np.ndarray) else product.toarray()
