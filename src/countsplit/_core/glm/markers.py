"""Every group against the rest, from two passes over the counts."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from countsplit._core.arithmetic import ratio
from countsplit._core.glm.data import PSEUDOCOUNT, Estimates, HeldOut
from countsplit._core.glm.nodes import NodeTable, tabulate
from countsplit._core.glm.residuals import StratumSums, summarise_residuals
from countsplit._core.glm.score import score_test
from countsplit._parallel import thread_map


def each_against_rest(data: HeldOut, groups: np.ndarray, tested: Sequence[int]) -> list[Estimates]:
    """Compare each of the `tested` groups with all other cells; cells of group -1 take no part."""
    table = tabulate(data.test, data.depth.sizes, groups)
    everyone = NodeTable(table.counts.sum(axis=0)[None], table.exposures.sum(axis=0)[None], table.nodes)
    null_means, _ = _fit_means(everyone, data.depth.totals[None], data.dispersions)
    _, _, weight, squared = table.sums(null_means.repeat(len(table.counts), axis=0), data.dispersions)
    residuals = summarise_residuals(data, groups, None, null_means[0], (weight, squared))
    overall = [part.sum(axis=0) for part in residuals.strata]
    totals = data.depth.totals

    def compare(group: int) -> Estimates:
        def sides(parts: np.ndarray, whole: np.ndarray) -> np.ndarray:
            return np.stack([parts[group], whole - parts[group]])

        sums = StratumSums(*map(sides, residuals.strata, overall))
        share = ratio(sums.weight[0], overall[0])
        information = sums.weight[0] * (1 - share)
        test = score_test(residuals, sums, np.stack([1 - share, -share]), sums.residual[0], information)

        pair = NodeTable(
            sides(table.counts, everyone.counts[0]),
            sides(table.exposures, everyone.exposures[0]),
            table.nodes,
        )
        counts = sides(data.depth.group_totals, totals)
        effects, errors = _fold_changes(pair, counts, sums, data.dispersions)
        return Estimates(
            effects,
            errors,
            test.deviates,
            2 * ndtr(-np.abs(test.deviates)),
            unbounded=(counts == 0).any(axis=0),
        )

    return list(thread_map(compare, tested))


def _fit_means(
    table: NodeTable, counts: np.ndarray, dispersions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stratum's mean and its information, by Newton's method from the Poisson fit."""
    means = counts / table.exposures.sum(axis=1)[:, None]
    for _ in range(50):
        score, curvature, weight, _ = table.sums(means, dispersions)
        step = np.clip(ratio(score, curvature), -1, 1)
        means *= np.exp(step)
        if np.abs(step).max() < 1e-3:
            break
    return means, weight


def _fold_changes(
    pair: NodeTable, counts: np.ndarray, sums: StratumSums, dispersions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log ratio of the two sides' means, and its standard error."""
    means, information = _fit_means(pair, counts, dispersions)
    empty = counts == 0
    stand_in = PSEUDOCOUNT / pair.exposures.sum(axis=1)[:, None]
    # A side without counts is never reported as the higher one.
    means = np.where(empty, np.minimum(stand_in, np.where(empty[::-1], 1e-300, means[::-1])), means)
    modelled = 1 / np.where(empty, PSEUDOCOUNT, information)
    scatter = sums.residual_squared - ratio(sums.residual, sums.weight) ** 2 * sums.weight_squared
    observed = np.where(empty, modelled, ratio(scatter, (sums.residual + sums.weight) ** 2))
    return np.log(means[0] / means[1]), np.sqrt(np.maximum(modelled.sum(axis=0), observed.sum(axis=0)))
