"""A rooted tree of evenly spaced stations, and the splines that run along it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

# Along the longest lineage. Cells are tested by station, which lets a fit read the counts only once.
_N_STATIONS = 24
_FEWEST_STATIONS = 3


@dataclass(frozen=True)
class Tree:
    """Station 0 is the root. A branch runs from the root or a fork to the next fork or a tip."""

    places: np.ndarray  # stations by components
    branches: Sequence[np.ndarray]  # each one's stations, from the one that it leaves; parents come first
    lineages: Sequence[Sequence[int]]  # each one's branches

    @classmethod
    def along(cls, curves: Sequence[np.ndarray], lineages: Sequence[Sequence[int]]) -> "Tree":
        """Space stations along each branch's curve, which starts where its parent's ends."""
        arcs = list(map(_arc_lengths, curves))
        longest = max(sum(arcs[branch][-1] for branch in lineage) for lineage in lineages)
        parents = {own: before for path in lineages for before, own in pairwise(path)}
        places, branches = [curves[0][0]], list[np.ndarray]()
        for branch, (curve, arc) in enumerate(zip(curves, arcs, strict=True)):
            n_stations = max(round(_N_STATIONS * arc[-1] / longest), _FEWEST_STATIONS)
            start = branches[parents[branch]][-1] if branch in parents else 0
            branches.append(np.append(start, len(places) + np.arange(n_stations)))
            steps = np.linspace(0, arc[-1], n_stations + 1)[1:]
            places.extend(np.column_stack([np.interp(steps, arc, axis) for axis in curve.T]))
        return cls(np.array(places), branches, lineages)

    @cached_property
    def paths(self) -> list[np.ndarray]:
        """Each lineage's stations, from the root to its tip."""
        return [np.concatenate([[0], *(self.branches[b][1:] for b in own)]) for own in self.lineages]

    @cached_property
    def distances(self) -> np.ndarray:
        """Each station's distance from the root, along the tree."""
        distances = np.zeros(len(self.places))
        for path in self.paths:
            distances[path] = _arc_lengths(self.places[path])
        return distances

    def branch_of(self, stations: np.ndarray) -> np.ndarray:
        """Name the branches of these stations by the lineages that share them, such as "0+2"."""
        on_path = np.array([np.isin(np.arange(len(self.places)), path) for path in self.paths])
        return np.array(["+".join(map(str, np.flatnonzero(shared))) for shared in on_path.T])[stations]

    def plane(self) -> np.ndarray:
        """Return components by the two directions in which the tree spreads most."""
        return np.linalg.svd(self.places - self.places.mean(axis=0))[2][:2].T

    def splines(self, df: int) -> np.ndarray:
        """Return stations by B-splines, which add up to 1. The longest lineage has about `df` + 1.

        Branches share the coefficient of their fork, so a curve is one until it forks.
        """
        basis = np.zeros((len(self.places), 1))
        for stations in self.branches:
            size = int(np.clip(round(df * (len(stations) - 1) / _N_STATIONS), 1, len(stations) - 1))
            own, at_start = _even_splines(len(stations), size), basis[stations[0]].argmax()
            basis = np.hstack([basis, np.zeros((len(basis), size))])
            basis[stations, at_start], basis[stations, -size:] = own[:, 0], own[:, 1:]
        return basis


@cache
def _even_splines(n_points: int, df: int) -> np.ndarray:
    from scipy.interpolate import BSpline

    degree = min(df, 3)
    knots = np.pad(np.linspace(0, 1, df - degree + 2), degree, "edge")
    return BSpline.design_matrix(np.linspace(0, 1, n_points), knots, degree).toarray()


def _arc_lengths(curve: np.ndarray) -> np.ndarray:
    return np.append(0, np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum())
