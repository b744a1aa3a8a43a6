"""Small fits across genes, of which a test makes hundreds."""

import math

import numpy as np

from countsplit._kernels import kernel


@kernel
def fit_mixture(
    values: np.ndarray, variances: np.ndarray, centre: float, changed_share: float, stray: float, n_steps: int
) -> tuple[float, float]:
    """Fit unchanged, changed and stray genes by EM. Return the first centre and the log likelihood."""
    other, spread, fit = centre, 4.0 * len(values) / (1.0 / variances).sum(), 0.0
    heights, weights = 1.0 / np.sqrt(2.0 * math.pi * variances), np.empty(len(values))
    for step in range(n_steps):
        own_weight = own_sum = other_weight = other_sum = changed = 0.0
        for gene in range(len(values)):
            value, precision, wider = values[gene], 1.0 / variances[gene], 1.0 / (variances[gene] + spread)
            first = (1.0 - changed_share) * heights[gene] * math.exp(-0.5 * (value - centre) ** 2 * precision)
            second = 0.0
            if changed_share > 0.0:
                second = changed_share * math.exp(-0.5 * (value - other) ** 2 * wider)
                second *= math.sqrt(wider / (2.0 * math.pi))
            inverse = 1.0 / (first + second + stray)
            if step == n_steps - 1:
                fit -= math.log(inverse)
            own, of_changed = first * inverse * precision + 1e-300, second * inverse * wider + 1e-300
            own_weight, own_sum = own_weight + own, own_sum + own * value
            other_weight, other_sum = other_weight + of_changed, other_sum + of_changed * value
            changed, weights[gene] = changed + second * inverse, of_changed * wider
        centre, other = own_sum / own_weight, other_sum / other_weight
        changed_share, surplus, total = min(changed / len(values), 0.45), 0.0, 0.0
        for gene in range(len(values)):
            surplus += weights[gene] * ((values[gene] - other) ** 2 - variances[gene])
            total += weights[gene]
        spread = max(surplus / total, 0.0)
    return centre, fit


@kernel
def weighted_trend(
    first: np.ndarray,
    second: np.ndarray,
    excess: np.ndarray,
    noise: np.ndarray,
    room: np.ndarray,
    floor: float,
) -> tuple[float, float, float, float, float]:
    """Fit excess ~ N(a first + b second, noise + variance room) in two rounds of moments.

    Return a, b and the variance, and the z-scores of the trend and of the variance.
    """
    a = b = variance = surplus = trend_square = surplus_square = 0.0
    for _ in range(2):
        xx, xy, yy, xe, ye = 1e-2, 0.0, 1e-2, 0.0, 0.0
        for gene in range(len(excess)):
            x, y, weight = first[gene], second[gene], 1.0 / (noise[gene] + floor + variance * room[gene])
            xx, xy, yy = xx + weight * x * x, xy + weight * x * y, yy + weight * y * y
            xe, ye = xe + weight * x * excess[gene], ye + weight * y * excess[gene]
        a, b = (yy * xe - xy * ye) / (xx * yy - xy * xy), (xx * ye - xy * xe) / (xx * yy - xy * xy)
        surplus = available = trend_square = surplus_square = 0.0
        for gene in range(len(excess)):
            total, trend = noise[gene] + floor + variance * room[gene], a * first[gene] + b * second[gene]
            leverage = room[gene] / total**2
            surplus += leverage * (min((excess[gene] - trend) ** 2, 25.0 * total) - noise[gene])
            available += leverage * room[gene]
            trend_square += trend**2 / noise[gene]
            surplus_square += (leverage * noise[gene]) ** 2
        variance = max(surplus / available, 0.0)
    return a, b, variance, math.sqrt(trend_square), surplus / math.sqrt(surplus_square)
