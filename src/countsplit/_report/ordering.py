"""The results about one ordering of the cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from anndata import AnnData

from countsplit import pl
from countsplit._store.formula import mentions
from countsplit._store.inputs import read_symbols
from countsplit._store.marker_table import FDR, as_table, tested_groups
from countsplit._store.results import Result, read_result, stored_results
from countsplit._store.slots import read_record
from countsplit._store.verdicts import current_origin
from countsplit.pl._read import unambiguous

_TOOLS = ("lineages", "glm", "agreement", "stability")
_N_CURVES = 3


@dataclass(frozen=True)
class OrderingFindings:
    """An ordering with its results by tool, and the significant genes of each test, the strongest first."""

    column: str
    is_from_train: bool
    keys: Mapping[str, str]
    results: Mapping[str, Result]
    genes: Mapping[str, pd.DataFrame]

    @property
    def headline(self) -> str:
        """The outcome in a sentence."""
        if not self.genes:
            return "No genes were tested along this ordering."
        n_genes = pd.concat(self.genes.values())["names"].nunique()
        if "lineages" in self.results:
            return (
                f"{n_genes:,} genes change along the {len(self.results['lineages']['lineages'])} lineage(s)."
            )
        return f"{n_genes:,} genes change along this ordering."

    def steps(self, adata: AnnData) -> dict[str, Any]:
        """Return each step's recorded settings."""
        origin = current_origin(adata, self.column)
        fit = {"split": read_record(adata)["split"], "ordering": origin["recipe"]} if origin else {}
        return fit | {tool: result["params"] for tool, result in self.results.items()}

    def plots(self, adata: AnnData, basis: str | None) -> dict[str, Callable[[AnnData], Any]]:
        """Return every plot that the findings allow, by name."""
        plots = {
            tool: partial(getattr(pl, tool), key=key) for tool, key in self.keys.items() if tool != "glm"
        }
        best = [name for genes in self.genes.values() for name in unambiguous(adata, genes)["names"][:1]]
        if "lineages" in plots:
            if best and tested_groups(self.results["lineages"]):
                plots["curves"] = partial(plots["lineages"], genes=list(dict.fromkeys(best))[:_N_CURVES])
            plots["lineages"] = partial(plots["lineages"], basis=basis)
        elif best:
            plots["curves"] = partial(pl.pseudotime, time=self.column, key=self.keys["glm"])
        return dict(plots)


def default_ordering(adata: AnnData) -> str | None:
    """Return the ordering of an object that has no clusters to report."""
    if "train_cluster" in adata.obs or stored_results(adata, "audit", "rank_genes_groups"):
        return None
    columns = [result["params"]["time"] for result in stored_results(adata, "lineages").values()]
    return next((column for column in (*columns, "train_pseudotime") if column in adata.obs), None)


def gather_ordering(adata: AnnData, column: str, gene_symbols: str | None) -> OrderingFindings:
    """Collect the first result of each tool that is about this column."""
    keys: dict[str, str] = {}
    for key, result in stored_results(adata, *_TOOLS).items():
        named = column in map(result["params"].get, ("time", "groupby"))
        if (named and not result.get("double_dipping")) or _tests_of(result, column):
            keys.setdefault(result["tool"], key)
    keys = {tool: keys[tool] for tool in _TOOLS if tool in keys}
    results, genes = {tool: read_result(adata, key, tool) for tool, key in keys.items()}, {}
    for result in results.values():
        for name in _tests_of(result, column):
            table = as_table(result, [name]).sort_values("scores", key=abs, ascending=False)
            table = table[table["pvals_adj"] < FDR]
            genes[name] = table.assign(symbols=read_symbols(adata, gene_symbols, table["names"]))
    return OrderingFindings(column, current_origin(adata, column) is not None, keys, results, genes)


def _tests_of(result: Result, column: str) -> list[str]:
    is_own = result["params"].get("time") == column
    return [name for name in tested_groups(result) if is_own or mentions(name, column)]
