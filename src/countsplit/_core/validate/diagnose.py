"""Whether train and test covary within clusters, and what that says about theta.

Splitting with dispersion d' (1 / theta) counts whose dispersion is d leaves the folds with a covariance of
(d - d') / (1 + d') times the product of their means.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from countsplit._blocks import Block, Rows, sum_blocks
from countsplit._core.arithmetic import as_dispersions, membership, ratio
from countsplit._core.size_factors import normalize_or_refuse
from countsplit._core.split import Split, Theta

# Cells in which both folds would have a count by chance. With fewer, a covariance is far from normal.
_MIN_COINCIDENCES = 10
# Added to both dispersions in their ratio, so that any theta above a few hundred counts as Poisson; but
# never more than would add the second figure's share to a Poisson variance.
_NEGLIGIBLE_DISPERSION, _NEGLIGIBLE_VARIANCE = 0.005, 0.1
# A dispersion near zero can only be overestimated, so this many times more is negligible in that direction.
_OVERESTIMATE = 4.0
# Genes differ by this much in their ratio, which bounds the say of the best measured ones.
_SPREAD = 0.3
_HUBER = 1.0
_TABLE_VALUES = 2**21
_TOLERATED_RATIO, _CRITICAL_Z = 1.75, 4.0


class Covariances(NamedTuple):
    """Clusters by genes; NaN where there are too few counts."""

    correlations: np.ndarray
    scores: np.ndarray
    relative: np.ndarray  # the covariance over the product of the means
    errors: np.ndarray  # of `relative`, under independence
    means: np.ndarray  # of both folds together


class Finding(NamedTuple):
    """What the bulk of the informative genes says."""

    n_genes: int
    correlation: float
    theta_ratio: float  # the split's theta over the one that the covariance implies
    z: float
    conclusive: bool
    flagged: bool


def diagnose_split(
    split: Split, labels: np.ndarray, sizes: np.ndarray | None = None, batches: np.ndarray | None = None
) -> tuple[Covariances, Finding, list[Finding]]:
    """Return the covariances within `batches`, a finding for all clusters, and one for each."""
    folds = split.train.by_cell, split.test.by_cell
    train_sizes, test_sizes = (
        normalize_or_refuse(fold, np.minimum(labels, 0), sizes).sizes for fold in folds
    )
    covariances = _fold_covariances(*folds, train_sizes, test_sizes, labels, batches)
    dispersions = _cluster_dispersions(split.theta, labels)
    each = [_judge(covariances, dispersions, slice(place, place + 1)) for place in range(len(dispersions))]
    return covariances, _judge(covariances, dispersions, slice(None)), each


def _fold_covariances(
    train: Rows,
    test: Rows,
    train_sizes: np.ndarray,
    test_sizes: np.ndarray,
    clusters: np.ndarray,
    batches: np.ndarray | None,
) -> Covariances:
    """Correlate the folds' Pearson residuals within clusters and batches; cluster -1 takes no part."""
    n_clusters, batches = clusters.max() + 1, np.zeros_like(clusters) if batches is None else batches
    step = max(_TABLE_VALUES // (n_clusters * test.shape[1]), 1)
    totals: np.ndarray = np.zeros((1, 1, 1))
    for low in range(0, batches.max() + 1, step):
        inside = (batches >= low) & (batches < low + step) & (clusters >= 0)
        strata, n_batches = (
            np.where(inside, (batches - low) * n_clusters + clusters, -1),
            min(step, batches.max() + 1 - low),
        )
        moments = _moments(train, test, train_sizes, test_sizes, strata, n_batches * n_clusters)
        totals = totals + moments.reshape(len(moments), n_batches, n_clusters, -1).sum(axis=1)
    product, variance, scatter_a, scatter_b, squares_a, squares_b, unit, coincidences, counts, n = totals
    varying = np.minimum(scatter_a - 1e-9 * squares_a, scatter_b - 1e-9 * squares_b) > 0
    error = np.where(
        varying & (coincidences >= _MIN_COINCIDENCES) & (variance > 0), np.sqrt(variance), np.nan
    )
    correlations = np.where(varying, ratio(product, np.sqrt(scatter_a * scatter_b)).clip(-1, 1), np.nan)
    scores, relative_error = product / error, error / np.maximum(unit, 1e-300)
    return Covariances(correlations, scores, scores * relative_error, relative_error, ratio(counts, n))


def _moments(
    train: Rows,
    test: Rows,
    train_sizes: np.ndarray,
    test_sizes: np.ndarray,
    clusters: np.ndarray,
    n_clusters: int,
) -> np.ndarray:
    """Return the sums that `_fold_covariances` adds up over batches, each as clusters by genes.

    Each fold needs size factors of its own: the error of a shared one would be a covariance in itself.
    """
    used, labels = (clusters >= 0) & (train_sizes > 0) & (test_sizes > 0), np.maximum(clusters, 0)
    s, t = np.where(used, train_sizes, 1), np.where(used, test_sizes, 1)
    shared, balance = np.sqrt(s * t), np.sqrt(t / s)

    def summarise(train_block: Block, test_block: Block) -> tuple[np.ndarray, ...]:
        rows = test_block.rows
        ones = np.ones(rows.stop - rows.start)
        a, b = (block.to_scipy().astype(float) for block in (train_block, test_block))

        def add_up(counts: sparse.csr_matrix, weights: np.ndarray) -> np.ndarray:
            return (membership(labels[rows], n_clusters, weights * used[rows]) @ counts).toarray()

        return (
            add_up(a, ones),
            add_up(b, ones),
            add_up(a.power(2), 1 / s[rows]),
            add_up(b.power(2), 1 / t[rows]),
            add_up(a.multiply(b), 1 / shared[rows]),
            add_up(a, balance[rows]),
            add_up(b, 1 / balance[rows]),
        )

    sum_a, sum_b, aa, bb, ab, a_by_t, b_by_s = sum_blocks(summarise, train, test, task="diagnosing")
    n, sum_s, sum_t, sum_shared, sum_st = (
        np.bincount(labels, used * part, n_clusters)[:, None] for part in (1.0, s, t, shared, s * t)
    )
    mean_a, mean_b = ratio(sum_a, sum_s), ratio(sum_b, sum_t)
    scatter_a, scatter_b = np.maximum(aa - mean_a * sum_a, 0), np.maximum(bb - mean_b * sum_b, 0)
    product = ab - mean_b * a_by_t - mean_a * b_by_s + mean_a * mean_b * sum_shared

    # Overdispersion makes deep cells noisier in both folds, which widens the law of their product.
    excess_a, excess_b = np.maximum(scatter_a - n * mean_a, 0), np.maximum(scatter_b - n * mean_b, 0)
    depth_spread = np.maximum(ratio(n * sum_st, sum_s * sum_t) - 1, 0)
    variance = ratio(scatter_a * scatter_b + excess_a * excess_b * depth_spread, n - 1)
    coincidences = n * np.expm1(-ratio(sum_a, n)) * np.expm1(-ratio(sum_b, n))
    parts = product, variance, scatter_a, scatter_b, aa, bb, mean_a * mean_b * sum_shared, coincidences
    return np.array(np.broadcast_arrays(*parts, sum_a + sum_b, n))


def _cluster_dispersions(theta: Theta, clusters: np.ndarray) -> np.ndarray:
    """Return 1 / theta as clusters by genes, averaged over the states of each cluster's cells."""
    dispersions = np.tile(as_dispersions(theta.by_gene), (clusters.max() + 1, 1))
    if (by_state := theta.by_state) is not None:
        table, labelled = as_dispersions(by_state.table), clusters >= 0
        for panel, states in enumerate(by_state.states[labelled].T):
            shares = pd.crosstab(clusters[labelled], states, normalize="index")
            genes = by_state.panels == panel
            dispersions[:, genes] = shares.to_numpy() @ table[shares.columns][:, genes]
    return dispersions


def _judge(covariances: Covariances, dispersions: np.ndarray, clusters: slice) -> Finding:
    """Flag these clusters if most of their genes put theta off by a factor that is both large and certain.

    `dispersions` are those of the split, as clusters by genes.
    Real clusters keep some shared variation, so significance alone would flag every large data set.
    """
    from scipy.optimize import brentq

    correlations, scores, relative, errors, means = (part[clusters] for part in covariances)
    informative = np.isfinite(scores)
    if not informative.any():
        return Finding(0, np.nan, np.nan, np.nan, conclusive=False, flagged=False)
    negligible = np.minimum(_NEGLIGIBLE_DISPERSION, _NEGLIGIBLE_VARIANCE / np.maximum(means, 1))
    if np.sum(np.clip(scores, -2, 2) / (errors + _NEGLIGIBLE_DISPERSION), where=informative) < 0:
        negligible *= _OVERESTIMATE
    unit = (1 + dispersions[clusters]) / (dispersions[clusters] + negligible)
    excess, noise = (relative * unit)[informative], (errors * unit)[informative]
    scale = np.hypot(noise, _SPREAD)

    def pull(centre: float) -> float:
        return float((np.clip((excess - centre) / scale, -_HUBER, _HUBER) / scale).sum())

    theta_ratio = max(1 + brentq(pull, excess.min() - 1, excess.max() + 1), 0.0)
    signs, weights = np.clip(scores[informative], -2, 2), noise / scale**2
    z = float(weights @ signs / np.linalg.norm(weights))
    flagged = abs(z) > _CRITICAL_Z and not 1 / _TOLERATED_RATIO < theta_ratio < _TOLERATED_RATIO
    # Silence means something only if a theta that is four times too small would have been seen.
    conclusive = flagged or 0.75 * np.linalg.norm(1 / noise) > _CRITICAL_Z
    correlation = float(np.average(correlations[informative], weights=scale**-2))
    n_genes = int(informative.any(axis=0).sum())
    return Finding(n_genes, correlation, theta_ratio, z, bool(conclusive), bool(flagged))
