"""The score test of one contrast, with its variance and tail taken from each gene's own residuals."""

from typing import NamedTuple

import numpy as np

from countsplit._core.arithmetic import ratio
from countsplit._core.de.guards import leak, noisy_side, tail, variance
from countsplit._core.de.residuals import Residuals, StratumSums


class ScoreTest(NamedTuple):
    """One test of every gene."""

    deviates: np.ndarray  # signed, and normal under the null
    statistic: np.ndarray  # the squared score over its pooled variance
    plain: np.ndarray  # the gene's mean does not clearly differ


def score_test(
    residuals: Residuals,
    sums: StratumSums,
    contrasts: np.ndarray,
    score: np.ndarray,
    information: np.ndarray,
    n_columns: int = 1,
) -> ScoreTest:
    """Test one column, or one combination of columns.

    `contrasts` (strata by genes) is the tested column after regression on the null model. A test of
    `n_columns` columns passes the combination of them that fits best.
    """
    pooled = residuals.scale * information
    sides = np.array([np.maximum(contrasts, 0), np.minimum(contrasts, 0)])
    shares = ratio(sums.weight, sums.weight.sum(axis=0))
    parts = (sides**2 * sums.weight).sum(axis=1)

    plain = variance.plain_genes(score, pooled, n_columns)
    ratios = variance.side_ratios(residuals, sums, sides, plain)
    error = np.sqrt(pooled * ratio((parts * ratios).sum(axis=0), parts.sum(axis=0)))
    guarded = leak.without_leak(score, information, residuals, sums, contrasts, n_columns)
    stretch = noisy_side.larger_jumps(residuals, ratios)
    z = noisy_side.restore_variance(ratio(guarded, error), error, residuals, sides, shares, ratios, stretch)
    deviates = tail.saddlepoint(z, residuals, contrasts, shares, ratios, stretch, n_columns)
    return ScoreTest(np.copysign(deviates, score), ratio(guarded**2, pooled), plain)
