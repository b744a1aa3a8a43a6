"""A comparison of conditions inside the clusters, in a few rows."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from anndata import AnnData

from countsplit._store.inputs import read_symbols
from countsplit._store.marker_table import FDR, as_table, tested_groups
from countsplit._store.results import Result, read_result, stored_results


class Row(NamedTuple):
    """One condition in one cluster, with its significant genes, the strongest first."""

    cluster: str
    condition: str
    higher: list[str]
    lower: list[str]


@dataclass(frozen=True)
class Conditions:
    """A stored test with `within`."""

    key: str
    result: Result
    rows: list[Row]

    @property
    def skipped(self) -> pd.DataFrame:
        """The comparisons that could not be made."""
        return self.result.get("skipped", pd.DataFrame())


def find_conditions(adata: AnnData, groupby: str, gene_symbols: str | None) -> Conditions | None:
    """Summarise the last test inside these clusters, if there is one."""
    stored = stored_results(adata, "rank_genes_groups")
    key = next((key for key in reversed(stored) if stored[key]["params"].get("within") == groupby), None)
    if key is None:
        return None
    result, rows = read_result(adata, key, "rank_genes_groups"), []
    for (cluster, condition), table in as_table(result, tested_groups(result)).groupby(
        ["within", "group"], observed=True
    ):
        found = table[table["pvals_adj"] < FDR]
        higher, lower = (
            list(read_symbols(adata, gene_symbols, found["names"][side]))
            for side in (found["scores"] > 0, found["scores"] < 0)
        )
        rows.append(Row(cluster, condition, higher, lower[::-1]))
    return Conditions(key, result, rows)
