"""Counts and cell annotations out of an AnnData, with errors that name the remedy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._blocks import as_matrix, is_lazy
from countsplit._core.split.counts import Counts, NotCountsError, check_counts
from countsplit._store.slots import read_record


def layer_name(layer: str | None) -> str:
    """Name a matrix as users would write it."""
    return "adata.X" if layer is None else f"adata.layers[{layer!r}]"


def read_matrix(adata: AnnData, layer: str | None) -> Any:
    """Return X or a layer, unchecked."""
    if layer is not None and layer not in adata.layers:
        raise KeyError(
            f"There is no layer {layer!r}. The layers are {_layers(adata)}; layer=None reads adata.X."
        )
    matrix = x_or_none(adata) if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(
            f"adata.X is empty. Name a layer with raw counts by layer=.{where_counts_are(adata, None)}"
        )
    return matrix


def read_counts(adata: AnnData, layer: str | None) -> Counts:
    """Return checked counts of one kind of feature."""
    if "feature_types" in adata.var and len(kinds := adata.var["feature_types"].dropna().unique()) > 1:
        raise ValueError(
            f"adata.var['feature_types'] mixes {', '.join(map(repr, kinds))}, whose depths differ. Keep one "
            "kind: adata = adata[:, adata.var['feature_types'] == 'Gene Expression'].copy()."
        )
    try:
        return check_counts(read_matrix(adata, layer), name=layer_name(layer))
    except NotCountsError as error:
        raise NotCountsError(f"{error}{where_counts_are(adata, layer)}") from None


def x_or_none(adata: AnnData) -> Any:
    """Return X, which a backed object cannot be asked for if its file has none."""
    return None if adata.isbacked and "X" not in adata.file else adata.X


def _layers(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def where_counts_are(adata: AnnData, tried: str | None) -> str:
    """Look through the other matrices in memory; they are only ever suggested, never used."""
    folds = list(read_record(adata).get("split", {}).get("layers", ()))
    places = [
        (adata.layers[name], f"{layer_name(name)}: pass layer={name!r}")
        for name in _layers(adata)
        if name not in (tried, *folds)
    ]
    if tried is not None:
        places.append((x_or_none(adata), "adata.X: leave out layer="))
    if adata.raw is not None:
        places.append((adata.raw.X, "adata.raw: work on adata.raw.to_adata()"))
    found = [advice for matrix, advice in places if _holds_counts(matrix)]
    return f" Whole numbers were found in {'; and in '.join(found)}." if found else ""


def _holds_counts(matrix: Any) -> bool:
    if matrix is None:
        return False
    matrix = as_matrix(matrix)
    try:
        check_counts(matrix[:1000] if is_lazy(matrix) else matrix, name="")
    except ValueError:
        return False
    return True


def read_column(adata: AnnData, key: str) -> pd.Series:
    """Return a column of `obs`."""
    if not isinstance(key, str):
        raise TypeError(f"Expected the name of a column of adata.obs, not {type(key).__name__}.")
    if key not in adata.obs:
        raise KeyError(f"adata.obs has no column {key!r}. Its columns are {list(adata.obs.columns)}.")
    return adata.obs[key]


def read_symbols(adata: AnnData, key: str | None, genes: Sequence[str] | pd.Series) -> np.ndarray:
    """Return these genes' entries in a column of `var`. Without one, a gene keeps its name."""
    genes = np.asarray(genes, object)
    if key is None:
        return genes
    if key not in adata.var:
        raise KeyError(f"adata.var has no column {key!r}. Its columns are {list(adata.var.columns)}.")
    symbols = adata.var[key][~adata.var_names.duplicated(keep=False)].astype(object).reindex(genes)
    return np.where(symbols.isna(), genes, symbols.astype(str))


def gene_positions(adata: AnnData, genes: Sequence[str], gene_symbols: str | None = None) -> np.ndarray:
    """Find genes by name, or else by their entry in the column `gene_symbols` of `var`."""
    symbols = read_symbols(adata, gene_symbols, list(adata.var_names))
    positions = [
        np.flatnonzero((adata.var_names if gene in adata.var_names else symbols) == gene) for gene in genes
    ]
    for gene, found in zip(genes, positions, strict=True):
        if not len(found):
            raise KeyError(f"adata.var_names has no gene {gene!r}. Check its spelling.")
        if len(found) > 1:
            raise ValueError(f"{len(found)} genes are named {gene!r}. Run adata.var_names_make_unique().")
    return np.array(positions, int).ravel()


def is_ordering(adata: AnnData, key: str) -> bool:
    """Tell a continuous column from labels."""
    column = read_column(adata, key)
    return pd.api.types.is_float_dtype(column) and bool((column.dropna() % 1).any())


def read_labels(adata: AnnData, key: str, *, complete: bool = False) -> tuple[np.ndarray, list[str]]:
    """Return each cell's group number, -1 where missing, and the names of the groups in use."""
    column = read_column(adata, key)
    if is_ordering(adata, key):
        raise ValueError(
            f"adata.obs[{key!r}] is continuous, not a grouping. Test it with cs.tl.glm, or bin it."
        )
    labels = pd.Categorical(column).remove_unused_categories()
    if complete:
        _require_complete(column)
    names = [str(name) for name in labels.categories]
    if len(set(names)) < len(names) or "" in names:
        raise ValueError(
            f"adata.obs[{key!r}] has empty labels, or ones that read alike: {names}. Rename them."
        )
    return labels.codes.astype(np.int64), names


def read_clusters(adata: AnnData, key: str) -> tuple[np.ndarray, list[str]]:
    """Read labels of which there is at least one."""
    codes, names = read_labels(adata, key)
    if not names:
        raise ValueError(f"adata.obs[{key!r}] is missing for every cell. Name a column with labels.")
    return codes, names


def require_two_groups(key: str, names: Sequence[str]) -> None:
    """Refuse a grouping that has nothing to compare."""
    if len(names) < 2:
        raise ValueError(
            f"adata.obs[{key!r}] has {len(names)} group(s), so there is nothing to compare. "
            "Cluster at a higher resolution, or accept that there is one population."
        )


def _require_complete(column: pd.Series) -> None:
    if n_missing := int(column.isna().sum()):
        raise ValueError(
            f"adata.obs[{column.name!r}] is missing for {n_missing} cells. Fill it in or drop them."
        )


def as_names(names: Any) -> list[str]:
    """Let one name stand for a list of one, and numbers for their text."""
    return [str(name) for name in ([names] if np.isscalar(names) else names)]


def read_covariates(adata: AnnData, keys: Sequence[str]) -> list[pd.Series]:
    """Return complete columns, as floats or as the categories in use."""
    columns = []
    for key in dict.fromkeys(keys):
        column = read_column(adata, key)
        _require_complete(column)
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float)
            if np.isinf(values).any():
                raise ValueError(f"adata.obs[{key!r}] has infinite values. Replace them or drop those cells.")
        else:
            values = pd.Categorical.from_codes(*read_labels(adata, key))
        columns.append(pd.Series(values, name=key))
    return columns
