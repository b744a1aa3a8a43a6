from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.arithmetic import membership, ratio
from countsplit._core.checks import check_count
from countsplit._docs import shared_parameters
from countsplit._store.inputs import as_names, gene_positions, read_labels, read_symbols
from countsplit._store.marker_table import FDR, markers
from countsplit.pl._counts import counts_name, counts_of_genes
from countsplit.pl._read import comparison_names, find_test, tested_genes, unambiguous
from countsplit.pl._style import GREY, INK, finish, key_dots, legend, name_ticks, shorten, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

_USUAL_GENES = 45
_LARGEST_DOT = 110


@shared_parameters
def rank_genes_groups(
    adata: AnnData,
    *,
    key: str | None = None,
    groups: str | Sequence[str] | None = None,
    n_genes: int | None = None,
    genes: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    gene_symbols: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a dot plot of each group's top markers, from the counts that were tested.

    A dot's area is the share of the group's cells with a count. Its colour is the group's mean, adjusted
    for size factors and relative to the gene's highest group. A test with ``within`` has a row for each level
    and group.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.rank_genes_groups` or :func:`~countsplit.tl.audit`.
    key
        Their ``key_added``; by default ``"rank_genes_groups"``, or else ``"audit"``. An audit's groups are
        the supported ones.
    groups
        The groups whose markers to show; all by default.
    n_genes
        Markers per group; by default 1 to 5, as there is room. A marker is higher in its group at a false
        discovery rate of 0.05, and the most specific come first. Genes already shown, and names that several
        genes share, are passed over.
    genes
        Your own genes in place of the markers, or a dictionary of them under headings.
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
    >>> ax = cs.pl.rank_genes_groups(adata, n_genes=3)
    """
    key, test = find_test(adata, key, ("rank_genes_groups", "audit"))
    groupby = test["params"].get("column", test["params"]["groupby"])
    codes, labels = _rows(adata, groupby, test["params"].get("within"))
    names = [shorten(label, 45) for label in labels]
    sets = {str(name): as_names(own) for name, own in genes.items()} if isinstance(genes, Mapping) else {}
    if genes is None:
        shown = _top_markers(adata, key, groups, n_genes)
    else:
        given = (
            [gene for own in sets.values() for gene in own] if isinstance(genes, Mapping) else as_names(genes)
        )
        shown = list(adata.var_names[gene_positions(adata, given, gene_symbols)])
    default_title = f"{'Markers' if genes is None else 'Expression'} in {counts_name(test)}"
    if not shown:
        ax = start(ax, (4.8, 1.5))
        ax.text(0.5, 0.5, f"No markers at FDR {FDR}", ha="center", va="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return finish(ax, title, default_title)
    counts, sizes = counts_of_genes(adata, test, shown)
    members = membership(codes, len(names))
    means = ratio((members @ counts).toarray(), (members @ sizes)[:, None])
    detected = (members @ counts.sign()).toarray() / (members @ np.ones(adata.n_obs))[:, None]

    shown = list(read_symbols(adata, gene_symbols, shown))
    width = 2.2 + 0.18 * len(shown) + 0.07 * max(map(len, names))
    ax = start(ax, (max(width, 4), max(1 + 0.19 * len(names), 2.6) + 0.07 * max(map(len, shown))))
    rows, columns = np.indices(means.shape).reshape(2, -1)
    levels, areas = ratio(means, means.max(axis=0)).ravel(), _LARGEST_DOT * detected.ravel()
    drawn = ax.scatter(columns, rows, areas, levels, cmap="Reds", vmin=0, vmax=1, edgecolors=INK, lw=0.2)
    ax.set(xlim=(-0.7, len(shown) - 0.3), ylim=(len(names) - 0.3, -0.7))
    name_ticks(ax.xaxis, shown, turn=True)
    name_ticks(ax.yaxis, names)
    _add_keys(ax, drawn)
    if sets:
        _add_headings(ax, {name: len(own) for name, own in sets.items() if own})
    return finish(ax, title, default_title, ylabel=groupby)


def _rows(adata: AnnData, groupby: str, within: str | None) -> tuple[np.ndarray, list[str]]:
    codes, names = read_labels(adata, groupby)
    if within is None:
        return codes, names
    levels, level_names = read_labels(adata, within)
    rows, used = pd.factorize(
        np.where((codes < 0) | (levels < 0), np.nan, levels * len(names) + codes), sort=True
    )
    return rows, [f"{level_names[row // len(names)]}: {names[row % len(names)]}" for row in used.astype(int)]


def _add_headings(ax: Axes, widths: Mapping[str, int]) -> None:
    edges = np.cumsum([0, *widths.values()]) - 0.5
    for edge in edges[1:-1]:
        ax.axvline(edge, color=GREY, linewidth=0.6)
    top = ax.secondary_xaxis("top")
    top.set_xticks(
        (edges[1:] + edges[:-1]) / 2, map(shorten, widths), rotation=90, size="small", parse_math=False
    )
    top.tick_params(length=0)


def _top_markers(
    adata: AnnData, key: str, groups: str | Sequence[str] | None, n_genes: int | None
) -> list[str]:
    table = tested_genes(adata, key, groups)
    if n_genes is None:
        n_genes = int(np.clip(_USUAL_GENES // comparison_names(table).nunique(), 1, 5))
    check_count("n_genes", n_genes)
    shown: list[str] = []
    by = [column for column in ("within", "group") if column in table]
    for _, names in unambiguous(adata, markers(table)).groupby(by, observed=True)["names"]:
        shown += list(names[~names.isin(shown)][:n_genes])
    return shown


def _add_keys(ax: Axes, drawn: PathCollection) -> None:
    """Put both keys beside the axes, at a width that does not grow with the number of genes."""
    from matplotlib.transforms import ScaledTranslation

    shares = np.array([0.1, 0.5, 1])
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "title_fontsize": "small", "borderpad": 0}
    handles = key_dots([GREY] * len(shares), _LARGEST_DOT * shares)
    legend(ax, handles, (f"{share:.0%}" for share in shares), title="Cells", **beside)
    inches_from_corner = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, cast(Any, ax.transAxes))
    bar = ax.inset_axes((0.15, 0.05, 0.1, 0.8), transform=inches_from_corner)
    ax.figure.colorbar(drawn, cax=bar, ticks=[0, 1]).set_label("Relative mean", size="small")
    bar.tick_params(labelsize="small")
