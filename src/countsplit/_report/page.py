"""Filling the template, and saving the page."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from anndata import AnnData

from countsplit._core.checks import check_count
from countsplit._core.validate.audit import MIN_CELLS
from countsplit._core.validate.stability import RECOVERED
from countsplit._files import require_free, workspace
from countsplit._parallel import threads
from countsplit._report.figures import MOST_GROUPS_IN_DOT_PLOT, as_images, figures
from countsplit._report.findings import Findings, gather, moved_cells
from countsplit._report.formats import as_pvalue, as_share
from countsplit._report.ordering import default_ordering, gather_ordering
from countsplit._report.settings import describe_steps, settings, versions
from countsplit._store.inputs import as_names, is_ordering
from countsplit._store.marker_table import FDR
from countsplit._store.record import split_record
from countsplit._store.slots import require_anndata
from countsplit.pl._embedding import choose_embedding


def report(
    adata: AnnData,
    path: str | PathLike[str],
    *,
    groupby: str | None = None,
    basis: str | None = None,
    gene_symbols: str | None = None,
    title: str = "countsplit report",
    notes: str | Sequence[str] = (),
    n_genes: int = 10,
    overwrite: bool = False,
) -> None:
    """Write one self-contained HTML page with a verdict on each cluster, or the evidence for an ordering.

    The verdicts are those of a stored :func:`~countsplit.tl.audit` of the column, or else are computed as it
    would. The page adds what :func:`~countsplit.tl.rank_genes_groups`, :func:`~countsplit.tl.agreement`,
    :func:`~countsplit.tl.diagnose`, :func:`~countsplit.tl.select`, :func:`~countsplit.tl.refine` and
    :func:`~countsplit.tl.stability` have stored about these clusters under their default keys. It runs none
    of those, and says which checks are missing. The object is not changed.

    A test of conditions ``within`` these clusters is shown under any key.

    For an ordering, it shows what :func:`~countsplit.tl.lineages`, :func:`~countsplit.tl.glm`,
    :func:`~countsplit.tl.agreement` and :func:`~countsplit.tl.stability` have stored about it.

    Parameters
    ----------
    adata
        An audited object, or a split and clustered or ordered one.
    path
        A name that ends in ``.html``. The file appears only once it is complete.
    groupby
        The column of ``obs``; by default the one that was tested or audited, or else ``"train_cluster"``,
        the time of the lineages or ``"train_pseudotime"``.
    basis
        The embedding on which to show the cells, as for :func:`countsplit.pl.audit`. If there are only
        components, a layout like a UMAP is drawn from those of about 10,000 cells.
    gene_symbols
        A column of ``var`` with names to show beside those of the genes.
    title, notes
        A heading, and remarks to list beside the settings, both as plain text.
    n_genes
        Markers to list for each cluster.
    overwrite
        Replace an earlier file of that name.

    Examples
    --------
    >>> import tempfile
    >>> import countsplit as cs
    >>> adata = cs.datasets.pbmc68k()
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata)
    >>> for tool in (cs.tl.rank_genes_groups, cs.tl.agreement, cs.tl.diagnose):
    ...     tool(adata, "train_cluster")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cs.report(adata, f"{folder}/report.html")
    """
    check_count("n_genes", n_genes)
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise ValueError(f"{str(target)!r} is not the name of an HTML file. End it in .html.")
    require_free(target, overwrite=overwrite)
    require_anndata(adata)
    choose_embedding(adata, basis)
    groupby = default_ordering(adata) if groupby is None else groupby
    if groupby is not None and is_ordering(adata, groupby):
        found = gather_ordering(adata, groupby, gene_symbols)
        content = {
            "body": "ordering.html.jinja",
            "findings": found,
            "figures": as_images(adata, found.plots(adata, basis)),
            "settings": describe_steps(found.steps(adata)),
        }
        _render(adata, target, content, title=title, notes=as_names(notes), n_genes=n_genes)
        return
    with threads(None):
        findings = gather(adata, groupby, gene_symbols=gene_symbols)
    write_page(adata, findings, target, basis=basis, title=title, notes=as_names(notes), n_genes=n_genes)


def write_page(
    adata: AnnData,
    findings: Findings,
    target: Path,
    *,
    basis: str | None,
    title: str,
    notes: Sequence[str],
    n_genes: int = 10,
) -> None:
    """Write the page of these findings about clusters."""
    content = {
        "body": "clusters.html.jinja",
        "train_share": split_record(adata).share_of("train") if findings.reads_folds else None,
        "findings": findings,
        "n_moved": moved_cells(adata, findings),
        "figures": figures(adata, findings, basis),
        "settings": settings(adata, findings),
    }
    _render(adata, target, content, title=title, notes=notes, n_genes=n_genes)


def _render(
    adata: AnnData,
    target: Path,
    content: Mapping[str, Any],
    *,
    title: str,
    notes: Sequence[str],
    n_genes: int,
) -> None:
    """Write a page, whole or not at all."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("countsplit._report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"thousands": "{:,}".format, "pvalue": as_pvalue, "share": as_share}
    page = environment.get_template("page.html.jinja").render(
        content,
        title=title,
        notes=notes,
        shape=adata.shape,
        versions=versions(),
        n_genes=n_genes,
        limits={"fdr": FDR, "cells": MIN_CELLS, "jaccard": RECOVERED, "dots": MOST_GROUPS_IN_DOT_PLOT},
    )
    with workspace(target.parent) as folder:
        draft = Path(folder, "draft")
        # A file name in a note may hold bytes that are no text.
        draft.write_text(page, encoding="utf-8", errors="replace")
        draft.replace(target)
