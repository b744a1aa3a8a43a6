"""Predicting a number, such as a pseudotime, by regression on the signal components."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from countsplit._core.latent.prediction.signal import Cells, is_associated, regress, signal_directions

N_COMPONENTS = 32


class OrderingFit:
    """Fitted to the `sampled` ones of all cells' `values`. Cells with NaN shape the components only."""

    def __init__(
        self, cells: Cells, values: np.ndarray, sampled: np.ndarray, rng: np.random.Generator
    ) -> None:
        from scipy.stats import rankdata

        known = ~np.isnan(values[sampled])
        self._sorted, self._directions = (
            np.sort(values[~np.isnan(values)]),
            signal_directions(cells, N_COMPONENTS, rng),
        )
        scores, design = cells.scores(self._directions)[known].astype(float), cells.nuisance()[known]
        # Midway between the values and their ranks, neither a long tail nor a dense start takes over the fit.
        target = sum(part / part.std() for part in (values[sampled][known], rankdata(values[sampled][known])))
        target = np.reshape(target - np.mean(target), (-1, 1))
        self._slopes, self._noise = np.zeros(scores.shape[1] + design.shape[1]), 1.0
        if is_associated(scores, sparse.csr_matrix(target), design):
            both = sparse.hstack([sparse.csr_matrix(scores), design], "csr")
            self._slopes = regress(both, target)[:, 0]
            self._noise = float(np.var(target[:, 0] - both @ self._slopes) / target.std())

    def place(self, cells: Cells) -> np.ndarray:
        """Return each cell's fitted value."""
        n_components = self._directions.shape[1]
        return (
            cells.scores(self._directions) @ self._slopes[:n_components]
            + cells.nuisance() @ self._slopes[n_components:]
        )

    def finish(self, fitted: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Deal the user's own values in the order of the fit, blurred by what it leaves unexplained.

        A fit that explains little would otherwise become a sharp axis, whatever the values were.
        """
        ranks = (fitted + self._noise * ndtri(draws)).argsort().argsort()
        return self._sorted[(2 * ranks + 1) * len(self._sorted) // (2 * len(ranks))]
