"""The report's pictures, as addresses that hold the image itself."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from anndata import AnnData

from countsplit import pl
from countsplit._report.findings import Findings
from countsplit._store.embeddings import embeddings_of
from countsplit._store.record import split_record
from countsplit.pl._audit import draw_audit
from countsplit.pl._counts import CountsGoneError

MOST_GROUPS_IN_DOT_PLOT = 100


def figures(adata: AnnData, findings: Findings, basis: str | None) -> dict[str, str]:
    """Draw every plot that the findings allow, by name."""
    plots: dict[str, Callable[[AnnData], Any]] = {
        tool: getattr(pl, tool) for tool in findings.results if tool not in ("audit", "rank_genes_groups")
    }
    plots["audit"] = partial(draw_audit, result=findings.results["audit"], basis=basis)
    for test in findings.tests:
        if len(test.markers) <= MOST_GROUPS_IN_DOT_PLOT:
            plots[f"markers of {test.key}"] = partial(pl.rank_genes_groups, key=test.key)
    if findings.reads_folds:
        plots |= _plots_of_the_split(adata, findings.groupby)
    return as_images(adata, plots)


def as_images(adata: AnnData, plots: Mapping[str, Callable[[AnnData], Any]]) -> dict[str, str]:
    """Draw these plots."""
    images = {}
    for name, plot in plots.items():
        # Normalising X after a test on all counts costs the page only its dot plot.
        with suppress(CountsGoneError):
            images[name] = _as_address(plot, adata)
    return images


def _plots_of_the_split(adata: AnnData, groupby: str) -> dict[str, Callable[[AnnData], Any]]:
    plots: dict[str, Callable[[AnnData], Any]] = {}
    if split_record(adata).model == "nb" and "theta" in adata.var:
        plots["overdispersion"] = pl.overdispersion
    cells = partial(pl.cluster, groupby=groupby, title="")
    bases = embeddings_of(adata, groupby)
    n_pcs = adata.obsm[bases["pca"]].shape[1] if "pca" in bases else 0
    if "umap" in bases or n_pcs >= 2:
        plots["cluster"] = cells
    if "umap" not in bases and n_pcs >= 4:
        plots["further_components"] = partial(cells, components=(3, 4))
    return plots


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
