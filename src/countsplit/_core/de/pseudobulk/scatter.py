"""How samples scatter along the tested columns, and what that says about tau, their variance.

Around a fit, the model is taken as normal. Each sample's residuals are projected on its own part of the
tested columns, and only the variance of these projections follows tau. So a sample is one replicate of a
slope, however many bins it fills.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from countsplit._core.arithmetic import ratio
from countsplit._core.de.pseudobulk.fit import centred, whitened
from countsplit._core.de.pseudobulk.pooling import Units
from countsplit._kernels.pseudobulk import refit_at_variances

# The values of tau, on the scale of natural logs, over which results are averaged.
TAUS = np.geomspace(1e-4, 100, 21)
_NEGLIGIBLE = 1e-10


class Scatter(NamedTuple):
    """Projections, as genes by pairs of a sample and a direction. Their variance is 1 under the fit."""

    residuals: np.ndarray
    design: np.ndarray  # with a last axis for the whitened coefficients, of which the tested come last
    df: np.ndarray  # 1, or less where a sample does not span the tested columns
    sampling: np.ndarray  # the variance that more cells would remove
    per_tau: np.ndarray  # the variance that one unit of tau adds
    roots: np.ndarray  # for each gene, the map from whitened tested coefficients to the design's
    drift: np.ndarray  # for each gene, the step of the whitened coefficients that undoes chance skew


class Profile(NamedTuple):
    """The generalised least squares fit at each of `TAUS`, as genes by taus, in whitened units."""

    log_likelihood: np.ndarray  # restricted
    steps: np.ndarray  # from the fitted coefficients
    covariances: np.ndarray
    variances: np.ndarray  # of the projections


def tested_contrasts(units: Units, n_tested: int) -> np.ndarray:
    """Return the tested columns after regression on the others, by weights that all genes share.

    By a gene's own weights, its lack of fit to the covariates would pass for scatter between samples.
    """
    basis = whitened(units, units.exposures[None])[0][0]
    return ratio(basis[..., -n_tested:], np.sqrt(units.exposures)[..., None])


def project(
    units: Units,
    means: np.ndarray,
    dispersions: np.ndarray,
    between: np.ndarray,
    contrasts: np.ndarray,
    scales: np.ndarray,
) -> Scatter:
    """Project on `contrasts`, which are samples by slots by directions.

    `between` is the part of `dispersions` that tau replaces; `scales` (samples by directions) multiply tau.
    """
    n_tested, weights = contrasts.shape[2], means / (1 + dispersions * means)
    basis, roots = whitened(units, weights)
    residuals, drift = _on_log_scale(units.counts, means, dispersions, between * weights)
    drift = np.einsum("gdsp,gds->gp", basis, drift)
    residuals -= np.einsum("gdsp,gp->gds", basis, np.einsum("gdsp,gds->gp", basis, residuals))

    # The orthonormal columns nearest to each sample's part, so that all samples speak of the same directions.
    tested = centred(units._replace(columns=contrasts), weights) * np.sqrt(weights)[..., None]
    squares, axes = np.linalg.eigh(tested.mT @ tested)
    lengths = np.sqrt(
        np.where(squares > _NEGLIGIBLE * squares.max(axis=(1, 2), keepdims=True), squares, np.inf)
    )
    frames = tested @ (axes / lengths[..., None, :]) @ axes.mT
    df = np.square(frames).sum(axis=2)
    per_tau = ratio(np.einsum("gdst,gds->gdt", frames**2, weights), df)
    projected = np.einsum("gdst,gds->gdt", frames, residuals)
    parts = (projected, frames.mT @ basis, df, 1 - between * per_tau, per_tau * scales)
    flat = [part.reshape(len(part), -1, *part.shape[3:]) for part in parts]
    return Scatter._make([*flat, roots[:, -n_tested:, -n_tested:], drift])


def _deviance_residuals(counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Unlike Pearson's, these do not level off as a count falls far below its mean."""
    half = xlogy(counts, ratio(counts, means))
    half -= (counts + 1 / dispersions) * (np.log1p(dispersions * counts) - np.log1p(dispersions * means))
    return np.copysign(np.sqrt(2 * half.clip(0)), counts - means)


def _on_log_scale(
    counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return residuals, and the drift of each from what the fit saw and the NB law expects.

    Samples differ by factors. So as the `share` of a count's variance that lies between them grows, deviance
    residuals turn into those of the NB law's stabilising transform, which tends to the log. A fit sees
    Pearson's, by which one high sample moves it further than tau allows for. The drift takes that back,
    except for the quarter of the law's skewness by which the two are expected to differ.
    """
    deviance = _deviance_residuals(counts, means, dispersions)
    deviations = np.sqrt(means * (1 + dispersions * means))
    stable = np.arcsinh(np.sqrt(dispersions * counts)) - np.arcsinh(np.sqrt(dispersions * means))
    stable *= 2 / np.sqrt(dispersions)
    pearson, skewness = ratio(counts - means, deviations), ratio(1 + 2 * dispersions * means, deviations)
    # The transform overrates a zero among small counts, so residuals turn to it later than the drift does.
    return deviance + share**2 * (stable - deviance), share * (stable - pearson + skewness / 4)


def principal_directions(residuals: np.ndarray) -> np.ndarray:
    """Return the axes of residuals given as genes by samples by columns, with the same say for every gene."""
    products = residuals.mT @ residuals
    return np.linalg.eigh(ratio(products, np.trace(products, axis1=1, axis2=2)[:, None, None]).sum(axis=0))[1]


def profile(scatter: Scatter) -> Profile:
    """Refit at every tau."""
    residuals, design, df, sampling, per_tau, *_ = scatter
    variances = sampling[:, None] + TAUS[:, None] * per_tau[:, None]
    deviance, steps, covariances = refit_at_variances(
        *map(np.ascontiguousarray, (residuals, design, df, variances))
    )
    return Profile(-deviance / 2, steps, covariances, variances)


def scale_scores(scatter: Scatter, fits: Profile) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the information for the log of each projection's scale, at every tau."""
    design = scatter.design[:, None]
    squares = np.square(scatter.residuals[:, None] - fits.steps @ scatter.design.mT) / fits.variances
    expected = scatter.df[:, None] - (design @ fits.covariances * design).sum(axis=3) / fits.variances
    share = 1 - scatter.sampling[:, None] / fits.variances
    return share * (squares - expected), share**2 * expected
