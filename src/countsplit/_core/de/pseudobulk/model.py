"""The pseudobulks of one comparison, fitted with each gene's own variance between samples."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from countsplit._core.arithmetic import beyond, ratio
from countsplit._core.de.guards import replicates
from countsplit._core.de.newton import solve
from countsplit._core.de.pseudobulk.fit import Fit, fit_units
from countsplit._core.de.pseudobulk.moderation import log_posterior
from countsplit._core.de.pseudobulk.pooling import Units
from countsplit._core.de.pseudobulk.scatter import (
    TAUS,
    Scatter,
    principal_directions,
    profile,
    project,
    scale_scores,
    tested_contrasts,
)
from countsplit._parallel import thread_map

_BATCH_VALUES = 2**19
_STARTING_TAU = 0.03
# The scales of samples and directions take this many scoring steps, on this many of the most abundant genes.
_N_STEPS, _N_PILOT_GENES = 3, 300
_MAX_STEP = 4.0
# Scales are believed once their variance is this many times that of their errors.
_UNEQUAL = 2.0
# Small p-values rest on taus well above a gene's typical one, so the likelihood ratio is also taken there.
_FAR = 10.0


class Alternative(NamedTuple):
    """Each gene's fit, and what becomes of its tested coefficients at each of `TAUS`."""

    fit: Fit
    log_posterior: np.ndarray  # genes by taus
    effects: np.ndarray  # genes by taus by tested columns
    variances: np.ndarray


class Model:
    """A gene's variance in a sample and a direction is its tau times a scale that all genes share.

    So a side or a sample that is noisier than the others counts as such, and donors may differ along one
    direction alone, such as the slope of a curve.
    """

    def __init__(self, units: Units, cell_dispersions: np.ndarray, n_tested: int) -> None:
        self.units, self.cell_dispersions, self.n_tested = units, cell_dispersions, n_tested
        self.totals = units.counts.sum(axis=(1, 2))
        self.genes, self.taus = np.arange(len(self.totals)), np.full(len(self.totals), _STARTING_TAU)
        self.contrasts, self.scales = (
            tested_contrasts(units, n_tested),
            np.ones((len(units.exposures), n_tested)),
        )

        pilot = np.argsort(-self.totals, kind="stable")[:_N_PILOT_GENES]
        (residuals,) = self._by_batch(lambda genes: (self._fit(genes)[1].residuals,), pilot)
        self.contrasts = self.contrasts @ principal_directions(residuals.reshape(len(pilot), -1, n_tested))
        for _ in range(_N_STEPS):
            estimates = self._score_scales(pilot)
            self._set_scales(*(values for values, _ in estimates))
        self._set_scales(*(if_real(*estimate) for estimate in estimates))
        # The normal approximation holds only near the fit, so the final one is at each gene's typical tau.
        self.taus[np.setdiff1d(self.genes, pilot)] = np.median(self.taus[pilot])
        (log_likelihood,) = self._by_batch(lambda genes: profile(self._fit(genes)[1])[:1], self.genes)
        self._learn_taus(self.genes, log_likelihood)

    def alternative(self) -> Alternative:
        """Fit every gene with the tested coefficients free."""

        def fit(genes: np.ndarray) -> tuple:
            found, scatter = self._fit(genes)
            fits, tested, roots = profile(scatter), slice(-self.n_tested, None), scatter.roots[:, None]
            steps = fits.steps + scatter.drift[:, None]
            effects = found.coefficients[:, None, tested] + steps[..., tested] @ scatter.roots.mT
            variances = (roots @ fits.covariances[..., tested, tested] * roots).sum(axis=3)
            return *found, fits.log_likelihood, effects, variances

        *found, log_likelihood, effects, variances = self._by_batch(fit, self.genes)
        return Alternative(Fit(*found), log_posterior(log_likelihood, self.totals), effects, variances)

    def test(self, alternative: Alternative, null_effects: np.ndarray) -> list[np.ndarray]:
        """Return the chi-square statistic at each tau, and the share of it left without the best sample.

        It is Wald's, scaled down to the likelihood ratio where that is smaller. Wald's runs away as one side
        loses its counts, and the ratio overrates a few high samples against many.
        """
        free, tested = np.split(self.units.columns, [-self.n_tested], axis=2)

        def against_null(genes: np.ndarray, factor: float) -> tuple[Scatter, np.ndarray, np.ndarray]:
            """Return the scatter, Wald's statistic and each sample's evidence, at `factor` times tau."""
            units, dispersions, scatter_at = self._prepare(genes, factor)
            known = Fit(*(part[genes] for part in alternative.fit))
            fit = known if factor == 1 else fit_units(units, dispersions)
            null = fit_units(units._replace(columns=free), dispersions, tested @ null_effects)
            # Fitted near zero, a side would have no weight, and the clearest markers no Wald statistic.
            scatter = scatter_at(np.maximum(fit.means, null.means))
            at_fit = (fit.coefficients[:, None, -self.n_tested :] - null_effects) @ np.linalg.inv(
                scatter.roots
            ).mT
            return scatter, np.square(at_fit).sum(axis=(1, 2)), 2 * (fit.log_likelihood - null.log_likelihood)

        def compare(genes: np.ndarray) -> tuple:
            scatter, at_fit, by_sample = against_null(genes, 1)
            _, at_far, by_sample_far = against_null(genes, _FAR)
            evidence = by_sample.sum(axis=1).clip(0)
            effects = (alternative.effects[genes] - null_effects) @ np.linalg.inv(scatter.roots).mT
            covariances = profile(scatter).covariances[..., -self.n_tested :, -self.n_tested :]
            flat = solve(
                covariances.reshape(-1, self.n_tested, self.n_tested), effects.reshape(-1, self.n_tested, 1)
            )
            wald = (effects * flat.reshape(effects.shape)).sum(axis=2)
            near = replicates.at_most_likelihood_ratio(wald, at_fit, evidence)
            far = replicates.at_most_likelihood_ratio(wald, at_far, by_sample_far.sum(axis=1).clip(0))
            way = np.interp(np.log(TAUS / self.taus[genes, None]), (0, np.log(_FAR)), (0, 1))
            return near + way * (far - near), ratio(evidence - by_sample.max(axis=1), evidence).clip(0, 1)

        return self._by_batch(compare, self.genes)

    def _learn_taus(self, genes: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
        posterior = np.exp(log_posterior(log_likelihood, self.totals[genes]))
        self.taus[genes] = np.exp(posterior @ np.log(TAUS))
        return posterior

    def _score_scales(self, pilot: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the log scales after one scoring step, and their precisions: by sample, and by direction."""

        def derivatives(genes: np.ndarray) -> tuple:
            scatter = self._fit(genes)[1]
            fits = profile(scatter)
            return fits.log_likelihood, *scale_scores(scatter, fits)

        log_likelihood, *parts = self._by_batch(derivatives, pilot)
        posterior = self._learn_taus(pilot, log_likelihood)
        score, information = (np.tensordot(posterior, part).reshape(self.scales.shape) for part in parts)
        estimates = []
        for axis in (1, 0):
            factor = np.clip(1 + ratio(score.sum(axis), information.sum(axis)), 1 / _MAX_STEP, _MAX_STEP)
            estimates.append((np.log(self.scales.mean(axis) * factor), information.sum(axis) / 2))
        return estimates

    def _set_scales(self, by_sample: np.ndarray, by_direction: np.ndarray) -> None:
        scales = np.exp(by_sample[:, None] + by_direction)
        self.scales = scales / scales.mean()

    def _prepare(
        self, genes: np.ndarray, factor: float = 1.0
    ) -> tuple[Units, np.ndarray, Callable[[np.ndarray], Scatter]]:
        """Return these genes' pseudobulks and dispersions, and their scatter as a function of the means."""
        units = self.units._replace(counts=self.units.counts[genes])
        between = factor * self.taus[genes, None, None] * self.scales.mean(axis=1, keepdims=True)
        dispersions = between + self.cell_dispersions[genes, None, None] * units.concentrations
        shared = {"contrasts": self.contrasts, "scales": self.scales}
        return units, dispersions, partial(project, units, dispersions=dispersions, between=between, **shared)

    def _fit(self, genes: np.ndarray) -> tuple[Fit, Scatter]:
        units, dispersions, scatter_at = self._prepare(genes)
        fit = fit_units(units, dispersions)
        return fit, scatter_at(fit.means)

    def _by_batch(self, function: Callable[[np.ndarray], tuple], genes: np.ndarray) -> list[np.ndarray]:
        n_columns = self.units.columns.shape[-1]
        per_gene = self.units.columns.size + (self.scales.size + n_columns) * n_columns * len(TAUS)
        batches = np.array_split(genes, min(1 + len(genes) * per_gene // _BATCH_VALUES, len(genes)))
        return [*map(np.concatenate, zip(*thread_map(function, batches), strict=True))]


def if_real(estimates: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Keep the differences between estimates as far as they exceed their noise."""
    deviations = estimates - ratio(precisions @ estimates, precisions.sum())
    return deviations * beyond(np.mean(precisions * deviations**2), _UNEQUAL)
