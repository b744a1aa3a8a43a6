"""Each cell's weights in the states, updated in place because the table is large."""

import numpy as np

from countsplit._kernels import kernel


@kernel
def reweigh(weights: np.ndarray, factors: np.ndarray, groups: np.ndarray) -> None:
    """Multiply each row by its group's factors, and scale it to a sum of 1."""
    for cell in range(len(weights)):
        row, factor, total = weights[cell], factors[groups[cell]], np.float32(0)
        for state in range(len(row)):
            row[state] *= factor[state]
            total += row[state]
        for state in range(len(row)):
            row[state] /= total
