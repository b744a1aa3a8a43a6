"""Each gene's fit to a few pseudobulks, and its refit at every variance between samples."""

import math

import numpy as np

from countsplit._kernels import kernel
from countsplit._kernels.symmetric import factorise, ridge_of, substitute


@kernel
def _newton_step(
    counts: np.ndarray,
    means: np.ndarray,
    dispersions: np.ndarray,
    columns: np.ndarray,
    paired: bool,
    work: np.ndarray,
    change: np.ndarray,
    moves: np.ndarray,
) -> float:
    """Fill in the `change` of the coefficients and the `moves` of the log means; return the squared length.

    If `paired`, each sample's intercept is eliminated by centring its columns, and then follows them.
    """
    n_samples, n_slots, size = columns.shape
    scores, curvatures, centre = np.empty(counts.shape), np.empty(counts.shape), np.empty(size)
    work[:], change[:] = 0.0, 0.0
    for d in range(n_samples):
        centre[:], total = 0.0, 0.0
        for s in range(n_slots):
            a = 1.0 / (1.0 + dispersions[d, s] * means[d, s])
            scores[d, s] = (counts[d, s] - means[d, s]) * a
            curvatures[d, s] = means[d, s] * (1.0 + dispersions[d, s] * counts[d, s]) * a * a
            total += curvatures[d, s]
        for s in range(n_slots if paired and total > 0.0 else 0):
            for i in range(size):
                centre[i] += curvatures[d, s] / total * columns[d, s, i]
        for s in range(n_slots):
            for i in range(size):
                value = columns[d, s, i] - centre[i]
                change[i] += value * scores[d, s]
                for j in range(i + 1):
                    work[i, j] += curvatures[d, s] * value * (columns[d, s, j] - centre[j])
    factorise(work, ridge_of(work))
    substitute(work, change)
    squared_length = 0.0
    for d in range(n_samples):
        left = total = 0.0
        for s in range(n_slots):
            moves[d, s] = 0.0
            for i in range(size):
                moves[d, s] += columns[d, s, i] * change[i]
            left, total = left + scores[d, s] - curvatures[d, s] * moves[d, s], total + curvatures[d, s]
        for s in range(n_slots):
            moves[d, s] += left / total if paired and total > 0.0 else 0.0
            moves[d, s] *= means[d, s] > 0.0
            squared_length += scores[d, s] * moves[d, s]
    return squared_length


@kernel
def fit_genes(
    counts: np.ndarray,
    means: np.ndarray,
    dispersions: np.ndarray,
    columns: np.ndarray,
    paired: bool,
    limits: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Move `means` to the maximum by steps within `limits`, and return the coefficients."""
    n_samples, n_slots, size = columns.shape
    coefficients, work = np.zeros((len(counts), size)), np.empty((size, size))
    change, moves = np.empty(size), np.empty((n_samples, n_slots))
    for gene in range(len(counts)):
        for limit in limits:
            length = _newton_step(
                counts[gene], means[gene], dispersions[gene], columns, paired, work, change, moves
            )
            reach = limit
            for move in moves.flat:
                reach = max(reach, abs(move))
            for i in range(size):
                coefficients[gene, i] += change[i] * limit / reach
            for d in range(n_samples):
                for s in range(n_slots):
                    means[gene, d, s] *= math.exp(moves[d, s] * limit / reach)
            if not length > tolerance:
                break
    return coefficients


@kernel
def refit_at_variances(
    residuals: np.ndarray, design: np.ndarray, df: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return restricted deviances, steps and covariances of generalised least squares, as genes by taus."""
    (n_genes, n_taus, n_rows), size = variances.shape, design.shape[2]
    deviances, steps = np.zeros((n_genes, n_taus)), np.empty((n_genes, n_taus, size))
    covariances, work, score = np.zeros((n_genes, n_taus, size, size)), np.empty((size, size)), np.empty(size)
    for gene in range(n_genes):
        for tau in range(n_taus):
            work[:], score[:], deviance = 0.0, 0.0, 0.0
            for row in range(n_rows):
                variance, residual = variances[gene, tau, row], residuals[gene, row]
                change = 1.0 / variance - 1.0
                deviance += change * residual**2 + df[gene, row] * math.log(variance)
                for i in range(size):
                    score[i] += change * design[gene, row, i] * residual
                    for j in range(i + 1):
                        work[i, j] += change * design[gene, row, i] * design[gene, row, j]
            factorise(work, 1.0)
            for i in range(size):
                covariances[gene, tau, i, i] = 1.0
                substitute(work, covariances[gene, tau, i])
                step = 0.0
                for j in range(size):
                    step += covariances[gene, tau, i, j] * score[j]
                steps[gene, tau, i] = step
                deviance += math.log(abs(work[i, i])) - step * score[i]
            deviances[gene, tau] = deviance
    return deviances, steps, covariances
