"""Storing results with what they were computed from, and refusing those that it no longer fits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._store.inputs import read_labels
from countsplit._store.migration import as_current, upgrade
from countsplit._store.record import origin_table
from countsplit._store.result_inputs import changed_input, with_inputs
from countsplit._store.slots import Slots, all_or_none, read_record, require_anndata

Result = Mapping[str, Any]


@contextmanager
def writing(adata: AnnData) -> Iterator[Callable[[Slots], None]]:
    """Give a function that writes slots, all or none, to an object brought up to today's format."""
    with all_or_none(adata) as write:
        for slots in upgrade(adata):
            write(slots)
        yield write


def result_slots(adata: AnnData, key: str, tool: str, result: Result, inputs: Iterable[Any]) -> Slots:
    """Return the slots of a tool's result. Those `inputs` that are text name the columns that it read."""
    params = {name: value for name, value in result["params"].items() if value is not None}
    columns = [name for name in inputs if isinstance(name, str)]
    return with_inputs(adata, key, {**result, "tool": tool, "params": params}, columns)


def require_own_names(adata: AnnData, key: str, tool: str, names: Mapping[str, Iterable[str]]) -> None:
    """Refuse to replace these entries, by slot, which a tool names after `key`, unless it made them."""
    if key in stored_results(adata, tool):
        return
    for slot, own in names.items():
        if taken := [name for name in own if name in getattr(adata, slot)]:
            raise ValueError(
                f"adata.{slot}[{taken[0]!r}] would be replaced. Choose another key_added, or delete it."
            )


def cluster_table(codes: np.ndarray, names: Sequence[str], **columns: Any) -> pd.DataFrame:
    """Return the table by cluster, which begins alike for every tool."""
    sizes = np.bincount(codes[codes >= 0], minlength=len(names))
    return pd.DataFrame({"cluster": names, "n_cells": sizes, **columns})


def stored_results(adata: AnnData, *tools: str) -> dict[str, Result]:
    """Return all results of these tools, or else of all, by key, stale or not."""
    require_anndata(adata)
    found = {key: as_current(adata, stored) for key, stored in adata.uns.items()}
    return {key: result for key, result in found.items() if result and (not tools or result["tool"] in tools)}


def is_of_this_split(adata: AnnData, result: Result) -> bool:
    """Tell whether nothing in the object speaks of another split than the result's, if it has one."""
    if (own := result["params"].get("split")) is None:
        return True
    ids = np.append(origin_table(adata)[:, 0], read_record(adata).get("split", {}).get("id", own))
    return bool(np.all((ids == own) | np.isnan(ids)))


def read_result(adata: AnnData, key: str, *tools: str, same_cells: bool = False) -> Result:
    """Return a result of one of these tools, unless the split or its columns have changed since.

    It outlives subsetting and new names for its clusters, except with `same_cells`.
    """
    available = stored_results(adata, *tools)
    if key not in available:
        calls = " or ".join(f"cs.tl.{tool}" for tool in tools)
        others = f", or pass key= as one of {list(available)}" if available else ""
        raise KeyError(f"adata.uns[{key!r}] holds no result of countsplit for this. Run {calls}{others}.")
    result = available[key]
    if not is_of_this_split(adata, result):
        cause = "comes from an earlier split"
    elif column := changed_input(adata, result.get("inputs", {})):
        cause = f"is stale: adata.obs[{column!r}] has changed since"
    elif same_cells and not _has_same_clusters(adata, result):
        cause = f"is stale: adata.obs[{result['params']['groupby']!r}] has other cells or labels than it saw"
    else:
        return result
    raise ValueError(f"adata.uns[{key!r}] {cause}. Run {_call(key, result)} again, with your options.")


def _has_same_clusters(adata: AnnData, result: Result) -> bool:
    now = cluster_table(*read_labels(adata, result["params"]["groupby"]))
    return dict(now.to_numpy()) == dict(result["clusters"][list(now)].to_numpy())


def _call(key: str, result: Result) -> str:
    subjects = [
        repr(result["params"][name]) for name in ("formula", "groupby", "key") if name in result["params"]
    ]
    subjects *= result["tool"] != "lineages"
    options = [f"key_added={key!r}"] * (key != result["tool"])
    return f"cs.tl.{result['tool']}({', '.join(['adata', *subjects[:1], *options])})"
