"""The efficient score of some columns of a design, and its test at the null fit."""

import numpy as np

from countsplit._core.de.anchors import Anchors
from countsplit._core.de.data import HeldOut
from countsplit._core.de.joint import joint_deviates
from countsplit._core.de.likelihood import Likelihood, cell_model
from countsplit._core.de.newton import gene_batches, solve
from countsplit._core.de.residuals import Residuals, summarise_residuals
from countsplit._core.de.score import score_test


def residuals_at(
    data: HeldOut,
    design: np.ndarray,
    anchors: Anchors,
    likelihood: Likelihood,
    null: np.ndarray,
    tested: np.ndarray,
) -> Residuals:
    """Summarise the residuals of a null fit, in the strata that bear on the `tested` directions."""
    # The columns are orthogonal, so a level that a contrast leaves out has zeros there.
    bearing = np.abs(likelihood.centres @ tested).max(axis=1) > 1e-9
    weight, squared = (part * bearing[:, None] for part in likelihood.weights(null))
    strata = np.where(bearing[anchors.strata], anchors.strata, -1)
    return summarise_residuals(data, strata, *cell_model(design, anchors, null), (weight, squared))


def adjust_for_nuisance(
    likelihood: Likelihood, fit: np.ndarray, basis: np.ndarray, n_free: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the score, information and stratum values of the tested columns, with the rest regressed out."""
    centres, free, tested = likelihood.centres @ basis, slice(n_free), slice(n_free, None)
    pieces = []
    for genes in gene_batches(np.arange(len(fit)), len(basis)):
        gradient, information = likelihood.derivatives(fit[genes], genes, basis, expected=True)
        slopes = solve(information[:, free, free], information[:, free, tested])
        score = gradient[:, tested] - np.einsum("gf,gft->gt", gradient[:, free], slopes)
        left = information[:, tested, tested] - information[:, tested, free] @ slopes
        pieces.append((score, left, centres[:, tested] - centres[:, free] @ slopes))
    score, left, contrasts = map(np.concatenate, zip(*pieces, strict=True))
    return score, left, contrasts.transpose(1, 0, 2)


def score_test_at(
    likelihood: Likelihood, null: np.ndarray, residuals: Residuals, basis: np.ndarray, n_free: int
) -> np.ndarray:
    """Test all but the first `n_free` columns of `basis`; return signed normal deviates."""
    score, information, contrasts = adjust_for_nuisance(likelihood, null, basis, n_free)
    n_columns = score.shape[1]
    direction = np.ones_like(score) if n_columns == 1 else solve(information, score[..., None])[..., 0]
    along = np.einsum("gs,gst,gt->g", direction, information, direction)
    # Where the null model already fits a gene's only counts, nothing is left to test.
    testable = np.trace(information, axis1=1, axis2=2) > 1e-3
    test = score_test(
        residuals,
        residuals.strata,
        np.ascontiguousarray(np.einsum("ugt,gt->ug", contrasts, direction)),
        np.where(testable, np.einsum("gt,gt->g", score, direction), 0),
        np.maximum(along, 0),
        n_columns,
    )
    if n_columns == 1:
        return test.deviates
    return joint_deviates(residuals, contrasts, information, test.statistic, test.deviates, test.plain)
