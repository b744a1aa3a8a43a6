"""Results by gene, in the layout of scanpy's `rank_genes_groups` wherever an h5ad can hold that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.de import Estimates
from countsplit._core.de.adjustment import Adjustment, adjust_pvalues
from countsplit._core.de.combining import scores_beyond
from countsplit._core.de.expression import Expression, describe_expression
from countsplit._core.de.intervals import limits
from countsplit._core.de.plan import Plan, Row
from countsplit._core.split import Counts
from countsplit._parallel import thread_map

# The tools that test genes, in the order in which they are looked for.
TESTS = ("rank_genes_groups", "glm", "audit", "lineages", "programs")
COLUMNS = ("names", "scores", "logfoldchanges", "ci_low", "ci_high", "pvals", "pvals_adj", "unbounded")

# The false discovery rate at which plots and the report call a gene significant.
FDR = 0.05


def pack_results(
    adata: AnnData,
    names: Sequence[str],
    results: Sequence[Estimates],
    adjust: Adjustment,
    params: Mapping[str, Any],
    *,
    expression: Sequence[Expression] = (),
    within: Sequence[str] = (),
    min_change: float = 0.0,
) -> dict[str, Any]:
    """Return a record array per column, with a field per comparison, or else one tidy `table`."""
    genes = adata.var_names.to_numpy(object)
    tests = [result._replace(scores=scores_beyond(result, min_change)) for result in results]
    pvalues = np.array([test.pvalues for test in tests])
    adjusted = adjust_pvalues(pvalues, adjust)

    def columns(place: int) -> list[np.ndarray]:
        result, scores = results[place], tests[place].scores
        order = np.argsort(-scores, kind="stable")
        interval = np.array([result.effects, *limits(result)]) / np.log(2)
        parts = genes, scores, *interval, pvalues[place], adjusted[place], result.unbounded
        return [part[order] for part in (*parts, *(expression[place] if expression else ()))]

    by_place = thread_map(columns, range(len(results)))
    by_column = dict(zip(COLUMNS + Expression._fields, zip(*by_place, strict=True), strict=False))
    stored = {"params": {**params, "use_raw": False, "corr_method": "benjamini-hochberg", "adjust": adjust}}
    if within or not _fit_in_records(names):
        table = _tidy(by_column, names).astype({"names": "category"})
        if within:
            table.insert(0, "within", _repeated(within, len(genes)))
        return stored | {"table": table}
    records = {
        column: np.rec.fromarrays(arrays, dtype=[(name, arrays[0].dtype) for name in names])
        for column, arrays in by_column.items()
    }
    return stored | records | _scanpys_shares(adata, names, expression)


def pack_plan(
    adata: AnnData,
    counts: Counts,
    plan: Plan,
    results: Mapping[Row, Estimates],
    adjust: Adjustment,
    params: Mapping[str, Any],
    levels: Sequence[str] = (),
) -> dict[str, Any]:
    """Pack comparisons of groups, with their expression in the tested counts. `levels` name the rows'."""
    return pack_results(
        adata,
        [plan.groups.labels[row.group] for row in results],
        list(results.values()),
        adjust,
        params,
        expression=describe_expression(counts.by_cell, plan, list(results)),
        within=[levels[row.level] for row in results if levels],
        min_change=plan.min_change,
    )


def _scanpys_shares(adata: AnnData, names: Sequence[str], expression: Sequence[Expression]) -> dict[str, Any]:
    """Return `pts` and `pts_rest`, unless they could not be saved, or scanpy could not join them by gene."""
    # Each column is saved under its own name, which zarr also makes that of a folder.
    savable = not any(re.search(r"[/\\]|^[._]|^zarr\.json$", name) for name in names)
    if not (expression and savable and adata.var_names.is_unique):
        return {}
    genes = pd.Index(adata.var_names.to_numpy(object), object)
    return {
        key: pd.DataFrame({name: one[side] for name, one in zip(names, expression, strict=True)}, genes)
        for side, key in enumerate(("pts", "pts_rest"))
    }


def _fit_in_records(groups: Iterable[str]) -> bool:
    """HDF5 describes a record in under 64 KiB: each field's padded name, and 70 bytes if it is boolean."""
    return sum(8 * (len(name.encode()) // 8 + 1) + 70 for name in groups) < 2**16 - 16


def _repeated(names: Sequence[str], n_genes: int) -> pd.Categorical:
    return pd.Categorical(names, list(dict.fromkeys(names))).repeat(n_genes)


def _tidy(by_column: Mapping[str, Sequence[np.ndarray]], groups: Sequence[str]) -> pd.DataFrame:
    columns = {column: np.concatenate(arrays) for column, arrays in by_column.items()}
    return pd.DataFrame({"group": _repeated(groups, len(by_column["names"][0])), **columns})


def tested_groups(stored: Mapping[str, Any]) -> list[str]:
    """Return the groups or terms of a packed result."""
    if "table" in stored:
        return list(stored["table"]["group"].unique())
    return list(stored["names"].dtype.names) if "names" in stored else []


def as_table(stored: Mapping[str, Any], groups: list[str]) -> pd.DataFrame:
    """Return these groups of a packed result as one tidy table, each by falling score."""
    if not groups:
        kinds = dict.fromkeys(COLUMNS, "float") | {"names": "object", "unbounded": "bool"}
        return pd.DataFrame(columns=["group", *COLUMNS]).astype({"group": "category", **kinds})
    if "table" not in stored:
        columns = [column for column in COLUMNS + Expression._fields if column in stored]
        return _tidy({column: [stored[column][group] for group in groups] for column in columns}, groups)
    table = stored["table"].assign(group=stored["table"]["group"].cat.set_categories(groups))
    order = [column for column in ("within", "group") if column in table]
    table = table.dropna(subset="group").sort_values(order, kind="stable", ignore_index=True)
    return table.assign(names=np.asarray(table["names"]))


def markers(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a result whose gene is significantly higher, the most specific first."""
    found = table[(table["pvals_adj"] < FDR) & (table["logfoldchanges"] > 0)]
    return (
        found.sort_values("specificity", ascending=False, kind="stable") if "specificity" in found else found
    )
