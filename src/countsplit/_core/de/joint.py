"""The p-value of several columns together.

The score statistic is a sum over pairs of cells, of their residuals times their entry of the hat matrix.
Pairs of a cell with itself measure only its noise, and are left out. The rest has mean 0 under the null, and
a scaled chi-square law is matched to its variance and skewness.
"""

import numpy as np

from countsplit._core.arithmetic import ratio
from countsplit._core.de.guards import best_direction, variance
from countsplit._core.de.newton import solve
from countsplit._core.de.pvalues import as_deviates, log_chi2_tail
from countsplit._core.de.residuals import Residuals


def joint_deviates(
    residuals: Residuals,
    contrasts: np.ndarray,
    information: np.ndarray,
    statistic: np.ndarray,
    best: np.ndarray,
    plain: np.ndarray,
) -> np.ndarray:
    """Return the normal deviate of the two-sided p-value of each gene's score `statistic`.

    `contrasts` are the tested columns as strata by genes by columns, and `best` is the deviate of
    their best combination, tested as if it had been chosen in advance.
    """
    strata, n_columns = residuals.strata, information.shape[1]
    by_gene = contrasts.transpose(1, 2, 0)
    solved = solve(information, by_gene)
    leverage = np.einsum("gtu,gtu->ug", by_gene, solved)
    # The means of strata miss what a continuous column does within them.
    completion = ratio(np.full(1, n_columns), (leverage * strata.weight).sum(axis=0))
    leverage *= completion
    between_cells = statistic - ratio((leverage * strata.residual_squared).sum(axis=0), residuals.scale)

    ratios = variance.stratum_ratios(residuals, plain)
    covariance = (solved * (strata.weight * ratios * completion).T[:, None]) @ by_gene.transpose(0, 2, 1)
    squared = covariance @ covariance
    third, fourth, sixth = (_power_sum(residuals, power) for power in (3, 4, 6))
    second = 2 * np.einsum("gtt->g", squared) * (1 - fourth)
    triangles = 8 * np.einsum("gst,gts->g", squared, covariance) * (1 - 3 * fourth + 2 * sixth)
    crowding = (strata.weight * ratios**3 * leverage**2).sum(axis=0) * strata.weight.sum(axis=0)
    cumulant = triangles + 4 * crowding * (third**2 - sixth)
    df = np.clip(ratio(8 * second**3, cumulant**2), 1e-6, 1e6)
    log_p = log_chi2_tail(df + between_cells * np.sqrt(ratio(2 * df, second)), df)
    return as_deviates(best_direction.at_least_single(log_p, best, n_columns))


def _power_sum(residuals: Residuals, power: int) -> np.ndarray:
    """Return the sum of a power of the residuals, scaled so that their squares add up to 1."""
    squares, powers = ((residuals.frequencies * residuals.values**p).sum(axis=1) for p in (2, power))
    return ratio(powers, squares ** (power / 2))
