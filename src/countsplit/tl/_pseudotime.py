from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from countsplit._core.latent.clusters import ClusterSettings
from countsplit._core.seeds import Rng, as_seed
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.latent import BatchKey, batch_columns, read_batches
from countsplit._store.ordering import Ordering, cell_position
from countsplit._store.provenance import fit_slots
from countsplit._store.results import writing
from countsplit._store.slots import check_key, require_writable
from countsplit._store.split import read_fold


@shared_parameters
def pseudotime(
    adata: AnnData,
    *,
    method: Literal["pca", "dpt"] | Callable[[AnnData], Any] = "pca",
    root: str | int | None = None,
    batch_key: BatchKey = None,
    n_pcs: int = 30,
    n_top_genes: int = 2000,
    n_neighbors: int = 20,
    key_added: str = "train_pseudotime",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Order the cells from the train layer alone, for tests with :func:`~countsplit.tl.glm`.

    Parameters
    ----------
    adata
        A split object.
    method
        ``"pca"``, the straight distance from `root` in the components, or without a root the first
        component; ``"dpt"``, scanpy's diffusion pseudotime, which follows curved paths; or a function from
        ``cs.get.fold(adata, "train")`` to one number per cell.
    root
        Name or position of the cell at time 0; time rises along every lineage that leaves it. Choose it from
        prior knowledge or from train. By default, time starts at one end of the first component.
    $batch_key
    n_pcs, n_top_genes, n_neighbors
        Numbers of components, variable genes and neighbours.
    key_added
        Name of the new column.
    $rng
    $n_jobs

    Returns
    -------
    Sets ``obs[key_added]``: from 0 to 1, or your function's values. Cells that diffusion cannot reach from
    the root get NaN, and tests leave them out.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500, n_types=1, gradient_share=0.2)
    >>> cs.pp.split(adata)
    >>> cs.tl.pseudotime(adata)
    >>> bool(abs(adata.obs["train_pseudotime"].corr(adata.obs["true_time"])) > 0.9)
    True
    """
    require_writable(adata)
    check_key(key_added)
    if not callable(method) and method not in ("pca", "dpt"):
        raise ValueError(f"method must be 'pca', 'dpt' or a function, not {method!r}.")
    if callable(method) and root is not None:
        raise ValueError("root has no effect on a function's values. Choose the root inside the function.")
    anchors = None if root is None else (np.arange(adata.n_obs) == cell_position(adata, root, "root")) - 1
    settings = ClusterSettings(
        n_pcs=n_pcs, n_top_genes=n_top_genes, n_neighbors=n_neighbors, seed=as_seed(rng)
    )
    ordering = Ordering(method, settings, batch_columns(batch_key), anchors)
    read_batches(adata, batch_key)
    with threads(n_jobs):
        times = ordering.times(adata, read_fold(adata, "train"))
    with writing(adata) as write:
        write(fit_slots(adata, ordering.fits(key_added, times)))
