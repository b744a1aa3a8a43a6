from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from countsplit._docs import shared_parameters
from countsplit._store.results import read_result
from countsplit.pl._style import INK, finish, name_ticks, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_WITH_NUMBERS = 15
_COLUMNS = {
    "svm": "Predicted from the test layer",
    "recluster": "Cluster in the test layer",
    "intradataset": "Predicted from the same counts (double dipping)",
}


@shared_parameters
def agreement(
    adata: AnnData, *, key: str = "agreement", title: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the confusion matrix, with matching clusters, or tenths of an ordering, on the diagonal.

    Colour is the share of each row. Up to 15 clusters, the numbers of cells are written in.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.agreement`.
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
    >>> cs.tl.agreement(adata, "train_cluster")
    >>> ax = cs.pl.agreement(adata)
    """
    result = read_result(adata, key, "agreement")
    counts = np.asarray(result["confusion"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    margin = 0.07 * max(map(len, result["rows"]))
    height, width = (max(3.7, 1 + 0.17 * size) + margin for size in counts.shape)

    ax = start(ax, (width + 0.9, height))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="Share of the row's cells", shrink=min(1, 3 / height))
    for row, column in np.argwhere(counts) if max(counts.shape) <= _MOST_WITH_NUMBERS else ():
        colour = "white" if shares[row, column] > 0.6 else INK
        ax.text(column, row, _short(counts[row, column]), ha="center", va="center", size=7, color=colour)
    name_ticks(ax.xaxis, result["columns"])
    name_ticks(ax.yaxis, result["rows"])
    params = result["params"]
    ylabel = "Cluster in the whole counts" if result["double_dipping"] else params["groupby"]
    xlabel = _COLUMNS[params["method"]]
    if "ari" in result:
        return finish(ax, title, f"Agreement: ARI {result['ari']:.2f}", xlabel=xlabel, ylabel=ylabel)
    xlabel, ylabel = (f"{label.replace('Cluster', 'Time')}, in tenths" for label in (xlabel, ylabel))
    default_title = f"Agreement: rank correlation {result['correlation']:.2f}"
    return finish(ax, title, default_title, xlabel=xlabel, ylabel=ylabel)


def _short(count: int) -> str:
    return str(count) if count < 10_000 else f"{count / 1000:.0f}k"
