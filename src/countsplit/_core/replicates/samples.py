"""A quasi-likelihood F-test on pseudobulks, scaled by a moderated cluster-robust variance."""

from collections.abc import Callable

import numpy as np
from scipy.special import betainc, betaln, chdtri, ndtr, ndtri_exp, stdtrit

from countsplit._core.arithmetic import ratio
from countsplit._core.glm import Estimates
from countsplit._core.glm.composition import shared_effect
from countsplit._core.glm.data import MIN_TOTAL
from countsplit._core.replicates.fit import Scatter, fit_units, sample_scatter
from countsplit._core.replicates.layout import Comparison
from countsplit._core.replicates.moderation import moderate, trend_basis
from countsplit._core.replicates.pseudobulk import Pseudobulk, Units
from countsplit._parallel import thread_map

_BATCH_VALUES = 2**19
_N_PILOT_GENES = 300
_BETWEEN = (1e-4, 0.03, 3.0)  # the smallest, first and largest dispersion between samples
# Weights suit a gene this much noisier than the typical one, since the noisy ones give false discoveries.
_NOISIER = 2.0
_UNBOUNDED_ERROR = 10.0
# A deviate may exceed a guarding one by a slack, which falls from the first value to zero at the second.
_SLACK, _STRICT = 1.0, 3.3
# One sample adds at most this many standard errors to what the others show.
_ONE_SAMPLE = 2.0
# With this many degrees of freedom below, the F law is as good as a chi-square.
_KNOWN_VARIANCE = 1e4


class _Model:
    """The pseudobulks of one comparison, with a working dispersion between samples that all genes share."""

    def __init__(self, units: Units, cell_dispersions: np.ndarray, n_tested: int) -> None:
        self.units, self.cell_dispersions, self.n_tested = units, cell_dispersions, n_tested
        self.totals = units.counts.sum(axis=(1, 2))
        self.between = _BETWEEN[1]
        pilot = np.argsort(-self.totals, kind="stable")[:_N_PILOT_GENES]
        for _ in range(3):
            self.between = self._rescaled(self.alternative(pilot)[2])
        self.between *= _NOISIER

    def _rescaled(self, scatter: Scatter) -> float:
        usable = (scatter.df > 0.5) & (scatter.sampling_share < 1)
        if not usable.any():
            return self.between
        df, sampling = scatter.df[usable], scatter.sampling_share[usable]
        typical = _mean_variance(scatter)[usable] * df / chdtri(df, 0.5)
        factor = np.quantile(
            (typical - sampling) / (1 - sampling), 0.5, weights=1 - sampling, method="inverted_cdf"
        )
        return float(np.clip(self.between * max(factor, 0.1), _BETWEEN[0], _BETWEEN[2]))

    def _by_batch(self, function: Callable[..., tuple], genes: np.ndarray) -> list[np.ndarray]:
        def run(batch: np.ndarray) -> tuple:
            dispersions = self.between + self.cell_dispersions[batch, None, None] * self.units.concentrations
            return function(self.units._replace(counts=self.units.counts[batch]), dispersions)

        n_batches = min(1 + len(genes) * self.units.columns.size // _BATCH_VALUES, len(genes))
        return [*map(np.concatenate, zip(*thread_map(run, np.array_split(genes, n_batches)), strict=True))]

    def alternative(self, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray, Scatter]:
        """Return the tested coefficients, the log likelihood and the scatter of samples."""

        def fit(units: Units, dispersions: np.ndarray) -> tuple:
            coefficients, means, likelihood = fit_units(units, dispersions)
            scatter = sample_scatter(units, dispersions, means, self.between, self.n_tested)
            return coefficients[:, -self.n_tested :], likelihood, *scatter

        effects, likelihood, *scatter = self._by_batch(fit, genes)
        return effects, likelihood, Scatter(*scatter)

    def null(self, genes: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return the log likelihood with the tested coefficients held at `effects`."""
        free, tested = np.split(self.units.columns, [-self.n_tested], axis=2)

        def fit(units: Units, dispersions: np.ndarray) -> tuple:
            return (fit_units(units._replace(columns=free), dispersions, tested @ effects).log_likelihood,)

        return self._by_batch(fit, genes)[0]


def across_samples(
    bulk: Pseudobulk, comparison: Comparison, by_cell: Estimates, *, centre: bool
) -> Estimates:
    """Test a comparison against the scatter between samples.

    No gene is a stronger discovery than in `by_cell`, the same test with cells as replicates, whose guards
    against outlying cells and leaks between folds thus carry over. With `centre`, the effect that most genes
    share is put down to the size factors.
    """
    units, n_tested = bulk.units(comparison), comparison.n_tested
    model = _Model(units, bulk.data.dispersions, n_tested)
    genes = np.flatnonzero(model.totals)
    effects, likelihood, scatter = model.alternative(genes)

    reliable = (model.totals[genes] >= MIN_TOTAL) & (scatter.df > 0.3)
    basis = trend_basis(model.totals[genes], reliable)
    rank = _effective_rank(scatter, basis, reliable)
    variances, df = moderate(_mean_variance(scatter), scatter.df * rank, basis, reliable)
    errors = scatter.errors * np.sqrt(variances)[:, None]

    tested = units.columns[units.exposures > 0][:, -n_tested:]
    ranges, shift = np.ptp(tested, axis=0), np.zeros(n_tested)
    if centre:
        by_column = zip((effects * ranges).T, (errors * ranges).T, strict=True)
        shift = np.array([shared_effect(*column) for column in by_column]) / ranges
    unscaled = 2 * (likelihood - model.null(genes, shift))
    evidence, effects = unscaled / variances[:, None], effects - shift
    deviates = _deviates(evidence.sum(axis=1) / n_tested, rank, df)
    others = _deviates((evidence.sum(axis=1) - evidence.max(axis=1)) / n_tested, rank, df)
    ceiling = np.abs(by_cell.scores[genes])
    if n_tested > 1:
        ceiling = np.minimum(ceiling, _by_direction(unscaled.sum(axis=1), effects, scatter, basis, reliable))
    ceiling += (model.totals[genes] >= MIN_TOTAL) * np.interp(ceiling, (0, _STRICT), (_SLACK, 0))
    deviates = np.min([deviates, others + _ONE_SAMPLE, ceiling], axis=0)

    unbounded = (scatter.errors * ranges > _UNBOUNDED_ERROR).any(axis=1) | by_cell.unbounded[genes]
    size = effects[:, 0] if n_tested == 1 else np.ptp(effects @ tested.T, axis=1)
    error = errors[:, 0] if n_tested == 1 else np.nan

    def among_all(values: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
        result = np.full(len(model.totals), otherwise)
        result[genes] = values
        return result

    return Estimates(
        among_all(np.where(unbounded, by_cell.effects[genes], size), by_cell.effects),
        among_all(np.where(unbounded, by_cell.errors[genes], error), by_cell.errors),
        among_all(np.copysign(deviates, size), 0.0),
        among_all(2 * ndtr(-deviates), 1.0),
        among_all(unbounded, by_cell.unbounded),
        among_all(stdtrit(df, 0.975), by_cell.critical),
    )


def _mean_variance(scatter: Scatter) -> np.ndarray:
    return np.diagonal(scatter.observed, axis1=1, axis2=2).mean(axis=1)


def _effective_rank(scatter: Scatter, basis: np.ndarray, reliable: np.ndarray) -> np.ndarray:
    """Return Box's degrees of freedom, which fall below the number of columns if samples vary along few."""
    weights = basis * reliable[:, None]
    shapes = np.tensordot(weights.T, scatter.observed, 1)
    ranks = ratio(np.trace(shapes, axis1=1, axis2=2) ** 2, np.square(shapes).sum(axis=(1, 2)))
    return basis @ np.maximum(ranks, 1)


def _by_direction(
    evidence: np.ndarray, effects: np.ndarray, scatter: Scatter, basis: np.ndarray, reliable: np.ndarray
) -> np.ndarray:
    """Test several columns jointly, with a variance and a prior for each principal direction of the scatter.

    Samples may differ along one direction alone, such as the slope of a curve. A variance pooled over all
    directions then hides how much genes differ in that one, and claims degrees of freedom that it lacks.
    """
    directions = np.linalg.eigh(scatter.observed[reliable].sum(axis=0))[1]
    squares = np.square(np.linalg.solve(scatter.roots, effects[..., None])[..., 0] @ directions)
    parts = evidence[:, None] * ratio(squares, squares.sum(axis=1, keepdims=True))
    observed = (scatter.observed @ directions * directions).sum(axis=1)
    total = np.zeros(len(evidence))
    for part, own in zip(parts.T, observed.T, strict=True):
        variances, df = moderate(own, scatter.df, basis, reliable)
        total += _deviates(part / variances, 1, df) ** 2
    return _deviates(total / len(directions), len(directions), _KNOWN_VARIANCE)


def _deviates(statistic: np.ndarray, top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """Turn an F statistic into a normal deviate. Where the tail area underflows, use its leading term."""
    a, b, x = bottom / 2, top / 2, bottom / (bottom + top * np.maximum(statistic, 0))
    area = betainc(a, b, x)
    leading = a * np.log(x) - np.log(a) - betaln(a, b)
    log_area = np.where(area > 1e-300, np.log(np.maximum(area, 1e-300)), leading)
    return np.abs(ndtri_exp(log_area - np.log(2)))
