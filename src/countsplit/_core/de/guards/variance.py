"""How much more or less variable the cells on one side of a contrast are than all cells.

Pooled residuals misjudge a small group that is noisier than the rest, and a group's own residuals are too
few to trust. So each gene's own ratio is shrunk towards a trend across genes.
"""

import numpy as np

from countsplit._core.arithmetic import beyond, ratio
from countsplit._core.de.data import MIN_TOTAL
from countsplit._core.de.residuals import Residuals, StratumSums
from countsplit._kernels.across_genes import weighted_trend

# Thresholds, in standard errors, beyond which these are believed:
_TREND, _SPREAD = 3.0, 4.0  # a trend across genes, and a spread around it
_OUTLYING = 4.0  # one gene far above that trend
_LOWERING = 0.6  # a shrunken ratio below 1, which makes p-values smaller
# Genes are correlated, so any number of them is worth at most this many independent ones.
_INDEPENDENT_GENES = 100
# In standard errors, which hardly one null gene in a million reaches.
_CLEARLY_CHANGED = 5.0
_BATCH_VALUES = 2**14


def plain_genes(score: np.ndarray, variance: np.ndarray, n_columns: int) -> np.ndarray:
    """Mark the genes whose means do not clearly differ."""
    return score**2 < _CLEARLY_CHANGED**2 * n_columns * variance


def side_ratios(residuals: Residuals, sums: StratumSums, sides: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """Return the variance of each side's part of the score, over its value for exchangeable residuals.

    `sides` holds, as sides by strata by genes, their contrast values and zero elsewhere. Only the `plain`
    genes, whose means do not clearly differ, say anything about other genes.
    """
    squares = sides**2
    parts = [np.einsum("sug,ug->sg", squares, part) for part in sums[:4]]
    return shrunken_ratios(
        residuals, parts, np.einsum("sug,sug,ug->sg", squares, squares, sums.weight), plain
    )


def stratum_ratios(residuals: Residuals, plain: np.ndarray) -> np.ndarray:
    """Return the same with each stratum as a side."""
    sums, step = residuals.strata, _BATCH_VALUES // len(plain) + 1
    batches = ([part[low : low + step] for part in sums[:4]] for low in range(0, len(sums.weight), step))
    return np.vstack([shrunken_ratios(residuals, parts, parts[0], plain) for parts in batches])


def shrunken_ratios(
    residuals: Residuals, parts: list[np.ndarray], fourth: np.ndarray, plain: np.ndarray
) -> np.ndarray:
    """Return the ratios, from each side's sums times squared contrasts and weight times fourth powers."""
    information, weight_squared, residual, squared = parts
    inverse = ratio(np.ones(1), residuals.scale * information)
    observed = squared * inverse - 1
    excess = given_counts(observed, residuals.skew * residual * inverse)
    imbalance = np.maximum(fourth - ratio(information**2, residuals.weight), 0)
    noise = residuals.square_noise * imbalance * inverse**2 + 1e-6

    # Changing 1 / theta by a constant or by a factor moves the variance along these two curves.
    added = residuals.means / (1 + residuals.means * np.maximum(residuals.dispersions, 0.05))
    curves = np.array([added, added * residuals.dispersions])
    room = np.maximum(curves[1], 0.05) ** 2
    counted = (residuals.totals >= MIN_TOTAL) & (inverse > 0)
    trend, spread = np.empty((2, *excess.shape))
    for side, fitted in enumerate(map(np.flatnonzero, counted & plain)):
        slopes, variance = fit_trend(
            curves.take(fitted, axis=1), excess[side, fitted], noise[side, fitted], room[fitted]
        )
        trend[side], spread[side] = slopes @ curves, variance * room

    from_mean = ratio(residual, information) ** 2 * (weight_squared * inverse + curves[1])
    deviation = spare_markers(np.maximum(excess, -1) - trend, from_mean)
    shrunk = trend + np.maximum(spread / (spread + noise), outlying(deviation, noise)) * deviation
    return 1 + np.where(shrunk < 0, np.maximum(counted * lower(shrunk, observed, trend, noise), -0.9), shrunk)


def given_counts(observed: np.ndarray, from_counts: np.ndarray) -> np.ndarray:
    """Take out the slope on the residuals, so that a chance surplus of counts does not pass as variance."""
    return observed - from_counts


def spare_markers(deviation: np.ndarray, from_mean: np.ndarray) -> np.ndarray:
    """Take out what a marker's higher mean adds to its squared residuals."""
    return deviation - np.clip(deviation, 0, from_mean)


def outlying(deviation: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the share of a deviation far above the trend that is kept whatever other genes do."""
    return beyond(ratio(deviation, np.sqrt(noise)), _OUTLYING)


def lower(shrunk: np.ndarray, observed: np.ndarray, trend: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Unless the trend says so, never put a ratio below what the gene's own residuals show."""
    return np.clip(np.minimum(observed, trend), shrunk * beyond(-shrunk / np.sqrt(noise), _LOWERING), 0)


def fit_trend(
    curves: np.ndarray, excess: np.ndarray, noise: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fit excess ~ N(slopes @ curves, noise + variance * room) by moments; noise alone gives zeros."""
    if len(excess) < 3:
        return np.zeros(2), 0.0
    # A gene's noise rises with its excess, so weights that followed it closely would pull the trend down.
    *slopes, variance, trend_z, spread_z = weighted_trend(*curves, excess, noise, room, 2 * np.median(noise))
    worth = np.sqrt(min(_INDEPENDENT_GENES / len(excess), 1))
    return np.multiply(slopes, beyond(worth * trend_z, _TREND)), float(
        variance * beyond(worth * spread_z, _SPREAD)
    )
