"""The test fold of an AnnData, prepared for regression."""

from typing import Any

import numpy as np
from anndata import AnnData

from countsplit._adata.folds import fold_rows, read_split
from countsplit._adata.read import read_column
from countsplit._adata.theta import fold_theta
from countsplit._blocks import Rows
from countsplit._core.arithmetic import as_dispersions
from countsplit._core.depth import MIN_GENES_FOR_SIZES, Depth, estimate_depth
from countsplit._core.glm import HeldOut

# True estimates them, False turns them off; or a column of `obs`, or one value per cell.
SizeFactors = bool | str | np.ndarray


def read_held_out(adata: AnnData, groups: np.ndarray, size_factors: SizeFactors, *, guard: bool) -> HeldOut:
    """Summarise the test fold by `groups`, where -1 leaves a cell out. The `guard` needs train as well."""
    test = fold_rows(adata, "test")
    depth = fold_depth(test, groups, size_factors, adata)
    dispersions = as_dispersions(fold_theta(adata, "test"))
    return HeldOut.of(test, fold_rows(adata, "train") if guard else None, depth, dispersions)


def fold_depth(fold: Rows, groups: np.ndarray, size_factors: SizeFactors, adata: AnnData) -> Depth:
    """Estimate a fold's size factors from that fold alone, or take the user's."""
    sizes = None if size_factors is True else _given_sizes(adata, size_factors)
    depth = estimate_depth(fold, groups=groups, sizes=sizes)
    if sizes is None and (n_expressed := np.count_nonzero(depth.totals)) < MIN_GENES_FOR_SIZES:
        raise ValueError(
            f"{n_expressed} expressed genes are too few to estimate size factors (it needs "
            f"{MIN_GENES_FOR_SIZES}). Pass your own as size_factors=, or size_factors=False."
        )
    return depth


def _given_sizes(adata: AnnData, size_factors: Any) -> np.ndarray:
    if size_factors is False or size_factors is None:
        return np.ones(adata.n_obs)
    sizes = np.array(
        read_column(adata, size_factors) if isinstance(size_factors, str) else size_factors, float
    )
    if sizes.shape != (adata.n_obs,) or not np.all(np.isfinite(sizes) & (sizes >= 0)) or not sizes.any():
        raise ValueError(
            f"size_factors must be {adata.n_obs} finite, non-negative numbers, not on the log scale."
        )
    return sizes / sizes.mean()


def describe_test(adata: AnnData, size_factors: SizeFactors) -> dict[str, Any]:
    """Describe the test for the stored result."""
    split = read_split(adata)
    sizes = (
        "estimated"
        if size_factors is True
        else "off"
        if size_factors is False or size_factors is None
        else "given"
    )
    return {
        "method": f"countsplit_{split.model}",
        "layer": split.layers[-1],
        "size_factors": sizes,
        "split": split.id,
    }
