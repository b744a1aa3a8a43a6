"""The number of programs that best predicts a thinned part of the counts."""

import numpy as np

from countsplit._core.programs.factors import Features, cell_weights, least_squares
from countsplit._core.split import Counts, Theta
from countsplit._core.split.thinning import thin_counts
from countsplit._core.validate.select.curves import Curve, loss_curve

# As in the selection of components.
_FITTED_SHARE = 0.8
# The error settles before the programs do: on stimulated blood cells, 30 to 240 sweeps choose alike, and so
# does trying 12 more numbers past the best.
_N_SWEEPS, _PATIENCE = 60, 3


def rank_curve(counts: Counts, theta: Theta, features: Features, most: int) -> Curve:
    """Return the held-out squared error of 1, 2, ... programs, until it has stopped falling."""
    shares = np.array([_FITTED_SHARE, 1 - _FITTED_SHARE])
    fitted, held_out = map(features.sample, thin_counts(counts, shares, theta, features.seed))
    weights = cell_weights(fitted)
    fitted, held_out = weights @ fitted, weights @ held_out * (shares[0] / shares[1])
    squares, losses = held_out.power(2) @ np.ones(held_out.shape[1]), []
    for n_programs in range(1, most + 1):
        amounts, loadings = least_squares(fitted, n_programs, _N_SWEEPS, features.seed)
        beyond_zero = amounts * (amounts @ (loadings @ loadings.T) - 2 * (held_out @ loadings.T))
        losses.append(squares + beyond_zero.sum(axis=1))
        curve = loss_curve(np.array(losses))
        if n_programs > curve.best + _PATIENCE:
            break
    return curve
