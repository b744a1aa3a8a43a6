"""`countsplit audit`."""

from contextlib import suppress
from typing import Any

import click
import numpy as np
from anndata import AnnData

from countsplit import tl
from countsplit._core.checks import check_rate
from countsplit._core.validate.audit import MIN_CELLS
from countsplit._logging import logger
from countsplit._report.findings import Findings, gather
from countsplit._store.clearing import drop_outdated, keeping_users_slots
from countsplit._store.inputs import read_labels
from countsplit._store.marker_table import tested_groups
from countsplit._store.verdicts import ALPHA, current_origin
from countsplit.cli._command import analysis_command, execute
from countsplit.cli._options import AuditOptions
from countsplit.cli._prepare import prepare, symbol_column
from countsplit.io import _limits
from countsplit.io._errors import InputError
from countsplit.pl._embedding import choose_embedding


@analysis_command
@click.option("--groupby", required=True, metavar="COLUMN", help="The column of cells with your clusters.")
@click.option("--alpha", default=ALPHA, type=float, metavar="X", help="The family-wise error rate.")
@click.option("--basis", metavar="NAME", help="The embedding for the report; by default X_umap.")
def audit(**settings: Any) -> None:
    """Tell which of the clusters in INPUT are real, find their markers, and write a report.

    INPUT is an .h5ad or .loom file or a zarr folder, with raw counts and labels of any origin. DIR gets
    result.h5ad, markers.csv and report.html.
    """
    execute(AuditOptions, _analyse, **settings)


def _analyse(adata: AnnData, options: AuditOptions) -> Findings:
    groupby, tools = options.groupby, ["audit"]
    check_rate("--alpha", options.alpha)
    _require_clusters(adata, groupby)
    choose_embedding(adata, options.basis)
    from_train = current_origin(adata, groupby) is not None
    if from_train and options.raw:
        raise InputError(
            f"{groupby!r} is judged on the input's folds, which .raw lacks. Leave out --raw, or give --layer."
        )
    symbols, layer = symbol_column(adata, options), prepare(adata, options)
    drop_outdated(adata, before_split=False, keep=[groupby, options.batch, options.sample])
    click.echo("Auditing the clusters ...")
    with keeping_users_slots(adata):
        tl.audit(
            adata,
            groupby,
            layer=layer,
            batch_key=options.batch,
            sample_key=options.sample,
            alpha=options.alpha,
            rng=options.seed,
        )
        if from_train:
            tl.diagnose(adata, groupby)
            tools.append("diagnose")
    groups, tested = read_labels(adata, f"{groupby}_supported")[1], tested_groups(adata.uns["audit"])
    if len(groups) > 1 and (untested := [group for group in groups if group not in tested]):
        logger.warning(
            f"Tested no genes for groups in too few samples, or in batches apart: {', '.join(untested)}."
        )
    return gather(adata, groupby, tools, symbols)


def _require_clusters(adata: AnnData, groupby: str) -> None:
    if (fault := _fault(adata, groupby)) is None:
        return
    candidates = [key for key in adata.obs if _fault(adata, key) is None]
    remedy = (
        f"Give --groupby one of {', '.join(map(repr, candidates))}."
        if candidates
        else "No column holds clusters: add yours to the input, or find some with countsplit run."
    )
    raise InputError(f"{fault}. {remedy}")


def _fault(adata: AnnData, key: str) -> str | None:
    """Say why a column cannot be audited."""
    if key not in adata.obs:
        return f"The input has no column {key!r}"
    with suppress(TypeError, ValueError):
        codes, names = read_labels(adata, key)
        sizes = np.bincount(codes[codes >= 0])
        if len(names) < 2:
            return f"The column {key!r} has fewer than two labels, so there is nothing to compare"
        # Barcodes and total counts can be read as labels too.
        if sizes[sizes < MIN_CELLS].sum() > sizes.sum() / 2:
            return f"In the column {key!r}, most cells have a label that fewer than {MIN_CELLS} share"
        if len(names) > _limits.MAX_CLUSTERS:
            return f"The column {key!r} has {len(names):,} labels, over the limit of {_limits.MAX_CLUSTERS:,}"
        return None
    return f"The column {key!r} holds fractions, or labels that are empty or read alike"
