"""Selection steps of the nearest-neighbour search."""

import numpy as np

from countsplit._kernels import kernel

_STRETCH = 32


@kernel
def keep_closest(
    closeness: np.ndarray, queries: np.ndarray, candidates: np.ndarray, best: np.ndarray, found: np.ndarray
) -> None:
    """Merge a tile of queries by candidates into each query's running list, closest first."""
    last = best.shape[1] - 1
    for row in range(len(queries)):
        scores, names = best[queries[row]], found[queries[row]]
        for low in range(0, len(candidates), _STRETCH):
            stretch, bar = closeness[row, low : low + _STRETCH], scores[last]
            # Most stretches hold nothing, which a vectorised count shows quickly.
            above = np.int32(0)
            for e in range(len(stretch)):
                above |= np.int32(stretch[e] > bar)
            if not above:
                continue
            for e in range(len(stretch)):
                if stretch[e] > scores[last]:
                    place = last
                    while place > 0 and scores[place - 1] < stretch[e]:
                        scores[place], names[place] = scores[place - 1], names[place - 1]
                        place -= 1
                    scores[place], names[place] = stretch[e], candidates[low + e]


@kernel
def shared_neighbor_edges(neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each cell to its neighbours once, weighted by the Jaccard index of their neighbourhoods."""
    n_cells, size = neighbors.shape
    edges, weights = np.empty((n_cells * size, 2), np.int64), np.empty(n_cells * size)
    owner = np.full(n_cells, -1, np.int32)
    n_edges = 0
    for cell in range(n_cells):
        for other in neighbors[cell]:
            owner[other] = cell
        for other in neighbors[cell]:
            shared, mutual = 0, False
            for third in neighbors[other]:
                shared += owner[third] == cell
                mutual |= third == cell
            if other < cell or not mutual:
                edges[n_edges, 0], edges[n_edges, 1] = cell, other
                weights[n_edges] = shared / (2 * size - shared)
                n_edges += 1
    return edges[:n_edges], weights[:n_edges]


@kernel
def squared_lengths(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distance within each pair of points, without a copy of them for every pair."""
    lengths = np.zeros(len(first), np.float32)
    for pair in range(len(first)):
        for axis in range(points.shape[1]):
            lengths[pair] += (points[first[pair], axis] - points[second[pair], axis]) ** 2
    return lengths
