"""The cells as each of several sets of genes shows them, with nothing from the genes outside it."""

from collections.abc import Callable, Sequence

import numpy as np

from countsplit._blocks import Block, Rows, load, map_blocks
from countsplit._core.latent.components import variable_genes
from countsplit._core.latent.prediction.signal import Cells
from countsplit._core.size_factors import Normalization
from countsplit._kernels.embedding import normalised_entries, project

_N_GENES = 2500


class Features:
    """Holds the `sampled` cells in memory. `masks` is sets by genes, and `batches` numbers each cell's."""

    def __init__(
        self, rows: Rows, norm: Normalization, masks: np.ndarray, batches: np.ndarray, sampled: np.ndarray
    ) -> None:
        self._rows, self._batches, self._sampled = rows, batches, sampled
        self._genes = variable_genes(norm, _N_GENES)
        self._masks = masks[:, self._genes]
        # A size factor from all genes would bring the held-out ones back in.
        weights = masks * norm.weights
        weights = np.ascontiguousarray(weights.T / np.maximum(weights @ norm.means, 1e-30), np.float32)
        self._sizes = np.vstack(
            list(map_blocks(lambda block: project(*block.arrays, weights), rows, task="size factors"))
        )
        self._sample = Block.of(load(rows, sampled, self._genes))

    def sample(self, gene_set: int) -> Cells:
        """Return the sampled cells."""
        return self._cells(self._sample, self._sampled, gene_set)

    def of_all(self, function: Callable[[Cells, int], np.ndarray]) -> Sequence[np.ndarray]:
        """Return, for each set, the rows that a function of cells and set gives for all cells."""

        def in_block(block: Block) -> list[np.ndarray]:
            counts = Block.of(block.to_scipy()[:, self._genes])
            return [function(self._cells(counts, block.rows, own), own) for own in range(len(self._masks))]

        return [*map(np.concatenate, zip(*map_blocks(in_block, self._rows, task="predicting"), strict=True))]

    def _cells(self, counts: Block, which: np.ndarray | slice, gene_set: int) -> Cells:
        used, sizes = self._masks[gene_set], self._sizes[which, gene_set].astype(float)
        columns = np.where(used, np.cumsum(used) - 1, -1).astype(np.int32)
        indptr, indices, data = normalised_entries(*counts.arrays, sizes, columns)
        features = Block(0, max(used.sum(), 1), indptr, indices, np.log1p(data, out=data)).to_scipy()
        return Cells(features, self._batches[which], self._batches.max() + 1)
