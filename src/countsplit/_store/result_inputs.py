"""The columns that results were computed from, kept so that a change to them shows.

A result lists its `inputs`: each one's key, the name of its copy, and the names of its labels. The copies
are the columns of one table in `obsm`, named by their content so that results share them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._store.matching import as_numbers
from countsplit._store.record import content_name
from countsplit._store.slots import INPUTS_KEY, Slots, read_record, record_slots

Inputs = Mapping[str, Mapping[str, Any]]


def is_result(entry: Any) -> bool:
    """Tell our results from other entries of `uns`, which may name a tool and its inputs too."""
    return (
        isinstance(entry, Mapping)
        and isinstance(entry.get("tool"), str)
        and all(isinstance(entry.get(part), Mapping) for part in ("params", "inputs"))
        and all(isinstance(one, Mapping) for one in entry["inputs"].values())
    )


def _copies(adata: AnnData) -> dict[str, np.ndarray]:
    names, table = read_record(adata).get("inputs", ()), np.asarray(adata.obsm.get(INPUTS_KEY, [[]]))
    return dict(zip(map(str, names), table.T, strict=True)) if len(names) == table.shape[1] else {}


def _levels(column: pd.Series) -> np.ndarray:
    return np.array([str(level) for level in pd.factorize(column)[1]], object)


def with_inputs(adata: AnnData, key: str, result: Mapping[str, Any], columns: Iterable[str]) -> Slots:
    """Return the slots of `uns[key]` and of copies of these columns. Copies that no result needs go."""
    copies, inputs = _copies(adata), {}
    for place, name in enumerate(dict.fromkeys(columns)):
        column, numbers = adata.obs[name], as_numbers(adata.obs[name])
        copy = content_name(numbers)
        copies[copy] = numbers
        labels = {} if pd.api.types.is_numeric_dtype(column) else {"levels": _levels(column)}
        inputs[str(place)] = {"key": name, "copy": copy, **labels}
    stamped = {**result, "inputs": inputs}
    results = filter(is_result, {**adata.uns, key: stamped}.values())
    needed = {one.get("copy") for other in results for one in other["inputs"].values()}
    kept = {name: numbers for name, numbers in copies.items() if name in needed}
    return {
        "obsm": {INPUTS_KEY: np.column_stack(list(kept.values())) if kept else None},
        "uns": {key: stamped, **record_slots(adata, inputs=list(kept) or None)["uns"]},
    }


def changed_input(adata: AnnData, inputs: Inputs) -> str | None:
    """Return a column that now says something else about its cells. One that is gone says nothing."""
    copies = _copies(adata)
    known = (one for one in inputs.values() if one.get("key") in adata.obs and one.get("copy") in copies)
    for one in known:
        if not _is_same(adata.obs[one["key"]], copies[one["copy"]], one.get("levels")):
            return str(one["key"])
    return None


def first_names(adata: AnnData, result: Mapping[str, Any], key: str) -> list[str]:
    """Return what the labels in use in a column were called when a result read it."""
    one = next(one for one in result["inputs"].values() if one["key"] == key)
    before = np.asarray(one["levels"])[_copies(adata)[one["copy"]].astype(int)]
    return list(pd.Series(before).groupby(pd.Categorical(adata.obs[key]), observed=True).first())


def _is_same(column: pd.Series, copy: np.ndarray, levels: Any) -> bool:
    if levels is None:
        numbers = as_numbers(pd.to_numeric(np.asarray(column), errors="coerce"))
        if pd.api.types.is_numeric_dtype(column) or not np.isnan(numbers).all():
            return np.allclose(numbers, copy, rtol=1e-6, atol=0, equal_nan=True)
        # Numbered clusters have been given names.
        copy, levels = pd.factorize(copy)
    codes, names, before = pd.factorize(column)[0], _levels(column), np.nan_to_num(copy, nan=-1).astype(int)
    now, then = pd.DataFrame({"now": codes, "then": before}).drop_duplicates().to_numpy().T
    if len(set(now)) < len(now) or len(set(then)) < len(then) or np.any((now < 0) != (then < 0)):
        return False
    # Clusters may get new names, but a name of the result must not pass to other cells.
    taken = set(levels)
    return all(
        names[a] == levels[b] or names[a] not in taken for a, b in zip(now, then, strict=True) if a >= 0
    )
