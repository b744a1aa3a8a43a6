"""Tests of linear hypotheses in any design."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from countsplit._core.arithmetic import ratio
from countsplit._core.glm.composition import shared_effect
from countsplit._core.glm.data import PSEUDOCOUNT, Estimates, HeldOut
from countsplit._core.glm.efficient import efficient_terms, residuals_at, score_test_at
from countsplit._core.glm.likelihood import Likelihood, make_likelihood
from countsplit._core.glm.newton import maximise, solve

# An error this large over the range of a column means that the fit ran off to infinity.
_UNBOUNDED_ERROR = 10.0


def fit_and_test(
    data: HeldOut, design: np.ndarray, cells: np.ndarray, hypotheses: Sequence[np.ndarray], *, centre: bool
) -> tuple[np.ndarray, list[Estimates]]:
    """Fit a full-rank design to the masked `cells`, and test `hypothesis @ coefficients = 0` for each one.

    With `centre`, the effect that most genes share is put down to the size factors. A hypothesis of several
    rows reports as its effect the range of the fitted term, without an error.
    """
    likelihood = make_likelihood(data, design, cells & (data.depth.sizes > 0))
    gram = design[cells].T @ design[cells] / cells.sum()
    intercept = np.linalg.solve(gram, design[cells].mean(axis=0))
    start = np.log(np.maximum(data.depth.totals / data.depth.sizes[cells].sum(), 1e-12))[:, None] * intercept
    genes, every_direction = np.flatnonzero(data.depth.totals), _orthonormal(np.eye(len(gram)), gram)
    fit = maximise(likelihood, start, every_direction, genes)
    # Along a continuous column, strong effects bend a weighted total in ways that no shift can undo.
    if centre and (sizes := likelihood.fitted_sizes(fit)) is not None:
        data = data.with_depth(replace(data.depth, sizes=sizes))
        likelihood = make_likelihood(data, design, cells & (data.depth.sizes > 0))
        fit = maximise(likelihood, fit, every_direction, genes)
    terms = [_TestedTerm.of(likelihood, fit, rows, gram, centre=centre) for rows in hypotheses]

    scatter, results = residuals_at(likelihood, replace(data, train=None), fit).strata, []
    for hypothesis, term in zip(hypotheses, terms, strict=True):
        n_free = len(gram) - len(hypothesis)
        null = maximise(likelihood, start + term.offset, term.basis[:, :n_free], genes)
        # Residuals that scatter more than theta allows widen the interval, as in a sandwich estimate.
        inflation = ratio(
            *((term.squares * part).sum(axis=0) for part in (scatter.residual_squared, scatter.weight))
        )
        columns = likelihood.centres @ np.linalg.pinv(hypothesis)
        effect, error, unbounded = _effect_sizes(
            (fit - term.offset) @ hypothesis.T, term.variances, inflation, columns
        )
        scores = score_test_at(likelihood, null, term.basis, n_free)
        results.append(Estimates(effect, error, scores, 2 * ndtr(-np.abs(scores)), unbounded))
    return fit - _shared_part(hypotheses, terms), results


class _TestedTerm(NamedTuple):
    """What the full fit says about one hypothesis."""

    basis: np.ndarray
    offset: np.ndarray  # the coefficients that most genes share
    variances: np.ndarray
    squares: np.ndarray  # of the first tested column, strata by genes

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        fit: np.ndarray,
        hypothesis: np.ndarray,
        gram: np.ndarray,
        *,
        centre: bool,
    ) -> "_TestedTerm":
        basis, n_free = _nested_basis(hypothesis, gram), len(gram) - len(hypothesis)
        effects, tested = fit @ np.linalg.inv(basis)[n_free:].T, basis[:, n_free:]
        _, information, contrasts = efficient_terms(likelihood, fit, basis, n_free)
        covariance = solve(information, np.broadcast_to(np.eye(len(hypothesis)), information.shape))
        errors = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))
        shift = _shared_effects(effects, errors, likelihood, tested) if centre else np.zeros(len(hypothesis))
        variances = np.abs(np.einsum("rs,gsr->gr", hypothesis @ tested, covariance @ (hypothesis @ tested).T))
        return cls(basis, tested @ shift, variances, contrasts[..., 0] ** 2)


def _shared_part(hypotheses: Sequence[np.ndarray], terms: list[_TestedTerm]) -> np.ndarray:
    """Combine the offsets of hypotheses that may overlap."""
    rows = np.vstack(hypotheses)
    return np.linalg.lstsq(
        rows, np.concatenate([h @ term.offset for h, term in zip(hypotheses, terms, strict=True)])
    )[0]


def _orthonormal(basis: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Make the design's columns orthonormal along `basis`, keeping the span of each leading set."""
    return basis @ np.linalg.inv(np.linalg.cholesky(basis.T @ gram @ basis)).T


def _nested_basis(hypothesis: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return directions that span the null model first, and then the tested part."""
    from scipy.linalg import null_space

    return _orthonormal(np.hstack([null_space(hypothesis), np.linalg.pinv(hypothesis)]), gram)


def _shared_effects(
    effects: np.ndarray, errors: np.ndarray, likelihood: Likelihood, tested: np.ndarray
) -> np.ndarray:
    """Find each tested column's shared effect, in units of its range so that effects are fold changes."""
    depth = likelihood.data.depth
    # Errors from the working theta would overstate how well a gene with unmodelled variation is measured.
    widening = np.sqrt(
        (1 + depth.means * depth.dispersions) / (1 + depth.means * likelihood.data.dispersions)
    )
    ranges = np.ptp(likelihood.centres @ tested, axis=0)
    return np.array(
        [
            shared_effect(effect * span, error * span * np.maximum(widening, 1)) / span
            for effect, error, span in zip(effects.T, errors.T, ranges, strict=True)
        ]
    )


def _effect_sizes(
    effects: np.ndarray, variances: np.ndarray, inflation: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return effects, errors, and whether the effect of these `columns` ran off to infinity."""
    ranges = np.ptp(columns, axis=0)
    unbounded = variances * ranges**2 > _UNBOUNDED_ERROR**2
    # The fit stopped with 1 / variance counts expected on the empty side; step back to the pseudocount.
    overshoot = np.where(unbounded, np.log(np.maximum(variances * ranges**2 * PSEUDOCOUNT, 1)) / ranges, 0)
    effects = np.sign(effects) * np.maximum(np.abs(effects) - overshoot, 0)
    if len(ranges) > 1:
        return np.ptp(effects @ columns.T, axis=1), np.full(len(effects), np.nan), unbounded.any(axis=1)
    errors = np.where(
        unbounded, PSEUDOCOUNT**-0.5 / ranges, np.sqrt(variances * np.maximum(inflation, 1)[:, None])
    )
    return effects[:, 0], errors[:, 0], unbounded[:, 0]
