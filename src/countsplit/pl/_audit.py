from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import pandas as pd
from anndata import AnnData

from countsplit._core.validate.audit import VERDICTS
from countsplit._docs import shared_parameters
from countsplit._store.results import Result, read_result
from countsplit._store.verdicts import count_supported
from countsplit.pl._audit_cells import UNLABELLED, draw_verdicts, read_cells
from countsplit.pl._audit_tree import draw_tree, tree_size
from countsplit.pl._embedding import Embedding, choose_embedding
from countsplit.pl._style import VERDICT_COLOURS, finish, key_dots, legend, start

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = Literal["tree", "cells"] | None

# In inches.
_CELLS_SIZE, _SPACE = 4.2, 0.45


@shared_parameters
def audit(
    adata: AnnData,
    *,
    key: str = "audit",
    basis: str | None = None,
    panel: Panel = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the tree of the clusters with its evidence, and their verdicts on your embedding.

    Each node has the family-wise p-value for a difference between the nearest groups of its two sides, and
    that for a gap if one is shown. Dashed branches are not supported, and so merged. Branch lengths mean
    nothing. Clusters with too few cells stand below the tree.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.audit`.
    $key
    basis
        An entry of ``obsm``, with or without its ``X_``. By default ``X_umap``, or else another UMAP, a
        t-SNE or principal components. Without any, the tree is drawn alone.
    panel
        Draw only the ``"tree"``, or only the ``"cells"``.
    $title_and_ax

    Returns
    -------
    The axes. Beside a tree, the cells are in its ``child_axes[0]``.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500, n_types=3)
    >>> cs.tl.audit(adata, "cell_type", markers=False)
    >>> cs.pl.audit(adata).get_title()
    'From 3 clusters to 3 supported groups'
    """
    result = read_result(adata, key, "audit")
    if panel not in (None, "tree", "cells"):
        raise ValueError(f"panel must be 'tree', 'cells' or None for both, not {panel!r}.")
    embedding = None if panel == "tree" else choose_embedding(adata, basis, required=panel == "cells")
    return draw_audit(adata, result, embedding, panel=panel, title=title, ax=ax)


def draw_audit(
    adata: AnnData,
    result: Result,
    embedding: Embedding | None,
    *,
    panel: Panel = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an audit, which need not be stored."""
    cells = None if embedding is None else read_cells(adata, result, embedding)
    counts = result["clusters"]["verdict"].value_counts().reindex(VERDICTS, fill_value=0)
    keys = {f"{verdict} ({n})": VERDICT_COLOURS[verdict] for verdict, n in counts.items() if n}
    if cells is not None and (cells.codes < 0).any():
        keys["no label"] = UNLABELLED
    default_title = _outcome(result["clusters"])

    if cells is not None and panel == "cells":
        ax = start(ax, (_CELLS_SIZE + 1.8, _CELLS_SIZE + 0.3))
        draw_verdicts(ax, cells, title, default_title)
        legend(ax, key_dots(keys.values()), keys, loc="center left", bbox_to_anchor=(1, 0.5), handletextpad=0)
        return ax
    names_width, width, height = tree_size(result)
    extra = 0 if cells is None else _SPACE + _CELLS_SIZE
    ax = start(ax, (names_width + width + extra, 0.9 + max(height, 1 if cells is None else _CELLS_SIZE)))
    draw_tree(ax, result, share=width / (width + extra))
    if cells is not None:
        # Inside the axes, the cells fit wherever a user has put those.
        share = _CELLS_SIZE / (width + extra)
        beside = ax.inset_axes((1 - share, 0.0, share, 1.0))
        beside.set_box_aspect(1)
        beside.set_anchor("N")
        draw_verdicts(beside, cells, None, "")
    # Above the tree, which may be many screens long.
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0, "handletextpad": 0}
    n_rows = 2 if cells is None and len(keys) > 2 else 1
    legend(ax, key_dots(keys.values()), keys, ncols=-(-len(keys) // n_rows), columnspacing=0.6, **above)
    finish(ax, title, default_title, ylabel=f"{result['params']['groupby']} (cells)")
    ax.set_title(ax.get_title(), fontsize="medium", pad=8 + 13 * n_rows)
    ax.spines[["left", "bottom"]].set_visible(False)
    return ax


def _outcome(clusters: pd.DataFrame) -> str:
    if (n_groups := count_supported(clusters)) is None:
        return "No two clusters to compare"
    return (
        f"From {len(clusters)} clusters to {f'{n_groups} supported groups' if n_groups > 1 else 'one group'}"
    )
