"""A principal tree: cells go to their nearest station, and the splines are fitted to them, in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from countsplit._core.arithmetic import group_sums, membership, ratio
from countsplit._core.latent.exact_search import closest
from countsplit._core.latent.lineages.skeleton import as_tree, skeleton
from countsplit._core.latent.lineages.tree import Tree
from countsplit._core.latent.prediction.signal import regress
from countsplit._core.subsample import sample_cells

_N_ROUNDS = 8
_PATH_DF = 6
# A branch that is not this many times as long as it is thick only fills the width of another.
_SLENDER = 3.0


class Placement(NamedTuple):
    """A tree, and where each cell is on it."""

    tree: Tree
    stations: np.ndarray
    distances: np.ndarray  # from the root, along the tree
    weights: np.ndarray  # cells by lineages; a row adds up to 1

    @property
    def times(self) -> np.ndarray:
        """Each cell's time, from 0 to 1."""
        return self.distances / self.distances.max()

    @property
    def station_times(self) -> np.ndarray:
        """Each station's time on that scale."""
        return self.tree.distances / self.distances.max()

    def last_cells(self) -> list[np.ndarray]:
        """Return the latest twentieth of the cells of each lineage's own branch."""
        own = [
            np.flatnonzero(np.isin(self.stations, self.tree.branches[way[-1]])) for way in self.tree.lineages
        ]
        return [cells[np.argsort(-self.distances[cells])[: len(cells) // 20 + 1]] for cells in own]


def fit_tree(
    points: np.ndarray,
    root: np.ndarray | None,
    ends: Sequence[np.ndarray],
    n_lineages: int | None,
    rng: np.random.Generator,
) -> Placement:
    """Fit a tree from the masked cells `root`, or else from its middle, to those of `ends`."""
    sample = points[sample_cells(len(points), rng)]
    start = None if root is None else np.median(points[root], axis=0)
    nodes, paths = skeleton(sample, start, [np.median(points[end], axis=0) for end in ends], n_lineages, rng)
    start = nodes[paths[0][0]] if start is None else start
    while True:
        tree = _settle(as_tree(nodes, paths), sample, start)
        slenderness = _slenderness(tree, sample)
        if ends or n_lineages or len(paths) == 1 or slenderness.min() >= _SLENDER:
            return _place(tree, points)
        del paths[slenderness.argmin()]


def _settle(tree: Tree, points: np.ndarray, start: np.ndarray) -> Tree:
    spacing = tree.distances.max() / (max(map(len, tree.paths)) - 1)
    for _ in range(_N_ROUNDS):
        places = _smooth(tree, points, start, spacing)
        tree = Tree.along([places[branch] for branch in tree.branches], tree.lineages)
    return tree


def _slenderness(tree: Tree, points: np.ndarray) -> np.ndarray:
    """Return how far each tip is from the other lineages, in units of its cells' scatter."""
    from scipy.spatial.distance import cdist

    stations, values = closest(points, tree.places)[:, 0], []
    for lineage in tree.lineages:
        own = tree.branches[lineage[-1]][1:]
        cells = np.isin(stations, own)
        reach = cdist(tree.places[own], np.delete(tree.places, own, axis=0)).min(axis=1).max()
        values.append(
            reach / _widest_scatter(points[cells] - tree.places[stations[cells]]) ** 0.5 * cells.any()
        )
    return np.array(values)


def _smooth(tree: Tree, points: np.ndarray, start: np.ndarray, spacing: float) -> np.ndarray:
    """Return the stations' new places, with the root at `start`.

    A curve gets closer to a thick cloud by winding through it. A tension of the cloud's variance across the
    curve, times its density along it, just cancels that gain.
    """
    stations, basis = closest(points, tree.places)[:, 0], tree.splines(_PATH_DF)
    n_cells = np.bincount(stations, minlength=len(basis))
    gram = basis.T * n_cells @ basis
    for branch in tree.branches:
        own, steps = np.isin(stations, branch), np.diff(basis[branch], axis=0)
        scatter = _widest_scatter(points[own] - tree.places[stations[own]])
        gram += (scatter / spacing**2 * own.sum() / len(branch) + 1) * steps.T @ steps
    sums = basis.T @ group_sums(points, stations, len(basis))
    return basis @ np.vstack([start, np.linalg.solve(gram[1:, 1:], sums[1:] - gram[1:, :1] * start)])


def _widest_scatter(offsets: np.ndarray) -> float:
    return max(np.linalg.eigvalsh(offsets.T @ offsets / max(len(offsets), 1))[-1], 1e-12)


def _place(tree: Tree, points: np.ndarray) -> Placement:
    from scipy.special import softmax

    stations = closest(points, tree.places)[:, 0].astype(np.int64)
    offsets = points - tree.places[stations]
    tangents = np.zeros_like(tree.places)
    for path in tree.paths:
        tangents[path] += np.gradient(tree.places[path], axis=0)
    tangents = ratio(tangents, np.linalg.norm(tangents, axis=1, keepdims=True))
    distances = np.maximum(tree.distances[stations] + np.einsum("ij,ij->i", offsets, tangents[stations]), 0)
    squares = [
        np.square(points - tree.places[path[closest(points, tree.places[path])[:, 0]]]).sum(axis=1)
        for path in tree.paths
    ]
    weights = softmax(-np.column_stack(squares) / (2 * _widest_scatter(offsets)), axis=1)
    return Placement(tree, stations, distances, weights)


def place_by_regression(
    basis: np.ndarray, stations: np.ndarray, scores: np.ndarray, batches: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the tree in other components, and return each cell's nearest station there.

    Without components, stations are dealt at random.
    """
    if not scores.size:
        return rng.permutation(stations)
    nuisance = membership(batches - 1, batches.max()).T
    design = sparse.hstack([sparse.csr_matrix(basis)[stations], nuisance], "csr")
    curves, shifts = np.split(regress(design, scores.astype(float)), [basis.shape[1]])
    return closest(scores - nuisance @ shifts, basis @ curves)[:, 0].astype(np.int64)
