"""Which cells and genes have counts enough, and whether most cells are empty droplets."""

from typing import Any, NamedTuple

import numpy as np

from countsplit._blocks import Block, Rows, as_matrix, map_blocks
from countsplit.io._errors import InputError

# Droplets are empty below this share of a cell's counts, as in Cell Ranger's first step.
_EMPTY_SHARE = 0.1
# With this many genes, the usual threshold, they are small cells.
_EMPTY_GENES = 200
_FEWEST_DROPLETS = 500


class Margins(NamedTuple):
    """Totals, and numbers of values above 0. Those of genes are among the cells that have genes enough."""

    cell_totals: np.ndarray
    n_genes: np.ndarray
    gene_totals: np.ndarray
    n_cells: np.ndarray

    @classmethod
    def of(cls, matrix: Any, min_genes: int) -> "Margins":
        """Make one pass over a matrix, which need not hold counts."""

        def summarise(block: Block) -> tuple[np.ndarray, ...]:
            # SciPy's own `sign` would sort, in place, the indices that a block shares with the matrix.
            sizes, ones = np.nan_to_num(np.abs(block.data), posinf=0), np.ones(block.n_columns)
            values, detected = (block._replace(data=data).to_scipy() for data in (sizes, np.sign(sizes)))
            kept = (detected @ ones >= min_genes).astype(float)
            return values @ ones, detected @ ones, kept @ values, kept @ detected

        totals, n_genes, by_gene = [], [], np.zeros((2, matrix.shape[1]))
        for parts in map_blocks(summarise, Rows(as_matrix(matrix)), task="filtering"):
            totals.append(parts[0])
            n_genes.append(parts[1])
            by_gene += parts[2:]
        return cls(np.concatenate(totals), np.concatenate(n_genes), *by_gene)


def require_filtered(totals: np.ndarray, n_genes: np.ndarray) -> None:
    """Refuse a matrix in which most barcodes are nearly empty, and name a threshold that parts them."""
    if len(totals) < _FEWEST_DROPLETS or not totals.any():
        return
    # By their counts, even few cells outweigh many droplets.
    full = totals >= _EMPTY_SHARE * np.quantile(totals, 0.75, weights=totals, method="inverted_cdf")
    if full.mean() < 0.5 and np.median(n_genes[~full]) < min(_EMPTY_GENES, np.median(n_genes[full]) / 5):
        threshold = (
            int(np.sqrt((np.quantile(n_genes[~full], 0.99) + 1) * np.quantile(n_genes[full], 0.01))) + 1
        )
        raise InputError(
            f"it looks unfiltered: {np.count_nonzero(~full):,} of its {len(full):,} barcodes have under "
            f"a tenth of a cell's counts. Give the filtered matrix, or pass min_genes={threshold}; "
            "min_genes=0 keeps all."
        )
