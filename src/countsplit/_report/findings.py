"""The results about one clustering, and what they say about each cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from anndata import AnnData

from countsplit._core.validate.audit import NOT_SUPPORTED, TOO_FEW, VERDICTS
from countsplit._report.conditions import Conditions, find_conditions
from countsplit._store.holdout import is_on_all_counts
from countsplit._store.inputs import read_clusters, read_symbols
from countsplit._store.marker_table import as_table, markers, tested_groups
from countsplit._store.provenance import find_origin
from countsplit._store.record import is_split, split_record
from countsplit._store.results import Result, is_of_this_split, read_result, stored_results
from countsplit._store.verdicts import count_supported, current_origin, unstored_audit

TOOLS = ("audit", "rank_genes_groups", "agreement", "diagnose", "refine", "select", "stability")


@dataclass(frozen=True)
class MarkerTest:
    """A stored test of genes, with the markers of each group that it tested."""

    key: str
    result: Result
    markers: Mapping[str, pd.DataFrame]

    @property
    def on_all_counts(self) -> bool:
        """Whether it held out genes, and not the test layer."""
        return is_on_all_counts(self.result)


@dataclass(frozen=True)
class Cluster:
    """One row of the summary: that of `get.clusters`, and the markers if genes were tested."""

    name: str
    n_cells: int
    verdict: str
    nearest: str | None
    pvalue: float
    recovered: float
    markers: pd.DataFrame | None


@dataclass(frozen=True)
class Findings:
    """A clustering with its results by tool, of which the audit is always there."""

    groupby: str
    origin: Result | None
    results: Mapping[str, Result]
    tests: list[MarkerTest]
    # Why results were left out.
    stale: list[str]
    gene_symbols: str | None
    conditions: Conditions | None

    @property
    def clusters(self) -> list[Cluster]:
        """The summary, with the markers of the first test."""
        found = self.tests[0].markers if self.tests else {}
        group = "supported" if self.tests and self.tests[0].result["tool"] == "audit" else "cluster"
        return [
            Cluster(
                row["cluster"],
                row["n_cells"],
                row["verdict"],
                None if pd.isna(row["nearest"]) else row["nearest"],
                row["pvals_adj"],
                row["recovered"],
                found.get(row[group]),
            )
            for row in self.results["audit"]["clusters"].to_dict("records")
        ]

    @property
    def reads_folds(self) -> bool:
        """Whether anything here rests on the stored split."""
        return any("split" in result["params"] for result in self.results.values())

    @property
    def has_dependent_folds(self) -> bool:
        """Whether `tl.diagnose` flagged the split."""
        return bool(self.results.get("diagnose", {}).get("flagged"))

    @property
    def is_unverified(self) -> bool:
        """Whether labels were tested as they are, on the user's word that they were known in advance."""
        on_word = any(test.on_all_counts and not test.result["params"]["predicted"] for test in self.tests)
        return on_word or (self.origin is None and self.reads_folds)

    @property
    def headline(self) -> str:
        """The outcome in a sentence or two."""
        table = self.results["audit"]["clusters"]
        if len(table) == 1:
            return "The cells form one cluster, so there is nothing to compare."
        counts, n_groups = table["verdict"].value_counts(), count_supported(table)
        parts = [
            f"{counts[verdict]} {'with ' * (verdict == TOO_FEW)}{verdict}"
            for verdict in VERDICTS
            if counts.get(verdict)
        ]
        text = f"{len(table)} clusters: {', '.join(parts)}."
        if n_groups is None:
            return f"{text} No two are large enough to compare."
        left = f"{n_groups} supported groups" if n_groups > 1 else "one group"
        return f"{text} Merging what is not supported leaves {left}." if counts.get(NOT_SUPPORTED) else text


def gather(
    adata: AnnData, groupby: str | None = None, tools: Sequence[str] = TOOLS, gene_symbols: str | None = None
) -> Findings:
    """Collect what these tools stored under their default keys, and an audit under any key or else anew."""
    current = {
        key: result
        for key, result in sorted(stored_results(adata, *tools).items(), key=lambda item: item[0] != "audit")
        if result["tool"] in (key, "audit")
        and "within" not in result["params"]
        and is_of_this_split(adata, result)
    }
    groupby = _default_column(adata, current) if groupby is None else groupby
    read_clusters(adata, groupby)
    origin, keys = current_origin(adata, groupby), dict[str, str]()
    for key, result in current.items():
        if _is_about(result, groupby, origin):
            keys.setdefault(result["tool"], key)
    if is_split(adata) and (origin is not None or "audit" not in keys):
        # This refuses a broken record, and labels of an earlier split unless they were audited as such.
        find_origin(adata, groupby)

    results, stale = {}, []
    for tool in filter(keys.__contains__, TOOLS):
        try:
            results[tool] = read_result(adata, keys[tool], tool, same_cells=tool not in ("refine", "select"))
        except ValueError as error:
            # The page can do without these: the verdicts are computed again, and stability is an extra.
            if tool not in ("audit", "stability"):
                raise
            stale.append(str(error))
    tests = [
        _marker_test(adata, keys[tool], result, gene_symbols)
        for tool, result in results.items()
        if tool in ("audit", "rank_genes_groups") and tested_groups(result)
    ]
    if "audit" not in results:
        tested = {"counts": tests[0].result["params"].get("counts")} if tests else {}
        settings = current[keys["audit"]]["params"] if "audit" in keys else tested
        results = {"audit": unstored_audit(adata, groupby, settings), **results}
    return Findings(
        groupby, origin, results, tests, stale, gene_symbols, find_conditions(adata, groupby, gene_symbols)
    )


def _default_column(adata: AnnData, current: Mapping[str, Result]) -> str:
    tools = ("rank_genes_groups", "audit") if is_split(adata) else ("audit", "rank_genes_groups")
    for tool in tools:
        for result in current.values():
            if result["tool"] == tool:
                return result["params"]["groupby"]
    if not is_split(adata):
        raise ValueError(
            "This object has not been split or audited. Run cs.tl.audit on your clusters, or cs.pp.split and "
            "cs.tl.cluster; or pass groupby=."
        )
    split_record(adata)
    if "train_cluster" not in adata.obs:
        raise KeyError("adata.obs has no column 'train_cluster'. Run cs.tl.cluster, or pass groupby=.")
    return "train_cluster"


def _is_about(result: Result, groupby: str, origin: Result | None) -> bool:
    params = result["params"]
    if result["tool"] == "select":
        return origin is not None and origin["recipe"].get(params["over"]) == result["best"]
    subject = params["column" if result["tool"] == "refine" else "groupby"]
    return subject == groupby and not result.get("double_dipping")


def _marker_test(adata: AnnData, key: str, result: Result, gene_symbols: str | None) -> MarkerTest:
    groups = tested_groups(result)
    table = markers(as_table(result, groups))
    table = table.assign(symbols=read_symbols(adata, gene_symbols, table["names"]))
    return MarkerTest(key, result, {name: table[table["group"] == name] for name in groups})


def moved_cells(adata: AnnData, findings: Findings) -> int | None:
    """Count the cells that the consensus of `tl.stability` puts in another cluster, if it is still there."""
    column = f"{findings.groupby}_consensus"
    if "stability" not in findings.results or column not in adata.obs:
        return None
    (own, names), (agreed, new_names) = (read_clusters(adata, key) for key in (findings.groupby, column))
    places = pd.Index(names).get_indexer(new_names)
    return int(((own != places[agreed]) & (own >= 0) & (agreed >= 0)).sum()) if places.min() >= 0 else None
