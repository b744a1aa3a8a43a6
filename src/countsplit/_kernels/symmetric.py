"""Small symmetric systems, for which a call of LAPACK takes longer than the work."""

import numpy as np

from countsplit._kernels import kernel


@kernel
def factorise(matrix: np.ndarray, ridge: float) -> None:
    """Overwrite the lower triangle with L, and the diagonal with D, of L D L' = matrix + ridge."""
    for row in range(len(matrix)):
        for column in range(row):
            for k in range(column):
                matrix[row, column] -= matrix[row, k] * matrix[column, k]
        matrix[row, row] += ridge
        for column in range(row):
            factor = matrix[row, column] / matrix[column, column]
            matrix[row, row] -= factor * matrix[row, column]
            matrix[row, column] = factor


@kernel
def substitute(factors: np.ndarray, values: np.ndarray) -> None:
    """Overwrite a right-hand side with the solution."""
    for row in range(len(values)):
        for k in range(row):
            values[row] -= factors[row, k] * values[k]
    for row in range(len(values)):
        values[row] /= factors[row, row]
    for row in range(len(values) - 1, 0, -1):
        for k in range(row):
            values[k] -= factors[row, k] * values[row]


@kernel
def ridge_of(information: np.ndarray) -> float:
    """Return what makes a matrix invertible; it is singular for a gene without counts in some stratum."""
    trace = 0.0
    for k in range(len(information)):
        trace += information[k, k]
    return 1e-11 * abs(trace) + 1e-12


@kernel
def solve_each(matrices: np.ndarray, rights: np.ndarray) -> None:
    """Overwrite each gene's right-hand sides, given as rows, with the solutions."""
    work = np.empty(matrices.shape[1:])
    for gene in range(len(matrices)):
        for row in range(len(work)):
            for column in range(row + 1):
                work[row, column] = matrices[gene, row, column]
        factorise(work, ridge_of(work))
        for right in range(rights.shape[1]):
            substitute(work, rights[gene, right])


@kernel
def invert_roots(matrices: np.ndarray, out: np.ndarray) -> None:
    """Fill zeros with the inverse of each matrix's Cholesky factor."""
    for gene in range(len(matrices)):
        work, inverse = matrices[gene].copy(), out[gene]
        factorise(work, ridge_of(work))
        for row in range(len(work)):
            inverse[row, row] = 1.0
            for k in range(row):
                for column in range(k + 1):
                    inverse[row, column] -= work[row, k] * inverse[k, column]
        for row in range(len(work)):
            for column in range(row + 1):
                inverse[row, column] /= np.sqrt(abs(work[row, row]))
