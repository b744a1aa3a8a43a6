"""Merging clusters until every remaining pair differs and, if asked, is not one continuum.

Train alone decides which pair comes next. Merging the pair with the largest p-value would cluster the test
noise, and make the remaining groups differ. A true null that is not rejected ends in a merge, and K clusters
allow K - 1 merges, so Bonferroni's correction needs K - 1 and not the number of pairs.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from countsplit._blocks import Rows
from countsplit._core.depth import depth_or_flat
from countsplit._core.embedding import variable_genes
from countsplit._core.selection.boundary import Boundary, weigh_boundary
from countsplit._core.selection.distinction import Difference, Group, train_distance, weigh_difference
from countsplit._core.selection.sample import Sample, sampling_chances

Members = tuple[int, ...]

# Apart from alpha, which is the risk of keeping a distinction: a stricter one must not keep more of them.
_CONTINUITY_LEVEL = 0.05


class Comparison(NamedTuple):
    """Two groups of clusters, and the evidence about them. The family of tests has `n_tests`."""

    first: Members
    second: Members
    difference: Difference
    boundary: Boundary | None
    n_tests: int

    def adjust(self, pvalue: float) -> float:
        """Return the family-wise p-value."""
        return min(pvalue * self.n_tests, 1.0)

    def differs(self, alpha: float) -> bool:
        """Tell whether the groups are shown to differ."""
        return self.adjust(self.difference.pvalue) <= alpha

    def has_gap(self, alpha: float) -> bool:
        """Tell whether a gap is shown."""
        return self.boundary is not None and self.adjust(self.boundary.gap) <= alpha

    def is_continuous(self, alpha: float) -> bool:
        """Tell whether continuity is shown and no gap: many cells can show both in a shallow one."""
        bridged = self.boundary is not None and self.boundary.continuity <= _CONTINUITY_LEVEL
        return bridged and not self.has_gap(alpha)


def load_groups(
    train: Rows,
    test: Rows,
    labels: np.ndarray,
    batches: np.ndarray,
    n_top_genes: int,
    rng: np.random.Generator,
) -> list[Group]:
    """Read what the comparisons need, once; every later step works in memory."""
    depths, chances = (depth_or_flat(train), depth_or_flat(test)), sampling_chances(labels)
    cells = (rng.random(len(labels)) < chances) & (depths[0].sizes > 0) & (depths[1].sizes > 0)
    genes = variable_genes(depths[0], n_top_genes)
    folds = [Sample.of(rows, depth, cells, genes) for rows, depth in zip((train, test), depths, strict=True)]

    def group(cluster: int) -> Group:
        own = np.flatnonzero(labels[cells] == cluster)
        details = batches[cells][own], batches.max() + 1, chances[cells][own]
        return Group.of(cluster, folds[0][own], folds[1][own], *details)

    return [group(cluster) for cluster in range(labels.max() + 1)]


def merge_groups(
    clusters: list[Group], *, scale: float, alpha: float, discrete: bool
) -> tuple[list[Members], list[Comparison], list[Comparison]]:
    """Return the final groups, the merges in order, and a comparison for each final pair."""
    from scipy.spatial.distance import squareform

    groups = {group.members: group for group in clusters}
    waiting = {(a.members, b.members): train_distance(a, b) for a, b in combinations(clusters, 2)}
    distances = squareform(list(waiting.values()), checks=False)
    merges, distinctions = [], []
    while waiting:
        pair = min(waiting, key=waiting.__getitem__)
        del waiting[pair]
        first, second = groups[pair[0]], groups[pair[1]]
        boundary = weigh_boundary(first, second, clusters, distances) if discrete else None
        comparison = Comparison(
            *pair, weigh_difference(first, second, scale=scale), boundary, len(clusters) - 1
        )
        if comparison.differs(alpha) and not comparison.is_continuous(alpha):
            distinctions.append(comparison)
            continue
        merges.append(comparison)
        merged = groups.pop(pair[0]) + groups.pop(pair[1])
        distinctions = [kept for kept in distinctions if kept.first in groups and kept.second in groups]
        waiting = {(a, b): distance for (a, b), distance in waiting.items() if a in groups and b in groups}
        waiting |= {(key, merged.members): train_distance(other, merged) for key, other in groups.items()}
        groups[merged.members] = merged
    return sorted(groups, key=min), merges, distinctions
