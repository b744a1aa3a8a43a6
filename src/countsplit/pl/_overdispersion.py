from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from countsplit._docs import shared_parameters
from countsplit._store.inputs import as_names, gene_positions, read_counts
from countsplit._store.slots import read_record
from countsplit.pl._counts import gene_totals, whole_means
from countsplit.pl._style import (
    RED,
    finish,
    genes_by_mean,
    name_points,
    start,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond these, a count's variance no longer tells one theta from another.
_LOWEST, _HIGHEST = 1e-3, 1e3


@shared_parameters
def overdispersion(
    adata: AnnData,
    *,
    genes: str | Sequence[str] | None = None,
    layer: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each expressed gene's theta against its mean count, with the running median.

    Values above 1,000, Poisson genes included, are drawn at 1,000, and those below 0.001 at 0.001.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.pp.overdispersion` or :func:`~countsplit.pp.split`.
    genes
        Genes to name.
    layer
        Where the counts are. By default they are the sum of the folds, or ``X`` before a split.
    $title_and_ax

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.pbmc68k()
    >>> cs.pp.overdispersion(adata)
    >>> ax = cs.pl.overdispersion(adata, genes=["LYZ", "GNLY"])
    """
    use_folds = "split" in read_record(adata) and layer is None
    if "theta" not in adata.var:
        raise KeyError("adata.var has no column 'theta'. Run cs.pp.overdispersion or cs.pp.split.")
    named = gene_positions(adata, [] if genes is None else as_names(genes))
    means = whole_means(adata) if use_folds else gene_totals(read_counts(adata, layer).rows) / adata.n_obs
    theta = adata.var["theta"].to_numpy(float).clip(_LOWEST, _HIGHEST)

    ax = start(ax)
    genes_by_mean(ax, means, theta)
    ax.set_yscale("log")
    if (theta[means > 0] == _HIGHEST).any():
        ax.set_yticks(np.logspace(-3, 3, 7), ["0.001", "0.01", "0.1", "1", "10", "100", "≥ 1000"])
        ax.set_ylim(min(theta[means > 0].min() / 2, 1), 2 * _HIGHEST)
    ax.autoscale_view()
    named = named[means[named] > 0]
    ax.scatter(means[named], theta[named], color=RED, s=14, linewidths=0)
    name_points(ax, adata.var_names[named], means[named], theta[named])
    return finish(ax, title, "Overdispersion", xlabel="Mean count", ylabel="Theta (lower is noisier)")
