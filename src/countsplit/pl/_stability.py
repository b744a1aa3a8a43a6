from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.validate.orderings import as_bins
from countsplit._core.validate.stability import RECOVERED
from countsplit._docs import shared_parameters
from countsplit._store.ordering import read_times
from countsplit._store.results import Result, read_result
from countsplit.pl._style import BLUE, GREY, finish, guide, key_dots, legend, name_ticks, shorten, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@shared_parameters
def stability(
    adata: AnnData, *, key: str = "stability", title: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot how well each cluster returns when the counts are split again.

    Left of the line, a cluster has dissolved. The title gives the median and range of the ARI. For an
    ordering, it draws how often cells keep their place, along the ordering.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.stability`.
    $key
    $title_and_ax

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.pbmc68k()
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata)
    >>> cs.tl.stability(adata, "train_cluster", n_repeats=3, markers=False)
    >>> ax = cs.pl.stability(adata)
    """
    result = read_result(adata, key, "stability")
    if "clusters" not in result:
        return _of_ordering(adata, result, title, ax)
    jaccard, ari = np.asarray(result["jaccard"]), result["repeats"]["ari"]
    names = list(map(shorten, result["clusters"]["cluster"]))
    rows = np.arange(len(names))

    ax = start(ax, (4.8 + 0.07 * max(map(len, names)), max(3.0, 1.4 + 0.17 * len(names))))
    ax.scatter(jaccard.ravel(), np.tile(rows, len(jaccard)), 14, GREY, linewidths=0)
    ax.scatter(jaccard.mean(axis=0), rows, 36, BLUE, linewidths=0)
    ax.axvline(RECOVERED, **guide())
    ax.set(xlim=(0, 1.03), ylim=(len(names) - 0.4, -1.8))
    name_ticks(ax.yaxis, names)
    handles = key_dots([GREY, BLUE], [14, 36])
    legend(ax, handles, ["one split", "mean"], loc="upper left", ncols=2, columnspacing=0.5, handletextpad=0)
    default_title = f"{len(ari)} new splits: ARI {ari.median():.2f} ({ari.min():.2f} to {ari.max():.2f})"
    xlabel = "Jaccard index with the closest cluster"
    return finish(ax, title, default_title, xlabel=xlabel, ylabel=result["params"]["groupby"])


def _of_ordering(adata: AnnData, result: Result, title: str | None, ax: Axes | None) -> Axes:
    params, found = result["params"], result["repeats"]["correlation"]
    cells = pd.DataFrame({name: read_times(adata, params[name]) for name in ("groupby", "column")}).dropna()
    means = cells.groupby(as_bins(cells["groupby"].to_numpy(), 20)).mean()

    ax = start(ax)
    ax.plot(means["groupby"], means["column"], ".-", color=BLUE)
    ax.set_ylim(0, 1.03)
    summary = f"rank correlation {found.median():.2f} ({found.min():.2f} to {found.max():.2f})"
    ylabel = "Share of splits in which a cell keeps its place"
    return finish(ax, title, f"{len(found)} new splits: {summary}", xlabel=params["groupby"], ylabel=ylabel)
