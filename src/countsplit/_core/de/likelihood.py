"""Derivatives of the NB log-likelihood of any design, for many genes at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from countsplit._blocks import Block, map_blocks, sum_blocks
from countsplit._core.arithmetic import membership, ratio
from countsplit._core.de.anchors import Anchors
from countsplit._core.de.data import HeldOut
from countsplit._core.de.newton import Step, gene_batches, maximise, solve
from countsplit._core.de.size_grid import Nodes, SizeGrid, tabulate
from countsplit._kernels.embedding import normalised_entries
from countsplit._kernels.glm import tile_terms
from countsplit._kernels.residuals import damped_totals

_TILE_SIZE, _TILE_GENES = 2**16, 256
_LARGEST_PREDICTOR = 50.0


class Likelihood(ABC):
    """A design on the cells that take part, grouped into strata of equal or similar rows."""

    def __init__(self, centres: np.ndarray, exposures: np.ndarray, totals: np.ndarray) -> None:
        self.centres, self._exposures, self._totals = centres, exposures, totals

    def log_expected(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log of each stratum's fitted counts, as strata by genes."""
        return np.log(self._exposures)[:, None] + self.centres @ coefficients.T

    def fit(self, start: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Move the genes that have counts from `start` along the columns of `basis` to the maximum."""

        def step_at(coefficients: np.ndarray, genes: np.ndarray) -> Step:
            gradient, information = self.derivatives(coefficients, genes, basis)
            along = solve(information, gradient[..., None])[..., 0]
            change = along @ basis.T
            return Step(change, (gradient * along).sum(axis=1), np.abs(change @ self.centres.T).max(axis=1))

        fit = start.copy()
        for genes in gene_batches(np.flatnonzero(self._totals), basis.shape[1]):
            fit[genes] = maximise(step_at, start[genes], genes)
        return fit

    @abstractmethod
    def derivatives(
        self, coefficients: np.ndarray, genes: np.ndarray, basis: np.ndarray, *, expected: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the observed or expected information, along the columns of `basis`."""

    @abstractmethod
    def weights(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of weights and of squared weights, as strata by genes."""


def summarise_strata(
    design: np.ndarray, strata: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stratum's mean row, and its sum of size factors."""
    members = membership(strata, strata.max() + 1)
    return ratio(members @ design, members @ np.ones((len(design), 1))), members @ sizes


def make_likelihood(data: HeldOut, design: np.ndarray, anchors: Anchors) -> Likelihood:
    """Tabulate a design that its anchors describe; stream any other."""
    strata = summarise_strata(design, anchors.strata, data.norm.sizes)
    if anchors.shares is None:
        return _Streamed(data, design, anchors.strata, *strata)
    table = tabulate(data.test, data.norm.sizes, anchors.strata, anchors.shares)
    return Tabulated(data, table, anchors.rows, *strata)


def fitted_sizes(data: HeldOut, design: np.ndarray, anchors: Anchors, coefficients: np.ndarray) -> np.ndarray:
    """Return size factors that allow for each gene's fit."""
    norm, nodes = data.norm, Nodes.spanning(data.norm.sizes[anchors.strata >= 0])
    if anchors.shares is None:
        strata = summarise_strata(design, anchors.strata, norm.sizes)
        return _Streamed(data, design, anchors.strata, *strata).fitted_sizes(coefficients)
    shares, means = anchors.shares, fitted_means(anchors.rows.reshape(-1, design.shape[1]), coefficients)
    at_nodes = np.column_stack(
        [(means / (1 + size * norm.weighting * means)).sum(axis=1) for size in nodes.sizes]
    )
    at_nodes, design = at_nodes.reshape(len(anchors.rows), -1), np.ascontiguousarray(design)

    def observed_over_fitted(block: Block) -> np.ndarray:
        cells, sizes = block.rows, norm.sizes[block.rows]
        fitted = (nodes.basis(sizes, shares[cells]) * at_nodes[anchors.strata[cells]]).sum(axis=1)
        observed = damped_totals(*block.arrays, sizes, design[cells], coefficients, norm.weighting)
        return np.where((anchors.strata[cells] >= 0) & (fitted > 0), ratio(observed, fitted), sizes)

    return np.concatenate(list(map_blocks(observed_over_fitted, data.test, task="size factors")))


def _pair_products(design: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(design.shape[1])
    return design[:, first] * design[:, second]


def _symmetric(pairs: np.ndarray, size: int) -> np.ndarray:
    place = np.zeros((size, size), int)
    place[np.triu_indices(size)] = np.arange(pairs.shape[1])
    return pairs[:, np.maximum(place, place.T)]


def fitted_means(rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return means at size factor 1, as rows by genes."""
    predictor = rows @ coefficients.T
    return np.exp(np.clip(predictor, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR, out=predictor), out=predictor)


class Tabulated(Likelihood):
    """Has read the counts once; an iteration then costs anchors times genes."""

    def __init__(
        self, data: HeldOut, table: SizeGrid, rows: np.ndarray, centres: np.ndarray, exposures: np.ndarray
    ) -> None:
        super().__init__(centres, exposures, data.norm.totals)
        self._table, self._dispersions, self._rows = table, data.dispersions, rows.reshape(-1, rows.shape[2])

    def derivatives(
        self, coefficients: np.ndarray, genes: np.ndarray, basis: np.ndarray, *, expected: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the observed or expected information, along the columns of `basis`."""
        table, design = self._table.of_genes(genes), self._rows @ basis
        score, curvature, weight, _ = table.sums(
            fitted_means(self._rows, coefficients), self._dispersions[genes]
        )
        pairs = (weight if expected else curvature).T @ _pair_products(design)
        return score.T @ design, _symmetric(pairs, basis.shape[1])

    def weights(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of weights and of squared weights, as strata by genes."""
        sums = self._table.sums(fitted_means(self._rows, coefficients), self._dispersions)[2:]
        weight, squared = np.maximum(sums.reshape(2, len(self.centres), -1, len(coefficients)).sum(axis=2), 0)
        return weight, squared


class _Streamed(Likelihood):
    """Reads the counts in every iteration, and holds fitted means for one small tile at a time."""

    def __init__(
        self,
        data: HeldOut,
        design: np.ndarray,
        strata: np.ndarray,
        centres: np.ndarray,
        exposures: np.ndarray,
    ) -> None:
        super().__init__(centres, exposures, data.norm.totals)
        self.data, self.design, self.strata = data, design, strata

    def _tiles(
        self,
        block: Block,
        coefficients: np.ndarray,
        genes: np.ndarray,
        dispersions: np.ndarray,
        *,
        expected: bool,
    ) -> Iterator[tuple[np.ndarray, Iterator[tuple[slice, np.ndarray, np.ndarray]]]]:
        """Yield strips of cells, each with its tiles: a slice of `genes`, their scores and curvatures."""
        indptr, indices, data = block.arrays
        if len(genes) < block.n_columns:
            columns = np.full(block.n_columns, -1, np.int32)
            columns[genes] = np.arange(len(genes))
            indptr, indices, data = normalised_entries(*block.arrays, np.ones(len(indptr) - 1), columns)
        slopes, dispersions = np.column_stack([coefficients, np.ones(len(genes))]), dispersions[genes]

        def tiles(rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
            cells, cursors, ends = rows + block.start, indptr[rows], indptr[rows + 1]
            with_offset = np.column_stack([self.design[cells], np.log(self.data.norm.sizes[cells])])
            for low in range(0, len(genes), _TILE_GENES):
                part = slice(low, low + _TILE_GENES)
                means = with_offset @ slopes[part].T
                with np.errstate(over="ignore"):
                    np.exp(means, out=means)
                scores = np.empty_like(means)
                tile_terms(cursors, ends, indices, data, low, dispersions[part], expected, means, scores)
                yield part, scores, means

        used = np.flatnonzero(self.strata[block.rows] >= 0)
        # Few genes leave room for more cells in a tile.
        height = _TILE_SIZE // np.clip(len(genes), 32, _TILE_GENES)
        for top in range(0, len(used), height):
            yield used[top : top + height] + block.start, tiles(used[top : top + height])

    def derivatives(
        self, coefficients: np.ndarray, genes: np.ndarray, basis: np.ndarray, *, expected: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        size = basis.shape[1]

        def summarise(block: Block) -> tuple[np.ndarray, np.ndarray]:
            gradient, pairs = np.zeros((len(genes), size)), np.zeros((len(genes), size * (size + 1) // 2))
            for cells, tiles in self._tiles(
                block, coefficients, genes, self.data.dispersions, expected=expected
            ):
                design = self.design[cells] @ basis
                products = _pair_products(design)
                for part, scores, curvatures in tiles:
                    gradient[part] += scores.T @ design
                    pairs[part] += curvatures.T @ products
            return gradient, pairs

        gradient, pairs = sum_blocks(summarise, self.data.test, task="fitting")
        return gradient, _symmetric(pairs, size)

    def weights(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        genes, n_strata = np.arange(len(coefficients)), len(self.centres)

        def summarise(block: Block) -> tuple[np.ndarray, np.ndarray]:
            weight, squared = np.zeros((2, n_strata, len(genes)))
            for cells, tiles in self._tiles(block, coefficients, genes, self.data.dispersions, expected=True):
                members = membership(self.strata[cells], n_strata)
                for part, _, weights in tiles:
                    weight[:, part] += members @ weights
                    squared[:, part] += members @ weights**2
            return weight, squared

        weight, squared = sum_blocks(summarise, self.data.test, task="fitting")
        return weight, squared

    def fitted_sizes(self, coefficients: np.ndarray) -> np.ndarray:
        genes, norm = np.arange(len(coefficients)), self.data.norm

        def observed_over_fitted(block: Block) -> np.ndarray:
            surplus, fitted = np.zeros((2, len(block.indptr) - 1))
            for cells, tiles in self._tiles(block, coefficients, genes, norm.weighting, expected=True):
                for _, scores, weights in tiles:
                    surplus[cells - block.start] += scores.sum(axis=1)
                    fitted[cells - block.start] += weights.sum(axis=1)
            return 1 + ratio(surplus, fitted)

        factors = map_blocks(observed_over_fitted, self.data.test, task="size factors")
        return norm.sizes * np.concatenate(list(factors))


def cell_model(design: np.ndarray, anchors: Anchors, fit: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """Return a fit as `summarise_residuals` takes it: if it can be, as means, which spares an exponential."""
    return (None, fitted_means(anchors.rows[:, 0], fit)) if anchors.is_discrete else (design, fit)
