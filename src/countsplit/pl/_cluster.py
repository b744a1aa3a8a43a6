from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from countsplit._docs import shared_parameters
from countsplit._store.embeddings import embeddings_of
from countsplit._store.inputs import read_labels
from countsplit._store.slots import require_anndata
from countsplit.pl._style import GREY, draw_cells, finish, key_dots, legend, name_cluster, palette, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEGEND_ROWS = 16


_AXES = {"umap": "UMAP", "pca": "PC"}


@shared_parameters
def cluster(
    adata: AnnData,
    groupby: str = "train_cluster",
    *,
    basis: str | None = None,
    components: tuple[int, int] = (1, 2),
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the cells in the embedding of the train layer.

    This is the picture that made the clusters, so they look apart even in noise. It is no evidence for them.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.cluster`.
    groupby
        The column of ``obs`` to colour by. Cells without a label are grey.
    basis
        ``"umap"``, ``"pca"``, or the name of a function's own embedding; by default the first that they have.
    components
        The two coordinates to draw, counted from 1.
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
    >>> cs.pl.cluster(adata, components=(1, 3)).get_ylabel()
    'Train PC 3'
    """
    require_anndata(adata)
    own = embeddings_of(adata, groupby)
    basis = basis or next(iter(own), "pca")
    points = _coordinates(adata, groupby, basis, own, components)
    labels = [f"Train {_AXES.get(basis, basis)} {number}" for number in components]
    # In two components, the centres of most clusters coincide.
    return draw_labels(adata, groupby, points, labels, named=basis == "umap", title=title, ax=ax)


def draw_labels(
    adata: AnnData,
    groupby: str,
    points: np.ndarray,
    axis_labels: Sequence[str],
    *,
    named: bool,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cells that have a place, coloured by a column, and if `named` with short names over them."""
    (codes, names), placed = read_labels(adata, groupby), np.isfinite(points).all(axis=1)
    points, codes, colours = points[placed], codes[placed], palette(len(names))

    n_columns = -(-len(names) // _LEGEND_ROWS)
    ax = start(ax, (4.2 + n_columns * (0.5 + 0.07 * max(map(len, names), default=0)), 4))
    draw_cells(ax, points, codes, [*colours, GREY])
    legible = named and all(len(name) <= 3 for name in names)
    for code, name in enumerate(names if legible else ()):
        name_cluster(ax, name, np.median(points[codes == code], axis=0))
    beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "handletextpad": 0, "columnspacing": 0.5}
    legend(ax, key_dots(colours), names, ncols=max(n_columns, 1), **beside)
    return finish(ax, title, groupby, xlabel=axis_labels[0], ylabel=axis_labels[1])


def _coordinates(
    adata: AnnData, groupby: str, basis: str, own: dict[str, str], components: tuple[int, int]
) -> np.ndarray:
    if basis not in {*_AXES, *own}:
        raise ValueError(f"basis must be one of {list({**_AXES, **own})}, not {basis!r}.")
    if (key := own.get(basis, f"X_train_{basis}")) not in adata.obsm:
        option = ", umap=True" * (basis == "umap")
        raise KeyError(f"adata.obsm has no {key!r}. Run cs.tl.cluster(adata{option}).")
    if basis not in own:
        raise ValueError(
            f"adata.obsm[{key!r}] is stale: it is not from the call that made adata.obs[{groupby!r}]. Run "
            "that cs.tl.cluster again, with umap=True for a UMAP or for labels from a function."
        )
    points = np.asarray(adata.obsm[key])
    if len(components) != 2 or not all(1 <= number <= points.shape[1] for number in components):
        raise ValueError(f"components must be two numbers from 1 to {points.shape[1]}, not {components!r}.")
    return points[:, np.subtract(components, 1)]
