"""Several samples as one object, and a table that describes them."""

import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import anndata as ad
import pandas as pd
from anndata import AnnData

from countsplit._logging import logger, some_names
from countsplit.io._errors import InputError
from countsplit.io._table import as_typed, read_texts


def join_samples(samples: Mapping[str, AnnData]) -> tuple[AnnData, str]:
    """Return all cells with the genes that they share, and the column that names the samples."""
    parts = list(samples.values())
    key = "input" if any("sample" in part.obs for part in parts) else "sample"
    if len(parts) == 1:
        parts[0].obs[key] = pd.Categorical([*samples] * parts[0].n_obs)
        return parts[0], key
    shared = set.intersection(*(set(part.var_names) for part in parts))
    if len(shared) < min(part.n_vars for part in parts) / 2:
        firsts = "; ".join(
            f"{name} has {some_names(part.var_names, 2)}" for name, part in list(samples.items())[:4]
        )
        raise ValueError(
            f"The inputs share only {len(shared):,} genes ({firsts}). Give all the same kind of names."
        )
    # Zeros for a gene that one file lacks would make it a marker of the others.
    if n_others := len(set().union(*(part.var_names for part in parts)) - shared):
        logger.warning(f"Left out {n_others:,} genes that not all inputs have.")
    layers = set.intersection(*(set(part.layers) for part in parts))
    # Embeddings and results of single samples say nothing about the whole.
    bare = {
        name: AnnData(part.X, obs=part.obs[[]], var=part.var, layers={k: part.layers[k] for k in layers if k})
        for name, part in samples.items()
    }
    adata = ad.concat(bare, label=key, index_unique="_", merge="first")
    obs = pd.concat([part.obs for part in parts], ignore_index=True).drop(columns=key, errors="ignore")
    adata.obs = adata.obs.join(obs.set_axis(adata.obs_names).apply(_savable))
    return adata, key


def _savable(column: pd.Series) -> pd.Series:
    """Make categories of text, and of the mixed values that a join can leave."""
    return (
        column
        if pd.api.types.is_numeric_dtype(column)
        else column.map(str, na_action="ignore").astype("category")
    )


def read_metadata(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Return a table whose first column names samples or cells, as text."""
    if isinstance(source, pd.DataFrame):
        table = source if isinstance(source.index, pd.RangeIndex) else source.reset_index()
    else:
        table = read_texts(source)
    table = table.rename(columns=lambda name: str(name).strip())
    if table.shape[1] < 2 or not len(table):
        raise InputError("it needs a header, a column that names the samples, and at least one more.")
    return table


def add_metadata(adata: AnnData, table: pd.DataFrame, sample_key: str) -> None:
    """Add the columns of a table, by whichever of them names every sample, or else most cells."""
    for key in table:
        if (rows := _rows_by_sample(adata, table[key], sample_key)) is not None:
            break
    else:
        key, rows = table.columns[0], _rows_by_cell(adata, table.iloc[:, 0].astype(str), sample_key)
    for name, column in table.drop(columns=key).items():
        values = _savable(as_typed(column).reset_index(drop=True).reindex(rows.to_numpy())).array
        if (
            name in adata.obs
            and name != sample_key
            and list(map(str, values)) != list(map(str, adata.obs[name]))
        ):
            raise InputError(f"the counts have another column {name!r} already. Rename it in the metadata.")
        adata.obs[name] = values


def _rows_by_sample(adata: AnnData, names: pd.Series, sample_key: str) -> pd.Series | None:
    """Return each cell's row, if this column names every sample once."""
    by = adata.obs[names.name if names.name in adata.obs else sample_key].astype(str)
    places = {str(name): place for place, name in enumerate(names)}
    rows = by.map({sample: _row_of(sample, places) for sample in by.unique()})
    return rows if len(places) == len(names) and rows.nunique() == by.nunique() else None


def _rows_by_cell(adata: AnnData, names: pd.Series, sample_key: str) -> pd.Series:
    if not names.is_unique or adata.obs_names.isin(names).mean() < 0.5:
        raise InputError(
            f"its first column, with {some_names(names, 3)}, does not name each sample once "
            f"({some_names(adata.obs[sample_key].unique(), 12)}), or the cells "
            f"({some_names(adata.obs_names, 2)}). Use those names."
        )
    rows = pd.Series(range(len(names)), list(names)).reindex(adata.obs_names)
    if rows.isna().any():
        logger.warning(f"The metadata lacks {rows.isna().sum():,} cells, whose values are missing.")
    return rows


def _row_of(sample: str, places: Mapping[str, int]) -> int | None:
    """Find a sample by its name, or by a part of that such as its accession."""
    if sample in places:
        return places[sample]
    cuts = [-1, *(found.start() for found in re.finditer(r"[-_. ]", sample)), len(sample)]
    parts = {sample[low + 1 : high] for low, high in combinations(cuts, 2)} & places.keys()
    return places[parts.pop()] if len(parts) == 1 else None
