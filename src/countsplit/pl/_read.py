"""What plots read from stored tests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit import get
from countsplit._store.marker_table import TESTS
from countsplit._store.results import Result, read_result, stored_results


def find_test(adata: AnnData, key: str | None, tools: Sequence[str] = TESTS) -> tuple[str, Result]:
    """Return a key and its result; by default the first that these tools stored under their own name."""
    if key is None:
        available = stored_results(adata, *tools)
        key = next((tool for tool in tools if tool in available), tools[0])
    return key, read_result(adata, key, *tools)


def tested_genes(
    adata: AnnData, key: str, groups: str | Sequence[str] | None, within: str | None = None
) -> pd.DataFrame:
    """Return the table of a test, which an audit may lack."""
    table = get.results(adata, key=key, groups=groups, within=within)
    if table.empty:
        remedy = (
            "Run cs.tl.audit with markers=True, on labels of which at least two groups are supported; "
            "cs.get.clusters has the verdicts."
            if stored_results(adata)[key]["tool"] == "audit"
            else "It was asked for none, or found nothing to compare."
        )
        raise ValueError(f"adata.uns[{key!r}] holds no test of genes. {remedy}")
    return table


def comparison_names(table: pd.DataFrame) -> pd.Series:
    """Name each row's comparison."""
    groups = table["group"].astype(str)
    return table["within"].astype(str) + ": " + groups if "within" in table else groups


def surprise(table: pd.DataFrame) -> np.ndarray:
    """Return -log10 p, from the score where p has underflowed."""
    from scipy.special import log_ndtr

    pvalues = table["pvals"].to_numpy()
    from_scores = np.log(2) + log_ndtr(-np.abs(table["scores"].to_numpy()))
    return -np.log(pvalues, out=from_scores, where=pvalues > 0) / np.log(10)


def unambiguous(adata: AnnData, table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a result whose name still stands for exactly one gene."""
    return table[table["names"].isin(adata.var_names.drop_duplicates(keep=False))]
