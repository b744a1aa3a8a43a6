from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit import get
from countsplit._core.validate.orderings import as_bins
from countsplit._docs import shared_parameters
from countsplit._store.inputs import read_labels
from countsplit._store.ordering import read_times
from countsplit._store.result_inputs import first_names
from countsplit._store.results import Result, read_result
from countsplit.pl._counts import counts_name
from countsplit.pl._embedding import Embedding, choose_embedding
from countsplit.pl._style import GREY, INK, draw_cells, finish, key_dots, legend, palette, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_BINS = 6
_DASHES = ("-", "--", ":", "-.")


@shared_parameters
def lineages(
    adata: AnnData,
    *,
    key: str = "lineages",
    genes: str | Sequence[str] | None = None,
    gene_symbols: str | None = None,
    basis: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the tree through the cells, or the curves of some genes along each lineage.

    Cells have the colour of their lineage, and are grey before a fork. Several genes are each drawn relative
    to their peak.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.lineages`.
    $key
    genes
        The genes whose curves to draw, in place of the cells.
    $gene_symbols
    basis
        An embedding in ``obsm``, such as ``"umap"``; by default the plane of the tree.
    $title_and_ax

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate_lineages(600, 500)
    >>> cs.pp.split(adata)
    >>> cs.tl.lineages(adata, groupby="stage", root="stem", tests="ends")
    >>> len(cs.pl.lineages(adata, genes="gene_0").lines)
    2
    """
    result = read_result(adata, key, "lineages")
    table = result["lineages"]
    names = list(table["lineage"].astype(str) + (": " + table["end"].astype(str) if "end" in table else ""))
    if genes is not None:
        curves = get.lineages(adata, key=key, genes=genes, gene_symbols=gene_symbols)
        return _draw_curves(curves, result, names, title, ax)
    embedding = choose_embedding(adata, basis or f"X_{key}", required=True)
    assert embedding is not None
    return _draw_tree(
        adata, result, embedding if basis else embedding._replace(name="Tree"), names, title, ax
    )


def _draw_tree(
    adata: AnnData, result: Result, embedding: Embedding, names: list[str], title: str | None, ax: Axes | None
) -> Axes:
    """Join the means of cells along each branch, which works in any embedding."""
    column = result["params"]["groupby"]
    (codes, branches), times = read_labels(adata, column), read_times(adata, result["params"]["time"])
    colours, shared = (
        palette(len(names)),
        [branch.split("+") for branch in first_names(adata, result, column)],
    )
    means = [
        pd.DataFrame(embedding.points[own])
        .groupby(as_bins(times[own], 1 + min(own.sum() // 30, _N_BINS)))
        .mean()
        for own in codes == np.arange(len(branches))[:, None]
    ]
    root = embedding.points[times <= np.quantile(times, 0.01)].mean(axis=0)

    ax = start(ax, (5.6, 4.0))
    draw_cells(
        ax, embedding.points, codes, [GREY if len(own) > 1 else colours[int(own[0])] for own in shared]
    )
    for lineage in map(str, range(len(names))):
        way = sorted((b for b, own in enumerate(shared) if lineage in own), key=lambda b: -len(shared[b]))
        ax.plot(*np.vstack([root, *(means[branch] for branch in way)]).T, color=INK, linewidth=1.5)
    ax.scatter(root[0], root[1], 50, INK)
    legend(ax, key_dots([*colours, INK]), [*names, "root"], loc="center left", bbox_to_anchor=(1, 0.5))
    return finish(ax, title, "Lineages", xlabel=f"{embedding.name} 1", ylabel=f"{embedding.name} 2")


def _draw_curves(
    curves: pd.DataFrame, result: Result, names: list[str], title: str | None, ax: Axes | None
) -> Axes:
    from matplotlib.lines import Line2D

    genes, colours = list(curves["names"].unique()), palette(len(names))
    dashes, several = dict(zip(genes, cycle(_DASHES), strict=False)), len(genes) > 1
    if len(genes) > len(_DASHES):
        raise ValueError(f"{len(genes)} genes cannot be told apart in one plot. Pass up to {len(_DASHES)}.")
    if several:
        curves = curves.assign(mean=curves["mean"] / curves.groupby("names")["mean"].transform("max"))

    ax = start(ax, (5.8, 3.8))
    for (gene, lineage), curve in curves.groupby(["names", "lineage"], observed=True):
        ax.plot(curve["time"], curve["mean"], dashes[gene], color=colours[int(lineage)])
    ax.set_ylim(bottom=0)
    handles = key_dots(colours) + [Line2D([], [], ls=dashes[gene], color=INK) for gene in genes if several]
    legend(ax, handles, names + genes * several, loc="center left", bbox_to_anchor=(1, 0.5))
    ylabel = "Mean, relative to the peak" if several else "Mean count"
    default_title = f"{'Curves' if several else genes[0]} in {counts_name(result)}"
    return finish(ax, title, default_title, xlabel=result["params"]["time"], ylabel=ylabel)
