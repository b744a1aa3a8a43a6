"""Counts summarised at a few size factors.

Within a stratum, the likelihood depends on a cell only through its count and a smooth function of its log
size factor. Interpolating that function at Chebyshev nodes replaces all cells by a dozen pseudo-cells, so
one pass over the non-zeros serves every later iteration and every union of strata.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from countsplit._blocks import Block, Rows, sum_blocks
from countsplit._core.arithmetic import group_sums
from countsplit._kernels.glm import NODE_STRIDE, node_moments, node_sums

# The error of the interpolation, relative to the function at the shallowest cell and at the deepest.
_TOLERANCE, _DEEP_TOLERANCE = 1e-5, 1e-3
# Cells that are shallower than the deepest by more than this factor have no weight to speak of.
_WIDEST_RANGE = 1e8


class Nodes(NamedTuple):
    """Chebyshev nodes on a range of log size factors."""

    centre: float
    radius: float
    number: int

    @classmethod
    def spanning(cls, sizes: np.ndarray) -> "Nodes":
        """Take as many as these size factors need."""
        high = np.log(sizes.max())
        low = max(np.log(sizes[sizes > 0].min()), high - np.log(_WIDEST_RANGE))
        radius, tolerance = max((high - low) / 2, 1e-3), min(_TOLERANCE, _DEEP_TOLERANCE * np.exp(low - high))
        # The function has poles at distance pi from the real axis, which sets the rate of convergence.
        number = NODE_STRIDE * int(np.ceil(-np.log(tolerance) / np.arcsinh(np.pi / radius) / NODE_STRIDE))
        return cls((low + high) / 2, radius, number)

    @property
    def sizes(self) -> np.ndarray:
        """The size factors of the nodes."""
        return np.exp(self.centre + self.radius * chebpts1(self.number))

    def basis(self, sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return each cell's weight at every node of every anchor."""
        places = ((np.log(np.maximum(sizes, 1e-300)) - self.centre) / self.radius).clip(-1, 1)
        inverse = np.linalg.inv(chebvander(chebpts1(self.number), self.number - 1))
        by_size = chebvander(places, self.number - 1) @ inverse
        return (shares[:, :, None] * by_size[:, None]).reshape(len(sizes), -1)

    def exposures(self, sizes: np.ndarray, strata: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return the sums of size factors, as strata by anchors by nodes."""
        cells = np.flatnonzero((strata >= 0) & (sizes > 0))
        weights = self.basis(sizes[cells], shares[cells] * sizes[cells, None])
        return group_sums(weights, strata[cells], strata.max() + 1).reshape(-1, shares.shape[1], self.number)


class SizeGrid(NamedTuple):
    """Pseudo-cells of each stratum."""

    counts: np.ndarray  # strata by nodes by genes
    exposures: np.ndarray  # strata by nodes
    sizes: np.ndarray

    def of_genes(self, genes: np.ndarray) -> "SizeGrid":
        """Keep these genes, which are in ascending order."""
        return (
            self
            if len(genes) == self.counts.shape[2]
            else self._replace(counts=self.counts.take(genes, axis=2))
        )

    def unit_weights(self, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        """Return the weight of one unit of exposure, as strata by nodes by genes."""
        return means[:, None] / (1 + self.sizes[:, None] * (means * dispersions)[:, None])

    def sums(self, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        """Return the score, curvature, weight and squared weight at `means`, each as strata by genes."""
        sums = node_sums(self.counts, self.exposures, self.sizes, np.ascontiguousarray(means), dispersions)
        # Far above the data the curvature is smaller than its error, and must not turn negative.
        # An anchor may have a negative weight, which the others of its stratum make up for.
        floor = _DEEP_TOLERANCE * sums[2]
        np.maximum(sums[1], floor, out=sums[1], where=floor >= 0)
        return sums


def rows_by_stratum(strata: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """List the cells that take part, in the order that keeps a stratum's sums in cache."""
    rows = np.flatnonzero((strata >= 0) & (sizes > 0))
    return rows[np.argsort(strata[rows], kind="stable")]


def tabulate(
    rows: Rows,
    sizes: np.ndarray,
    strata: np.ndarray,
    shares: np.ndarray | None = None,
    nodes: Nodes | None = None,
) -> SizeGrid:
    """Summarise the cells by stratum, or with `shares` by each of its anchors. Stratum -1 is left out."""
    nodes = Nodes.spanning(sizes[strata >= 0]) if nodes is None else nodes
    shares = np.ones((len(strata), 1)) if shares is None else shares
    n_strata, n_parts = strata.max() + 1, shares.shape[1] * nodes.number // NODE_STRIDE

    def summarise(block: Block) -> tuple[np.ndarray]:
        moments = np.zeros((n_strata, n_parts, block.n_columns, NODE_STRIDE))
        here, order = strata[block.rows], rows_by_stratum(strata[block.rows], sizes[block.rows])
        node_moments(*block.arrays, order, here, nodes.basis(sizes[block.rows], shares[block.rows]), moments)
        return (moments,)

    (moments,) = sum_blocks(summarise, rows, task="fitting")
    counts = np.ascontiguousarray(moments.transpose(0, 1, 3, 2)).reshape(-1, nodes.number, rows.shape[1])
    return SizeGrid(counts, nodes.exposures(sizes, strata, shares).reshape(-1, nodes.number), nodes.sizes)
