"""Counts that can be thinned again without touching the stored folds, with their theta."""

from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from countsplit._adata.folds import ORIGIN_KEY, fold_matrix, read_fold, read_split
from countsplit._adata.read import read_counts
from countsplit._adata.store import RECORD_KEY, read_record
from countsplit._adata.theta import Theta, current_theta, given_theta, split_theta
from countsplit._core.clustering import Recipe
from countsplit._core.counts import Counts
from countsplit._core.selection.marker_theta import marker_theta


def counts_to_explore(
    adata: AnnData, layer: str | None, theta: Any, recipe: Recipe
) -> tuple[Counts, Theta, str]:
    """Return the train fold if there is one, so that test stays unseen, or else the whole counts."""
    counts, found, source = _counts_and_theta(adata, layer, theta)
    if theta is not None or found.by_state is None:
        return counts, found, source
    least = marker_theta(counts.rows.for_many_passes(), recipe)
    table = np.where(least > found.by_gene, least, found.by_state.table)
    return counts, Theta(np.maximum(least, found.by_gene), replace(found.by_state, table=table)), source


def _counts_and_theta(adata: AnnData, layer: str | None, theta: Any) -> tuple[Counts, Theta, str]:
    given = None if theta is None else given_theta(adata, theta)
    if "split" not in read_record(adata) and ORIGIN_KEY not in adata.obsm:
        counts = read_counts(adata, layer)
        return counts, given or current_theta(adata, counts), layer or "X"
    share = read_split(adata).share_of("train")
    if layer is not None and layer != read_record(adata)["split"]["source"]:
        raise ValueError(
            f"This object is split, so its train fold is used and not layer={layer!r}. Leave out layer=."
        )
    whole = given or split_theta(adata)
    by_state = whole.by_state and replace(whole.by_state, table=whole.by_state.table * share)
    return read_fold(adata, "train"), Theta(np.multiply(whole.by_gene, share), by_state), "train"


def unsplit_copy(adata: AnnData, obs: list[str]) -> AnnData:
    """Return a scratch object with the sum of the folds, which `pp.split(theta="theta")` splits as before."""
    scratch = AnnData(
        fold_matrix(adata, ["train", "test"]), obs=adata.obs[obs].copy(), var=adata.var[[]].copy()
    )
    theta = split_theta(adata)
    for slot, entries in theta.slots(scratch).items():
        for key, value in entries.items():
            if value is not None:
                getattr(scratch, slot)[key] = value
    scratch.uns[RECORD_KEY] = {} if theta.note is None else {"theta": theta.note}
    return scratch
