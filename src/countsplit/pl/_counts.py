"""What plots read from the counts."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from scipy import sparse

from countsplit._blocks import Block, Rows, load, sum_blocks
from countsplit._core.size_factors import normalize_or_flat
from countsplit._core.split import Counts
from countsplit._core.split.counts import NotCountsError
from countsplit._store.holdout import is_on_all_counts, tested_counts
from countsplit._store.inputs import gene_positions, layer_name
from countsplit._store.results import Result
from countsplit._store.split import read_fold


class CountsGoneError(ValueError):
    """The counts of a test have been normalised or removed since."""


def counts_name(test: Result | None) -> str:
    """Say which counts belong to a test."""
    return "all counts" if test is not None and is_on_all_counts(test) else "the test layer"


def shown_counts(adata: AnnData, test: Result | None) -> Counts:
    """Return the counts on which a test was made, and without one the test layer."""
    if test is None or not is_on_all_counts(test):
        return read_fold(adata, "test")
    try:
        return tested_counts(adata, test)
    except (KeyError, NotCountsError):
        raise CountsGoneError(
            f"{layer_name(test['params'].get('counts'))} no longer holds the counts that were tested. Put "
            f"them back, or keep them in a layer and run cs.tl.{test['tool']} again with layer=."
        ) from None


def gene_totals(rows: Rows) -> np.ndarray:
    """Return each gene's sum of counts."""

    def summarise(block: Block) -> tuple[np.ndarray]:
        return (np.bincount(block.indices, block.data, block.n_columns),)

    return sum_blocks(summarise, rows, task="gene totals")[0]


def whole_means(adata: AnnData) -> np.ndarray:
    """Return each gene's mean count over all folds; their source may have been normalised since."""
    return np.add(*(gene_totals(read_fold(adata, fold).rows) for fold in ("train", "test"))) / adata.n_obs


def counts_of_genes(
    adata: AnnData, test: Result | None, genes: Sequence[str]
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return some genes of the `shown_counts`, and each cell's size factor in those counts."""
    positions, rows = gene_positions(adata, genes), shown_counts(adata, test).by_cell
    return load(rows, genes=positions).astype(np.float64), normalize_or_flat(rows).sizes
