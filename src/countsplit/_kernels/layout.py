"""Two coordinates in which neighbours attract, and other cells repel."""

import numpy as np

from countsplit._kernels import kernel
from countsplit._kernels.random import uniform

_N_REPELLED = 5
# Within this squared distance, the repulsion levels off.
_SOFTENING = 0.1


@kernel
def relax(places: np.ndarray, neighbors: np.ndarray, n_rounds: int, state: np.ndarray) -> None:
    """Descend UMAP's loss with a Cauchy kernel, by one random neighbour of each cell in each round."""
    n_cells, size = neighbors.shape
    for done in range(n_rounds):
        rate = 1.0 - done / n_rounds
        for cell in range(n_cells):
            # Nearer neighbours are drawn more often. The first is the cell itself.
            other = neighbors[cell, 1 + int(uniform(state) ** 2 * (size - 1))]
            x, y = places[cell, 0] - places[other, 0], places[cell, 1] - places[other, 1]
            pull = rate / (1.0 + x * x + y * y)
            places[cell, 0], places[cell, 1] = places[cell, 0] - pull * x, places[cell, 1] - pull * y
            places[other, 0], places[other, 1] = places[other, 0] + pull * x, places[other, 1] + pull * y
            for _ in range(_N_REPELLED):
                other = int(uniform(state) * n_cells)
                x, y = places[cell, 0] - places[other, 0], places[cell, 1] - places[other, 1]
                push = rate / ((_SOFTENING + x * x + y * y) * (1.0 + x * x + y * y))
                places[cell, 0] += push * x
                places[cell, 1] += push * y
