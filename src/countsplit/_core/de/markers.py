"""Groups against the rest, from two passes over the counts."""

from collections.abc import Sequence

import numpy as np

from countsplit._core.arithmetic import ratio
from countsplit._core.de.data import Estimates, HeldOut
from countsplit._core.de.intervals import StratumFit, errors_and_skew
from countsplit._core.de.newton import Step, maximise
from countsplit._core.de.residuals import StratumSums, summarise_residuals
from countsplit._core.de.score import score_test
from countsplit._core.de.size_grid import SizeGrid, tabulate
from countsplit._core.de.unbounded import PSEUDOCOUNT, empty_side
from countsplit._parallel import thread_map


def each_against_rest(data: HeldOut, groups: np.ndarray, tested: Sequence[int]) -> list[Estimates]:
    """Compare each of the `tested` groups with all other cells; cells of group -1 take no part."""
    table = tabulate(data.test, data.norm.sizes, groups)
    everyone = SizeGrid(table.counts.sum(axis=0)[None], table.exposures.sum(axis=0)[None], table.sizes)
    null_means = _fit_means(everyone, data.norm.totals[None], data.dispersions)
    _, _, weight, squared = table.sums(null_means.repeat(len(table.counts), axis=0), data.dispersions)
    residuals = summarise_residuals(data, groups, None, null_means, (weight, squared))
    overall = [part.sum(axis=0) for part in residuals.strata]
    totals = data.norm.totals

    def compare(group: int) -> Estimates:
        def sides(parts: np.ndarray, whole: np.ndarray) -> np.ndarray:
            return np.stack([parts[group], whole - parts[group]])

        sums = StratumSums(*map(sides, residuals.strata, overall))
        contrasts = _contrasts(sums.weight)
        information = sums.weight[0] * contrasts[0]
        scores = score_test(residuals, sums, contrasts, sums.residual[0], information).deviates

        pair = SizeGrid(
            sides(table.counts, everyone.counts[0]),
            sides(table.exposures, everyone.exposures[0]),
            table.sizes,
        )
        counts = sides(data.norm.group_totals, totals)
        means = _finite_means(pair, counts, data.dispersions)
        _, _, weight, squared = pair.sums(means, data.dispersions)
        expected = np.maximum(means * pair.exposures.sum(axis=1)[:, None], 1e-6)
        fit = StratumFit(expected, ratio(means, null_means), weight, squared, _contrasts(weight))
        effects = np.log(means[0] / means[1])
        errors, skew = errors_and_skew(fit, sums, effects, scores, data.dispersions)
        return Estimates(effects, errors, scores, (counts < PSEUDOCOUNT).any(axis=0), skew=skew)

    return list(thread_map(compare, tested))


def against_reference(data: HeldOut, groups: np.ndarray, group: int, reference: int) -> Estimates:
    """Compare two groups, and leave out all others."""
    pair = np.select([groups == group, groups == reference], [0, 1], -1)
    return each_against_rest(data.among(np.array([group, reference])), pair, [0])[0]


def _contrasts(weights: np.ndarray) -> np.ndarray:
    """Return the indicator of the first of two sides, less its weighted mean."""
    share = ratio(weights[0], weights.sum(axis=0))
    return np.stack([1 - share, -share])


def _fit_means(table: SizeGrid, counts: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return each stratum's mean. The parameters are its log ratio to the Poisson fit."""
    poisson = counts / table.exposures.sum(axis=1)[:, None]

    def step_at(parameters: np.ndarray, genes: np.ndarray) -> Step:
        means = poisson.take(genes, axis=1) * np.exp(parameters.T)
        score, curvature, _, _ = table.of_genes(genes).sums(means, dispersions[genes])
        change = ratio(score, curvature)
        return Step(change.T, (score * change).sum(axis=0), np.abs(change).max(axis=0))

    return poisson * np.exp(maximise(step_at, np.zeros(poisson.T.shape), np.arange(len(dispersions))).T)


def _finite_means(pair: SizeGrid, counts: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return the two sides' means, with a stand-in for a side without counts."""
    means, empty = _fit_means(pair, counts, dispersions), counts < PSEUDOCOUNT
    exposures = pair.exposures.sum(axis=1)[:, None]
    other = np.where(empty, PSEUDOCOUNT / exposures.max(), means)[::-1]
    return np.where(empty, other * np.exp(empty_side(np.log(exposures * other))), means)
