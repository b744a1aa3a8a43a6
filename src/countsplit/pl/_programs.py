from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit import get
from countsplit._core.checks import check_count
from countsplit._docs import shared_parameters
from countsplit._store.inputs import read_symbols
from countsplit._store.marker_table import markers
from countsplit._store.results import read_result
from countsplit.get._programs import own_genes
from countsplit.pl._counts import counts_name
from countsplit.pl._style import BLUE, RED, finish, name_ticks, shorten, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@shared_parameters
def programs(
    adata: AnnData,
    *,
    kind: Literal["genes", "curve"] = "genes",
    key: str = "programs",
    n_genes: int = 5,
    gene_symbols: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores of each program's top genes in all programs, or the curve that chose their number.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.programs`.
    kind
        ``"genes"``, where a gene stands beside the program in which it scores highest; or ``"curve"``.
    $key
    n_genes
        The most genes to show for each program. Only significant ones are shown.
    $gene_symbols
    $title_and_ax

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 300, marker_share=0.1)
    >>> cs.tl.programs(adata, n_programs=3, holdout="genes")
    >>> ax = cs.pl.programs(adata)
    """
    check_count("n_genes", n_genes)
    if kind not in ("genes", "curve"):
        raise ValueError(f"kind must be 'genes' or 'curve', not {kind!r}.")
    if kind == "curve":
        return _curve(get.programs(adata, key=key, table="curve"), title, ax)
    result, table = read_result(adata, key, "programs"), get.results(adata, key=key)
    genes = own_genes(markers(table), n_genes)["names"]
    if genes.empty:
        raise ValueError("No program has a significant gene. kind='curve' shows how their number was chosen.")
    shown = table[table["names"].isin(genes)]
    scores = shown.pivot_table("scores", "group", "names", "max", observed=True)[genes]
    symbols, reach = read_symbols(adata, gene_symbols, genes), np.abs(scores.to_numpy()).max()

    ax = start(ax, (2.8 + 0.17 * len(genes), 1.8 + 0.25 * len(scores)))
    image = ax.imshow(scores, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Score")
    name_ticks(ax.xaxis, map(shorten, symbols), turn=True)
    name_ticks(ax.yaxis, scores.index)
    return finish(ax, title, f"Genes of each program, on {counts_name(result)}")


def _curve(curve: pd.DataFrame, title: str | None, ax: Axes | None) -> Axes:
    best = curve[curve["best"]].iloc[0]
    ax = start(ax)
    ax.errorbar(curve["n_programs"], curve["score"], curve["se"], color=BLUE, marker="o", markersize=4)
    ax.plot(best["n_programs"], best["score"], "o", ms=11, mfc="none", mec=RED, mew=1.5)
    ax.locator_params(axis="x", integer=True)
    ax.ticklabel_format(axis="y", useOffset=False)
    return finish(
        ax, title, f"Best: {best['n_programs']}", xlabel="Number of programs", ylabel="Held-out squared error"
    )
