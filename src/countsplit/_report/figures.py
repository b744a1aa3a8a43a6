"""The report's pictures, as addresses that hold the image itself."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from countsplit import pl
from countsplit._core.latent.layout import quick_layout
from countsplit._core.seeds import generator
from countsplit._report.findings import Findings
from countsplit._store.embeddings import embeddings_of
from countsplit._store.inputs import read_labels
from countsplit._store.record import split_record
from countsplit.pl._audit import draw_audit
from countsplit.pl._cluster import draw_labels
from countsplit.pl._counts import CountsGoneError
from countsplit.pl._embedding import Embedding, choose_embedding

MOST_GROUPS_IN_DOT_PLOT = 100


def figures(adata: AnnData, findings: Findings, basis: str | None) -> dict[str, str]:
    """Draw every plot that the findings allow, by name."""
    plots: dict[str, Callable[[AnnData], Any]] = {
        tool: getattr(pl, tool) for tool in findings.results if tool not in ("audit", "rank_genes_groups")
    }
    picture, dots = (
        _picture(adata, findings, basis),
        partial(pl.rank_genes_groups, gene_symbols=findings.gene_symbols),
    )
    plots["audit"] = partial(draw_audit, result=findings.results["audit"], embedding=picture)
    for test in findings.tests:
        if len(test.markers) <= MOST_GROUPS_IN_DOT_PLOT:
            plots[f"markers of {test.key}"] = partial(dots, key=test.key)
    colours = {"cluster": findings.groupby} if findings.reads_folds else {}
    if findings.conditions is not None:
        colours["condition"] = findings.conditions.result["params"]["groupby"]
        if len(findings.conditions.rows) <= MOST_GROUPS_IN_DOT_PLOT // 2:
            plots["condition genes"] = partial(dots, key=findings.conditions.key)
    for name, column in colours.items() if picture else ():
        assert picture is not None
        labels = [f"{picture.name} {number}" for number in (1, 2)]
        plots[name] = partial(
            draw_labels, groupby=column, points=picture.points, axis_labels=labels, named=name == "cluster"
        )
    if findings.reads_folds and split_record(adata).model == "nb" and "theta" in adata.var:
        plots["overdispersion"] = pl.overdispersion
    return as_images(adata, plots)


def as_images(adata: AnnData, plots: Mapping[str, Callable[[AnnData], Any]]) -> dict[str, str]:
    """Draw these plots."""
    images = {}
    for name, plot in plots.items():
        # Normalising X after a test on all counts costs the page only its dot plot.
        with suppress(CountsGoneError):
            images[name] = _as_address(plot, adata)
    return images


def _picture(adata: AnnData, findings: Findings, basis: str | None) -> Embedding | None:
    """Return the embedding that was asked for, that of our clusters, or any; but components as a layout."""
    own = embeddings_of(adata, findings.groupby) if findings.origin else {}
    chosen = choose_embedding(
        adata, basis or next((key for key in own.values() if adata.obsm[key].shape[1] > 1), None)
    )
    if chosen is None or basis is not None or "pca" not in str(chosen.key).lower():
        return chosen
    codes = read_labels(adata, findings.groupby)[0]
    return Embedding(quick_layout(np.asarray(adata.obsm[chosen.key]), codes, generator(0)), "Layout")


def _as_address(plot: Callable[[AnnData], Any], adata: AnnData) -> str:
    import matplotlib.pyplot as plt

    # Text stays text, which the browser sets in any script. Fixed ids make the file reproducible.
    style: list[Any] = ["default", {"svg.fonttype": "none", "svg.hashsalt": "countsplit"}]
    with plt.ioff(), plt.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, image = plot(adata).figure, io.BytesIO()
        try:
            figure.savefig(image, format="svg", dpi=150, bbox_inches="tight", metadata={"Date": None})
        finally:
            plt.close(figure)
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
