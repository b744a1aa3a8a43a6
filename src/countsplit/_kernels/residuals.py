"""Sums over the non-zeros of NB score residuals r = a y - w, where a = 1 / (1 + mu / theta) and w = a mu."""

import math

import numpy as np

from countsplit._kernels import kernel
from countsplit._kernels.simd import add_row

N_BINS = 32
_N_NEGATIVE = 8
_ONE_IN_HALF_OCTAVES = 254


@kernel
def _entry_means(
    genes: np.ndarray,
    size: float,
    covariates: np.ndarray,
    coefficients: np.ndarray,
    level: int,
    out: np.ndarray,
) -> None:
    """Fill in fitted means. Without covariates, each row of `coefficients` has a level's means."""
    if not len(covariates):
        for e in range(len(genes)):
            out[e] = size * coefficients[level, genes[e]]
        return
    for e in range(len(genes)):
        predictor = 0.0
        for k in range(len(covariates)):
            predictor += covariates[k] * coefficients[genes[e], k]
        out[e] = size * math.exp(min(predictor, 50.0))


@kernel
def residual_sums(
    test: tuple[np.ndarray, np.ndarray, np.ndarray],
    train: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    strata: np.ndarray,
    n_strata: int,
    sizes: np.ndarray,
    design: np.ndarray,
    coefficients: np.ndarray,
    dispersions: np.ndarray,
    bin_scales: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Summarise the test counts y, and the train counts t with their feature h = log1p(t).

    Returns, by stratum and gene, (a y, r^2 - w^2) and (a t, h); by gene, (w, w^2), (h r, h a t, h w)
    and (a^2 t^2, a t w); and by gene and bin of r, (1, r). Bins widen by half an octave, away from 0.
    """
    n_genes = len(dispersions)
    test_strata, train_strata = np.zeros((n_strata, n_genes, 2)), np.zeros((n_strata, n_genes, 2))
    test_genes, by_feature, by_train = np.zeros((n_genes, 2)), np.zeros((n_genes, 4)), np.zeros((n_genes, 2))
    histogram = np.zeros((n_genes * N_BINS, 2), np.float32)
    means, damping, weighted_test = np.empty(n_genes), np.empty(n_genes), np.zeros(n_genes)
    magnitudes = np.empty(n_genes, np.float32)
    bits, bins = magnitudes.view(np.int32), np.empty(n_genes, np.uint32)
    features = np.log1p(np.arange(256.0))
    for row in rows:
        entries = slice(test[0][row], test[0][row + 1])
        genes, counts = test[1][entries], test[2][entries]
        level = strata[row] % len(coefficients)
        _entry_means(genes, sizes[row], design[row], coefficients, level, means)
        for e in range(len(genes)):
            damping[e] = 1.0 / (1.0 + means[e] * dispersions[genes[e]])
            magnitudes[e] = 1.0 + abs(counts[e] - means[e]) * damping[e] * bin_scales[genes[e]]
        for e in range(len(genes)):
            # The exponent and first mantissa bit of a float are its logarithm in half octaves.
            step = (bits[e] >> 22) - _ONE_IN_HALF_OCTAVES
            signed = step if counts[e] >= means[e] else -1 - step
            bins[e] = min(max(signed + _N_NEGATIVE, 0), N_BINS - 1)
        target = test_strata[strata[row]]
        for e in range(len(genes)):
            gene, weighted, w = genes[e], damping[e] * counts[e], damping[e] * means[e]
            weighted_test[gene] = weighted
            add_row(target, gene, (1.0, weighted - 2.0 * w), weighted)
            add_row(test_genes, gene, (1.0, w), w)
            add_row(histogram, np.int64(gene) * N_BINS + np.int64(bins[e]), (1.0, weighted - w), 1.0)

        entries = slice(train[0][row], train[0][row + 1])
        train_indices, counts = train[1][entries], train[2][entries]
        _entry_means(train_indices, sizes[row], design[row], coefficients, level, means)
        for e in range(len(train_indices)):
            damping[e] = 1.0 / (1.0 + means[e] * dispersions[train_indices[e]])
        target = train_strata[strata[row]]
        for e in range(len(train_indices)):
            gene, count = train_indices[e], counts[e]
            weighted, w = damping[e] * count, damping[e] * means[e]
            h = features[np.uint32(count)] if count < len(features) else math.log1p(count)
            add_row(target, gene, (weighted, h), 1.0)
            add_row(by_feature, gene, (weighted_test[gene] - w, weighted, w, 0.0), h)
            add_row(by_train, gene, (weighted, w), weighted)
        for gene in genes:
            weighted_test[gene] = 0.0
    return test_strata, train_strata, test_genes, by_feature, by_train, histogram


@kernel
def damped_totals(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    sizes: np.ndarray,
    design: np.ndarray,
    coefficients: np.ndarray,
    dispersions: np.ndarray,
) -> np.ndarray:
    """Return each row's sum of a y."""
    totals, means = np.zeros(len(sizes)), np.empty(len(dispersions))
    for row in range(len(sizes)):
        genes, counts = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        _entry_means(genes, sizes[row], design[row], coefficients, 0, means)
        for e in range(len(genes)):
            totals[row] += counts[e] / (1.0 + means[e] * dispersions[genes[e]])
    return totals
