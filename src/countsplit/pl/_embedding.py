"""Finding two coordinates for each cell in `obsm`, whoever made them."""

from typing import NamedTuple

import numpy as np
from anndata import AnnData

# By preference.
_KINDS = {"umap": "UMAP", "tsne": "t-SNE", "draw_graph": "Graph layout", "pca": "PC"}


class Embedding(NamedTuple):
    """Cells by two coordinates, and what to call their axes."""

    points: np.ndarray
    name: str
    key: str | None = None  # in `obsm`


def choose_embedding(adata: AnnData, basis: str | None, *, required: bool = False) -> Embedding | None:
    """Return the embedding of this name, or else the one that is best to look at, if there is any."""
    usable = [key for key in adata.obsm if not key.startswith("countsplit_") and _is_usable(adata, key)]
    if basis is None:
        # The shortest name is the plainest: X_umap before X_umap_harmony and our X_train_umap.
        choices = [key for kind in _KINDS for key in sorted(usable, key=len) if kind in key.lower()]
    else:
        choices = [key for key in (basis, f"X_{basis}", f"X_train_{basis}") if key in usable]
    if choices:
        name = choices[0].removeprefix("X_")
        kind = _KINDS.get(name.removeprefix("train_"))
        name = name if kind is None else f"Train {kind}" if name.startswith("train_") else kind
        return Embedding(np.asarray(np.asarray(adata.obsm[choices[0]])[:, :2], float), name, choices[0])
    if basis is None and not required:
        return None
    cause = "no UMAP, t-SNE or components" if basis is None else f"no embedding {basis!r}"
    remedy = f"Pass basis= as one of {usable}" if usable else "Add one, or leave out basis= and panel="
    raise KeyError(f"adata.obsm has {cause}. {remedy}.")


def _is_usable(adata: AnnData, key: str) -> bool:
    # A sparse matrix has no rows as an array, and is no embedding.
    matrix = adata.obsm[key]
    if len(matrix.shape) != 2 or matrix.shape[1] < 2:
        return False
    first = np.asarray(matrix[:1])
    return first.ndim == 2 and first.dtype.kind in "iuf"
