"""Which lineages there are: paths through the centres of many small clusters."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from countsplit._core.latent.kmeans import fit_kmeans
from countsplit._core.latent.lineages.tree import Tree

_MOST_NODES, _CELLS_PER_NODE = 40, 25
# Fewer cells are strays or doublets, and no tip.
_FEWEST_CELLS = 8
# A further lineage is tried if it stands out from the others by this share of the first one's reach.
_SHARE_OF_FIRST = 0.25


def skeleton(
    points: np.ndarray,
    root: np.ndarray | None,
    ends: Sequence[np.ndarray],
    n_lineages: int | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[list[int]]]:
    """Return nodes, and paths through them from the place `root`, to the places `ends` if there are any."""
    from scipy.sparse.csgraph import shortest_path
    from scipy.spatial.distance import cdist

    n_nodes = int(np.clip(len(points) // _CELLS_PER_NODE, 2, _MOST_NODES))
    fit = fit_kmeans(points, n_nodes, n_init=1, max_iter=30, random_state=int(rng.integers(2**31)))
    nodes = fit.cluster_centers_[np.bincount(fit.labels_, minlength=n_nodes) >= _FEWEST_CELLS].astype(float)
    if len(np.unique(nodes, axis=0)) < 2:
        raise ValueError("These cells are too few or too alike for a trajectory. Check the counts.")
    gaps = cdist(nodes, nodes)
    # With squared steps, the shortest path goes from node to node, and not across empty space.
    lengths, before = shortest_path(gaps**2, directed=False, return_predecessors=True)
    start = int(lengths.max(axis=1).argmin() if root is None else cdist([root], nodes).argmin())

    paths: list[list[int]] = []

    def path_to(tip: int) -> list[int]:
        """Follow the tree to where it is nearest, and go on from there."""
        ways = [[start], *(path[: place + 1] for path in paths for place in range(len(path)))]
        way = list(min(ways, key=lambda way: lengths[tip, way[-1]]))
        while way[-1] != tip:
            way.append(int(before[tip, way[-1]]))
        return way

    tips = [int(cdist([end], nodes).argmin()) for end in ends]
    for tip in tips:
        paths.append(path_to(tip))
    if any(tip == start or sum(tip in path for path in paths) > 1 for tip in tips):
        raise ValueError(
            "One of the ends lies at the root, or on the way to another. Leave it out, or name later cells."
        )
    least = _SHARE_OF_FIRST * gaps[start].max()
    while not ends:
        reach = gaps[:, [start, *(node for path in paths for node in path)]].min(axis=1)
        # The furthest node may lie beyond a tip, where a lineage bends back, and then only lengthens that.
        new = path_to(int(reach.argmax()))
        grown = [new if path[-1] in new else path for path in paths]
        grown += [new] * (new not in grown)
        is_short = len(paths) < (n_lineages or 1)
        if is_short and not reach.any():
            raise ValueError(f"These cells show at most {len(paths)} lineage(s). Lower n_lineages.")
        if not is_short and (reach.max() <= least or len(grown) > (n_lineages or len(nodes))):
            break
        paths = grown
    return nodes, paths


def as_tree(nodes: np.ndarray, paths: Sequence[Sequence[int]]) -> Tree:
    """Cut the paths into branches wherever they part."""
    branches: dict[tuple[int, ...], int] = {}
    lineages = []
    for path in paths:
        sharing = [sum(node in other for other in paths) for node in path]
        cuts = sorted({0, *np.flatnonzero(np.diff(sharing)).tolist(), len(path) - 1})
        pieces = (tuple(path[low : high + 1]) for low, high in pairwise(cuts))
        lineages.append([branches.setdefault(piece, len(branches)) for piece in pieces])
    return Tree.along([nodes[list(piece)] for piece in branches], lineages)
