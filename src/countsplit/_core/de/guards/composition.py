"""Undoing the shift that markers cause in size factors.

Where a type raises some genes, its size factors rise too, and every other gene seems to fall. The shift is
the log fold change that most genes share.
"""

from dataclasses import replace

import numpy as np

from countsplit._core.arithmetic import beyond
from countsplit._core.de.anchors import Anchors
from countsplit._core.de.data import HeldOut
from countsplit._core.de.likelihood import fitted_sizes
from countsplit._core.size_factors import Normalization
from countsplit._kernels.across_genes import fit_mixture

# The best measured genes; the others add time but little precision.
_N_GENES = 2000
_N_STEPS = 25
# The density of strong markers, per log unit; they say nothing about the centre.
_STRAY_DENSITY = 0.01
# The gain in log likelihood from which a group of slightly changed genes is believed.
_CLEAR_GAIN = 5.0
# The standard errors within which a centre, or a spread of effects, may be chance.
_CLEAR_ERRORS = 2.0
# Effects that truly spread further than this have no unchanged bulk, so the shift fades out.
_BULK_SPREAD = 0.5


def shared_effect(effects: np.ndarray, errors: np.ndarray) -> float:
    """Return the centre of the unchanged genes, in a mixture with strongly and slightly changed ones."""
    best = np.argsort(errors)[:_N_GENES]
    best = best[np.isfinite(errors[best])]
    if not len(best):
        return 0.0
    values, noise = effects[best], errors[best]
    mode = _mode(values, noise)
    variances = noise**2 + small_differences(values, noise, mode)
    centre = beside_slight_changes(values, variances, *_fit_mixture(values, variances, mode, 0.0))
    return if_bulk(if_clear(centre, variances), values, noise)


def _mode(values: np.ndarray, noise: np.ndarray) -> float:
    """Markers that all move one way would pull a median, and widen the spread on their side."""
    grid = np.quantile(values, np.linspace(0.1, 0.9, 33))
    return grid[(np.maximum(1 - ((values - grid[:, None]) / noise) ** 2 / 6, 0) ** 2).sum(axis=1).argmax()]


def small_differences(values: np.ndarray, noise: np.ndarray, mode: float) -> float:
    """Return the variance by which most real genes differ, which widens the noise of the best measured."""
    spread = 1.48 * min(
        np.quantile(np.abs(values[side] - mode), 0.5, weights=noise[side] ** -2, method="inverted_cdf")
        for side in (values >= mode, values <= mode)
    )
    return max(spread**2 - 1 / np.mean(noise**-2), 0)


def beside_slight_changes(values: np.ndarray, variances: np.ndarray, alone: float, plain_fit: float) -> float:
    """Refit the centre beside a group of slightly changed genes, as far as that fits better."""
    mixed, mixed_fit = _fit_mixture(values, variances, alone, changed_share=0.2)
    return float(alone + (mixed - alone) * beyond(mixed_fit - plain_fit, _CLEAR_GAIN))


def if_clear(centre: float, variances: np.ndarray) -> float:
    """Drop a centre within its own error: noise that all genes would share, and a joint test would add up."""
    return centre * float(beyond(abs(centre) * np.sqrt((1 / variances).sum()), _CLEAR_ERRORS))


def if_bulk(centre: float, values: np.ndarray, noise: np.ndarray) -> float:
    """Fade the centre out where effects truly spread so far that there is no unchanged bulk."""
    scatter = 1.48 * np.median(np.abs(values - centre))
    real_variance = max(scatter**2 - (_CLEAR_ERRORS * np.median(noise)) ** 2, 0)
    return float(centre / (1 + (real_variance / _BULK_SPREAD**2) ** 2))


def _fit_mixture(
    values: np.ndarray, variances: np.ndarray, centre: float, changed_share: float
) -> tuple[float, float]:
    """Return the centre and the log likelihood. Changed genes have their own mean and spread."""
    values, variances = np.asarray(values, float), np.asarray(variances, float)
    return fit_mixture(values, variances, float(centre), changed_share, _STRAY_DENSITY, _N_STEPS)


def shared_effects(effects: np.ndarray, errors: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Find each column's shared effect, in units of its range so that effects are fold changes."""
    return np.array(list(map(shared_effect, (effects * ranges).T, (errors * ranges).T))) / ranges


def overall_errors(errors: np.ndarray, norm: Normalization, working: np.ndarray) -> np.ndarray:
    """Widen errors from the `working` dispersions, which overrate a gene with unmodelled variation."""
    widening = np.sqrt((1 + norm.means * norm.dispersions) / (1 + norm.means * working))
    return errors * np.maximum(widening, 1)[:, None]


def sizes_given_curves(
    data: HeldOut, design: np.ndarray, anchors: Anchors, fit: np.ndarray
) -> np.ndarray | None:
    """Refit size factors along a continuous column, where strong effects bend them beyond any shift."""
    return None if anchors.is_discrete else fitted_sizes(data, design, anchors, fit)


def align_groups(
    norm: Normalization, groups: np.ndarray, expected: np.ndarray | None = None
) -> Normalization:
    """Rescale each group's size factors so that most genes do not differ from the largest group.

    `expected` holds, as groups by genes, the factors by which covariates alone would raise the counts.
    """
    used = groups >= 0
    exposures = np.bincount(groups[used], norm.sizes[used], len(norm.group_totals))
    n_cells = np.bincount(groups[used], norm.sizes[used] > 0, len(exposures))
    genes, reference = norm.means > 0, int(exposures.argmax())

    def log_means(group: int) -> tuple[np.ndarray, np.ndarray]:
        own = exposures[group] * (1 if expected is None else np.maximum(expected[group, genes], 1e-6))
        variance = 1 / (norm.means[genes] * own) + norm.dispersions[genes] / n_cells[group]
        return np.log((norm.group_totals[group, genes] + 0.5) / own), variance

    base, base_variance = log_means(reference)
    shifts = np.zeros(len(exposures))
    for group in np.flatnonzero((exposures > 0) & (np.arange(len(exposures)) != reference)).tolist():
        values, variance = log_means(group)
        shifts[group] = shared_effect(values - base, np.sqrt(variance + base_variance))
    return replace(norm, sizes=norm.sizes * np.where(used, np.exp(shifts[groups]), 1))
