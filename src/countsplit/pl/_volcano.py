from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from countsplit._core.checks import check_count
from countsplit._docs import shared_parameters
from countsplit._store.inputs import as_names, gene_positions, read_symbols
from countsplit._store.marker_table import FDR
from countsplit.pl._counts import counts_name
from countsplit.pl._read import comparison_names, find_test, surprise, tested_genes
from countsplit.pl._style import (
    BLUE,
    GREY,
    LOG_P,
    RED,
    dots,
    finish,
    key_dots,
    legend,
    name_points,
    shorten,
    start,
    stretch_low_end,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@shared_parameters
def volcano(
    adata: AnnData,
    group: str | None = None,
    *,
    key: str | None = None,
    within: str | None = None,
    n_genes: int = 8,
    genes: str | Sequence[str] | None = None,
    gene_symbols: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each gene's p-value against its fold change, for one group or term.

    Triangles are significant genes without counts on one side, whose fold change is a finite stand-in.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.rank_genes_groups`, :func:`~countsplit.tl.glm` or
        :func:`~countsplit.tl.audit`.
    group
        The group, term or contrast; the first by default.
    key
        The result, as for :func:`countsplit.get.results`.
    within
        For a test with ``within``, the level; the first by default.
    n_genes
        How many of the most significant genes to name.
    genes
        Your own genes to name, in their place.
    $gene_symbols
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
    >>> cs.tl.rank_genes_groups(adata, "train_cluster")
    >>> ax = cs.pl.volcano(adata, "3")
    """
    check_count("n_genes", n_genes, least=0)
    key, test = find_test(adata, key)
    table = tested_genes(adata, key, group, within)
    comparisons = comparison_names(table)
    group, table = comparisons.iloc[0], table[comparisons == comparisons.iloc[0]]
    x, y = table["logfoldchanges"].to_numpy(), surprise(table)
    significant = table["pvals_adj"].to_numpy() < FDR
    if genes is None:
        named = np.argsort(np.where(significant, -y, np.inf))[: min(n_genes, significant.sum())]
    else:
        named = np.flatnonzero(
            table["names"].isin(adata.var_names[gene_positions(adata, as_names(genes), gene_symbols)])
        )
    higher, lower, unbounded = significant & (x > 0), significant & (x <= 0), table["unbounded"].to_numpy()

    ax = start(ax)
    # A gene without counts on one side says nothing about its fold change unless it is significant.
    ax.scatter(x[~significant & ~unbounded], y[~significant & ~unbounded], color=GREY, **dots(len(x)))
    for side, colour in ((higher, RED), (lower, BLUE)):
        for part, marker in ((side & ~unbounded, "o"), (side & unbounded, "^")):
            ax.scatter(x[part], y[part], color=colour, marker=marker, **dots(3 * significant.sum()))
    reach = 1.25 * max(np.abs(np.r_[x[significant | ~unbounded], x[named]]).max(initial=0), 1)
    ax.set_xlim(-reach, reach)
    stretch_low_end(ax, "y", y.max())
    name_points(ax, read_symbols(adata, gene_symbols, table["names"].iloc[named]), x[named], y[named])
    names = [f"{lower.sum():,} lower", f"{higher.sum():,} higher"]
    options = {"title": f"FDR {FDR}", "title_fontsize": "small", "handletextpad": 0}
    legend(ax, key_dots([BLUE, RED]), names, loc="center left", bbox_to_anchor=(1, 0.5), **options)
    default_title = f"Test of {shorten(group)}, on {counts_name(test)}"
    return finish(ax, title, default_title, xlabel="log₂ fold change", ylabel=LOG_P)
