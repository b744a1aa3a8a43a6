"""The tables of verdicts and conditions in the terminal."""

from collections.abc import Iterable, Mapping

from countsplit._report.findings import Cluster, Findings
from countsplit._report.formats import as_pvalue, as_share

# With how each is aligned.
_COLUMNS = {
    "cluster": "<",
    "cells": ">",
    "verdict": "<",
    "nearest": "<",
    "adjusted p": ">",
    "recovered": ">",
    "markers": ">",
    "top markers": "<",
}
_CONDITION_COLUMNS = {"cluster": "<", "condition": "<", "higher": ">", "lower": ">", "top genes": "<"}


def summary(findings: Findings) -> str:
    """Return a row for each cluster, and the outcome."""
    lines = [*_table(_COLUMNS, map(_row, findings.clusters)), "", findings.headline]
    if "agreement" in findings.results:
        lines.append(f"Agreement between train and test (ARI): {findings.results['agreement']['ari']:.2f}")
    if (found := findings.conditions) is not None:
        rows = [
            [row.cluster, row.condition, str(len(row.higher)), str(len(row.lower)), ", ".join(row.higher[:4])]
            for row in found.rows
        ]
        rows += [
            [row.within, row.group, "-", "-", f"not tested: {row.reason}"]
            for row in found.skipped.itertuples()
        ]
        lines += ["", *_table(_CONDITION_COLUMNS, rows), ""]
    return "\n".join(lines)


def _table(columns: Mapping[str, str], rows: Iterable[list[str]]) -> list[str]:
    # A line break or an escape in a name would garble the terminal.
    texts = [
        ["".join(c if c.isprintable() else " " for c in text) for text in row] for row in (columns, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(columns.values(), widths, strict=True))
    return [layout.format(*row).rstrip() for row in texts]


def _row(cluster: Cluster) -> list[str]:
    genes = None if cluster.markers is None else cluster.markers["symbols"]
    return [
        cluster.name,
        str(cluster.n_cells),
        cluster.verdict,
        cluster.nearest or "-",
        as_pvalue(cluster.pvalue),
        as_share(cluster.recovered),
        "-" if genes is None else str(len(genes)),
        "" if genes is None else ", ".join(genes.head(4)),
    ]
