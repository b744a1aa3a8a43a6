"""What a score test needs to know about the residuals of a fitted model, from one pass over the folds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countsplit._blocks import Block, sum_blocks
from countsplit._core.arithmetic import ratio
from countsplit._core.de.data import HeldOut
from countsplit._core.de.size_grid import rows_by_stratum
from countsplit._kernels.residuals import residual_sums


class StratumSums(NamedTuple):
    """Strata by genes; each adds up over strata."""

    weight: np.ndarray
    weight_squared: np.ndarray
    residual: np.ndarray
    residual_squared: np.ndarray
    train_residual: np.ndarray


@dataclass(frozen=True)
class Residuals:
    """Score residuals, (count - mean) / (1 + mean / theta), by stratum and as one distribution per gene."""

    strata: StratumSums
    values: np.ndarray  # genes by bins
    frequencies: np.ndarray
    totals: np.ndarray
    weight: np.ndarray
    means: np.ndarray
    dispersions: np.ndarray  # over all cells, whatever their type
    scale: np.ndarray  # observed over modelled variance
    skew: np.ndarray  # the slope of squared residuals on residuals
    square_noise: np.ndarray  # per unit of weight, the variance of squared residuals around that slope
    leak: np.ndarray  # the slope of test on train residuals within strata
    train_scale: np.ndarray
    train_ratio: np.ndarray


def summarise_residuals(
    data: HeldOut,
    strata: np.ndarray,
    design: np.ndarray | None,
    coefficients: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
) -> Residuals:
    """Summarise a fit, given its `weights` by stratum.

    With no design, `coefficients` are means at size factor 1, in rows through which the strata cycle.
    """
    sizes, means, dispersions = data.norm.sizes, data.norm.means, data.dispersions
    design = np.empty((len(strata), 0)) if design is None else np.ascontiguousarray(design)
    coefficients = np.ascontiguousarray(coefficients)
    spread = np.sqrt(means * (1 + means * data.norm.dispersions)) + 1
    bin_scales = 6 * (1 + means * dispersions) / spread
    n_strata = len(weights[0])

    def summarise(test: Block, train: Block | None = None) -> tuple[np.ndarray, ...]:
        cells = test.rows
        train = train or test._replace(indptr=np.zeros_like(test.indptr))
        order = rows_by_stratum(strata[cells], sizes[cells])
        model = (sizes[cells], design[cells], coefficients, dispersions, bin_scales)
        return residual_sums(test.arrays, train.arrays, order, strata[cells], n_strata, *model)

    folds = (data.test,) if data.train is None else (data.test, data.train)
    test_strata, train_strata, test_genes, by_feature, by_train, histogram = sum_blocks(
        summarise, *folds, task="testing"
    )
    n_cells = np.bincount(strata[rows_by_stratum(strata, sizes)], minlength=n_strata)

    weight, weight_squared = (part.sum(axis=0) for part in weights)
    train_ratio = ratio(train_strata[..., 0].sum(axis=0), weight)
    sums = StratumSums(
        *weights,
        test_strata[..., 0] - weights[0],
        np.maximum(test_strata[..., 1] + weights[1], 0),
        train_strata[..., 0] - train_ratio * weights[0],
    )
    values, frequencies = _distribution(
        histogram, int(n_cells.sum()), weight - test_genes[:, 0], weight_squared - test_genes[:, 1]
    )
    second = frequencies * values * values
    third, fourth = np.einsum("gb,gb->g", second, values), np.einsum("gb,gb,gb->g", second, values, values)
    scale, skew = ratio(sums.residual_squared.sum(axis=0), weight), ratio(third, second.sum(axis=1))
    steady = scale**2 * weight_squared
    square_noise = ratio(np.maximum(fourth - skew * third - steady, 2 * steady), weight)

    # Clustering sees log counts, so a leak is a covariance with those; it is put in units of train residuals.
    feature_means = train_strata[..., 1] / np.maximum(n_cells, 1)[:, None]
    with_test = by_feature[:, 0] - (feature_means * sums.residual).sum(axis=0)
    with_train = by_feature[:, 1] - train_ratio * by_feature[:, 2]
    with_train -= (feature_means * sums.train_residual).sum(axis=0)
    train_squared = by_train[:, 0] - 2 * train_ratio * by_train[:, 1] + train_ratio**2 * weight_squared
    train_scale = ratio(np.maximum(train_squared, 0), weight)
    bound = np.sqrt(ratio(scale, train_scale))
    leak = np.clip(ratio(with_test, with_train), -bound, bound)
    norm = data.norm
    return Residuals(
        sums,
        values,
        frequencies,
        norm.totals,
        weight,
        means,
        norm.dispersions,
        scale,
        skew,
        square_noise,
        leak,
        train_scale,
        train_ratio,
    )


def _distribution(
    histogram: np.ndarray, n_cells: int, zero_weight: np.ndarray, zero_squared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return bin means and sizes, with the zero counts as two more bins of the right mean and variance."""
    histogram = histogram.reshape(len(zero_weight), -1, 2)
    frequencies = histogram[..., 0]
    n_zeros = n_cells - frequencies.sum(axis=1)
    centre = ratio(zero_weight, n_zeros)
    spread = np.sqrt(np.maximum(ratio(zero_squared, n_zeros) - centre**2, 0))
    values = np.column_stack(
        [histogram[..., 1] / np.maximum(frequencies, 1), -centre - spread, -centre + spread]
    )
    return values, np.column_stack([frequencies, n_zeros / 2, n_zeros / 2])
