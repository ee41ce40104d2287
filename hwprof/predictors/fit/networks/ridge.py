"""Ridge regression with a unit penalty, solved across the rows or the columns, whichever are fewer."""

import numpy as np
from scipy import linalg, sparse

# Up to this many entries, dense products are faster than sparse ones.
_MOST_DENSE_ENTRIES = 10_000_000


class Ridge:
    """Finds the weights w that minimise |X w - y|² + |w|², for one design X and any targets y.

    That is the posterior mean if the weights and the noise are both standard normal. With more columns than rows it
    uses the dual form, and inverts X X' + I in place of X' X + I.

    Args:
        design: X, in shape (observations, weights).
    """

    def __init__(self, design: sparse.sparray) -> None:
        row_count, column_count = design.shape
        self._design = design.toarray() if row_count * column_count <= _MOST_DENSE_ENTRIES else design.tocsc()
        self._is_dual = column_count > row_count
        gram = _gram(self._design if self._is_dual else self._design.T)
        identity = np.eye(len(gram))
        self._inverse = linalg.cho_solve(linalg.cho_factor(gram + identity), identity)

    def fit(self, targets: np.ndarray) -> np.ndarray:
        """Returns the weights for these targets, of which there is one for each observation."""
        if self._is_dual:
            return self._design.T @ (self._inverse @ targets)
        return self._inverse @ (self._design.T @ targets)

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the weights' posterior covariance, the inverse of X' X + I, times `vectors`."""
        if self._is_dual:
            return vectors - self.fit(self._design @ vectors)  # Woodbury's identity.
        return self._inverse @ vectors

    def effective_parameters(self, block: np.ndarray) -> np.ndarray:
        """Returns, for each block of weights, how many of them the data determine and the prior does not.

        These are the effective degrees of freedom. `block` has the number of each weight's block.
        """
        if not self._is_dual:
            return np.bincount(block, 1 - np.diag(self._inverse))
        grams = (_gram(self._design[:, block == number]) for number in range(block.max() + 1))
        return np.array([np.vdot(self._inverse, gram) for gram in grams])


def _gram(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    """Returns the dot product of each row with each, as a dense array."""
    product = matrix @ matrix.T
    return product if isinstance(product, np.ndarray) else product.toarray()
