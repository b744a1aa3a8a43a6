"""Tests of linear hypotheses in any design."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from countsplit._core.de.anchors import Anchors, find_anchors
from countsplit._core.de.data import Estimates, HeldOut
from countsplit._core.de.guards import composition
from countsplit._core.de.intervals import StratumFit, errors_and_skew
from countsplit._core.de.likelihood import Likelihood, make_likelihood
from countsplit._core.de.newton import invert
from countsplit._core.de.nuisance import adjust_for_nuisance, residuals_at, score_test_at
from countsplit._core.de.residuals import Residuals
from countsplit._core.de.unbounded import PSEUDOCOUNT, empty_side, occupied_range, ran_off


def fit_and_test(
    data: HeldOut, design: np.ndarray, cells: np.ndarray, hypotheses: Sequence[np.ndarray], *, centre: bool
) -> tuple[np.ndarray, list[Estimates]]:
    """Fit a full-rank design to the masked `cells`, and test `hypothesis @ coefficients = 0` for each one.

    With `centre`, the effect that most genes share is put down to the size factors. A hypothesis of several
    rows reports as its effect the range of the fitted term, without an error.
    """
    anchors = find_anchors(design, cells & (data.norm.sizes > 0))
    gram = design[cells].T @ design[cells] / cells.sum()
    data, likelihood, start, fit = fit_all(data, design, cells, anchors, centre=centre)
    terms = [TestedTerm.of(data, likelihood, fit, rows, gram, centre=centre) for rows in hypotheses]
    # Only tests of one column need these.
    weights = cache(partial(likelihood.weights, fit))

    def test(term: TestedTerm) -> Estimates:
        null = likelihood.fit(start + term.offset, term.basis[:, : term.n_free])
        residuals = residuals_at(data, design, anchors, likelihood, null, term.basis[:, term.n_free :])
        return test_term(data, likelihood, term, fit, null, residuals, weights)

    return fit - _shared_part(hypotheses, terms), list(map(test, terms))


def fit_all(
    data: HeldOut, design: np.ndarray, cells: np.ndarray, anchors: Anchors, *, centre: bool
) -> tuple[HeldOut, Likelihood, np.ndarray, np.ndarray]:
    """Return the data with their final size factors, the likelihood, a constant fit and the maximum."""
    likelihood, gram = make_likelihood(data, design, anchors), design[cells].T @ design[cells] / cells.sum()
    intercept = np.linalg.solve(gram, design[cells].mean(axis=0))
    start = np.log(np.maximum(data.norm.totals / data.norm.sizes[cells].sum(), 1e-12))[:, None] * intercept
    every_direction = orthonormal(np.eye(len(gram)), gram)
    fit = likelihood.fit(start, every_direction)
    if centre and (sizes := composition.sizes_given_curves(data, design, anchors, fit)) is not None:
        data = data.with_norm(replace(data.norm, sizes=sizes))
        likelihood = make_likelihood(data, design, anchors)
        fit = likelihood.fit(fit, every_direction)
    return data, likelihood, start, fit


def test_term(
    data: HeldOut,
    likelihood: Likelihood,
    term: "TestedTerm",
    fit: np.ndarray,
    null: np.ndarray,
    residuals: Residuals,
    weights: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> Estimates:
    """Test a term from the `residuals` of its `null` fit, and estimate it from the full one."""
    hypothesis, n_free = term.hypothesis, term.n_free
    scores = score_test_at(likelihood, null, residuals, term.basis, n_free)
    log_expected = likelihood.log_expected(fit)
    effects, columns = (fit - term.offset) @ hypothesis.T, likelihood.centres @ np.linalg.pinv(hypothesis)
    unbounded = ran_off(term.variances, np.ptp(columns, axis=0))
    if len(hypothesis) > 1:
        ranges = occupied_range(columns @ effects.T, log_expected, residuals.totals)
        return Estimates(ranges, np.full(len(fit), np.nan), scores, unbounded)

    expected, over_null = np.exp(
        np.clip([log_expected, log_expected - likelihood.log_expected(null)], -50, 50)
    )
    full = StratumFit(expected, over_null, *weights(), term.contrasts)
    fitted = errors_and_skew(full, residuals.strata, effects[:, 0], scores, data.dispersions)
    values, span, totals = np.array([effects[:, 0], *fitted]), np.ptp(columns), residuals.totals[unbounded]
    stand_ins, term_values = (
        _stand_ins(effects[unbounded, 0], term.variances[unbounded, 0], span),
        columns @ effects[unbounded].T,
    )
    # Continuous columns can run off further than that undoes; the counts alone bound what they can show.
    alone = likelihood.log_expected(np.zeros_like(fit[unbounded])) + term_values
    alone += np.log(np.maximum(totals, PSEUDOCOUNT)) - logsumexp(alone, axis=0)
    bound = occupied_range(term_values, alone, totals) / span
    stand_ins[0] = np.clip(stand_ins[0], -bound, bound)
    values[:, unbounded] = stand_ins
    effects, errors, skew = values
    return Estimates(effects, errors, scores, unbounded, skew=skew)


class TestedTerm(NamedTuple):
    """What the full fit says about one hypothesis."""

    hypothesis: np.ndarray
    basis: np.ndarray
    offset: np.ndarray  # the coefficients that most genes share
    variances: np.ndarray
    contrasts: np.ndarray  # the first tested column after regression on the null model, strata by genes

    @property
    def n_free(self) -> int:
        """The number of leading directions of `basis` that span the null model."""
        return len(self.basis) - len(self.hypothesis)

    @classmethod
    def of(
        cls,
        data: HeldOut,
        likelihood: Likelihood,
        fit: np.ndarray,
        hypothesis: np.ndarray,
        gram: np.ndarray,
        *,
        centre: bool,
    ) -> "TestedTerm":
        """Regress the tested columns on the others, at the full fit."""
        basis, n_free = _nested_basis(hypothesis, gram), len(gram) - len(hypothesis)
        effects, tested = fit @ np.linalg.inv(basis)[n_free:].T, basis[:, n_free:]
        _, information, contrasts = adjust_for_nuisance(likelihood, fit, basis, n_free)
        covariance = invert(information)
        errors = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))
        shift = np.zeros(len(hypothesis))
        if centre:
            errors = composition.overall_errors(errors, data.norm, data.dispersions)
            shift = composition.shared_effects(effects, errors, np.ptp(likelihood.centres @ tested, axis=0))
        variances = np.abs(np.einsum("rs,gsr->gr", hypothesis @ tested, covariance @ (hypothesis @ tested).T))
        return cls(
            hypothesis, basis, tested @ shift, variances, contrasts[..., 0] / (hypothesis @ tested)[0, 0]
        )


def _shared_part(hypotheses: Sequence[np.ndarray], terms: list[TestedTerm]) -> np.ndarray:
    """Combine the offsets of hypotheses that may overlap."""
    rows = np.vstack(hypotheses)
    return np.linalg.lstsq(
        rows, np.concatenate([h @ term.offset for h, term in zip(hypotheses, terms, strict=True)])
    )[0]


def orthonormal(basis: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Make the design's columns orthonormal along `basis`, keeping the span of each leading set."""
    return basis @ np.linalg.inv(np.linalg.cholesky(basis.T @ gram @ basis)).T


def _nested_basis(hypothesis: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return directions that span the null model first, and then the tested part."""
    from scipy.linalg import null_space

    return orthonormal(np.hstack([null_space(hypothesis), np.linalg.pinv(hypothesis)]), gram)


def _stand_ins(effects: np.ndarray, variances: np.ndarray, span: float) -> np.ndarray:
    """Return effects, errors and skews as if the empty end of a column of this `span` had the pseudocount."""
    # The fit stopped on its way to infinity, with this many counts expected there.
    left = 1 / np.maximum(variances * span**2, 1 / PSEUDOCOUNT)
    log_expected, signs = np.log(left) + np.abs(effects) * span, np.sign(effects)
    level = empty_side(log_expected)
    expected = np.maximum(np.exp(log_expected + level), 1e-3)
    return np.array([-signs * level / span, expected**-0.5 / span, -signs * span])
