"""Several samples as one object, and a table that describes them."""

import re
from collections.abc import Mapping
from itertools import combinations, product
from pathlib import Path

import anndata as ad
import pandas as pd
from anndata import AnnData

from countsplit._logging import logger, some_names
from countsplit.io._errors import InputError
from countsplit.io._table import as_typed, read_texts

# The first of these that the files lack names them.
FILE_COLUMNS = ("sample", "input", "countsplit_input")


def join_samples(samples: Mapping[str, AnnData]) -> tuple[AnnData, str]:
    """Return all cells with the genes that they share, and the column that names the samples."""
    parts = list(samples.values())
    key = next(name for name in FILE_COLUMNS if not any(name in part.obs for part in parts))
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
    obs = pd.concat([part.obs for part in parts], ignore_index=True)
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
    for in_part, key in product((False, True), table):
        keys = [name for name in dict.fromkeys([sample_key, key]) if name in adata.obs]
        found = (_rows_by_sample(adata.obs[name], table[key], in_part=in_part) for name in keys)
        if (rows := next((one for one in found if one is not None), None)) is not None:
            break
    else:
        key, rows = table.columns[0], _rows_by_cell(adata, table.iloc[:, 0].astype(str), sample_key)
    logger.info(f"Matched the metadata by its column {key!r}.")
    for name, column in table.drop(columns=[key, ""], errors="ignore").items():
        values = _savable(as_typed(column).reset_index(drop=True).reindex(rows.to_numpy())).array
        if (
            name in adata.obs
            and name != sample_key
            and list(map(str, values)) != list(map(str, adata.obs[name]))
        ):
            raise InputError(f"the counts have another column {name!r} already. Rename it in the metadata.")
        adata.obs[name] = values


def _rows_by_sample(samples: pd.Series, names: pd.Series, *, in_part: bool) -> pd.Series | None:
    """Return each cell's row, if this column names every sample once."""
    samples, places = samples.astype(str), {str(name): place for place, name in enumerate(names)}
    rows = samples.map(
        {name: _row_of(name, places) if in_part else places.get(name) for name in samples.unique()}
    )
    return rows if len(places) == len(names) and rows.nunique() == samples.nunique() else None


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
    # A bare number may as well be that of the row.
    parts = {part for part in parts if not part.isdigit()}
    return places[parts.pop()] if len(parts) == 1 else None


def name_alike(adata: AnnData, names_by_id: dict[str, str]) -> None:
    """Give genes the names that their identifiers had in earlier samples, as repeated symbols may differ."""
    if "gene_ids" in adata.var and adata.var["gene_ids"].is_unique:
        names = [names_by_id.setdefault(id_, name) for name, id_ in adata.var["gene_ids"].items()]
        if len(set(names)) == len(names):
            adata.var_names = names
