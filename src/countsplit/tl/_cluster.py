from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.latent.clusters import ClusterSettings
from countsplit._core.latent.umap import umap_layout
from countsplit._core.seeds import Rng, as_seed, generator
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.clustering import INSIDE, Clustering
from countsplit._store.embeddings import DEFAULT_KEY, embedding_slots, graph_slots, own_embeddings
from countsplit._store.inputs import as_names, read_clusters
from countsplit._store.latent import BatchKey, batch_columns
from countsplit._store.merged import recipe_of
from countsplit._store.provenance import Fit, find_origin, fit_slots, require_train_origin
from countsplit._store.record import content_name
from countsplit._store.results import writing
from countsplit._store.slots import check_key, read_record, record_slots, require_writable
from countsplit._store.split import read_fold


@shared_parameters
def cluster(
    adata: AnnData,
    *,
    method: Any = "leiden",
    resolution: float = 1.0,
    n_clusters: int | None = None,
    batch_key: BatchKey = None,
    restrict_to: tuple[str, str | Sequence[str]] | None = None,
    exclude_genes: str | Sequence[str] | np.ndarray | None = None,
    n_pcs: int = 30,
    n_top_genes: int = 2000,
    n_neighbors: int = 20,
    umap: bool = False,
    assume_independent: bool = False,
    key_added: str = DEFAULT_KEY,
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Cluster the cells from the train layer alone.

    Size factors, variable genes, components and the graph are all computed afresh; nothing else in the
    object is read, apart from the columns that you name.

    Parameters
    ----------
    adata
        A split object.
    method
        ``"leiden"``; ``"kmeans"``; a scikit-learn clusterer, which is cloned and fitted to the components;
        or a function from ``cs.get.fold(adata, "train")`` to one label per cell.
    resolution
        For Leiden: higher values give more clusters.
    n_clusters
        For k-means.
    $batch_key
    restrict_to
        A column of ``obs`` and some of its labels. Their cells are clustered afresh, under names such as
        ``"3,0"``, and all others keep their label. Unless they are given, `batch_key` and `exclude_genes` are
        those of the column's own clustering; ``[]`` means none.
    exclude_genes
        Genes that must not shape the clusters, and are still tested: their names, a mask, or a boolean column
        of ``var``.
    n_pcs, n_top_genes, n_neighbors
        Numbers of components, variable genes and neighbours. Leiden gives no cluster of fewer than
        half of `n_neighbors` cells, so lower that for rarer types.
    umap
        Also compute a UMAP of train.
    assume_independent
        Accept a column in `restrict_to` that was known in advance.
    key_added
        Name of the new column. Unless it is the default, it also replaces ``train`` in the keys below.
    $rng
    $n_jobs

    Returns
    -------
    Sets these slots:

    ``obs[key_added]``
        Clusters ``"0"``, ``"1"``, ... from the largest, or the labels of your function.
    ``obsm["X_train_pca"]``, ``obsm["X_train_umap"]``
        The components, and the UMAP if asked for; or a function's own embeddings, under their names.
        Subclusters have those of their parent.
    ``uns["train_neighbors"]``, ``obsp["train_connectivities"]``, ``obsp["train_distances"]``
        The graph of Leiden or of a function, for ``neighbors_key="train_neighbors"`` in scanpy.
    ``uns["countsplit"]``, ``obsm["countsplit_origin"]``
        The record by which tests recognise these labels.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500, n_types=3)
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata)
    >>> adata.obs["train_cluster"].nunique()
    3
    """
    require_writable(adata)
    check_key(key_added)
    settings = ClusterSettings(method, resolution, n_clusters, n_pcs, n_top_genes, n_neighbors, as_seed(rng))
    excluded = [] if exclude_genes is None else _excluded(adata, exclude_genes)
    clustering = Clustering(settings, batch_columns(batch_key), excluded)
    if restrict_to is not None:
        if isinstance(restrict_to, str) or len(restrict_to) != 2:
            raise ValueError(
                "restrict_to must be a column and its labels, as ('train_cluster', ['0']), "
                f"not {restrict_to!r}."
            )
        parent = recipe_of(require_train_origin(adata, restrict_to[0], assume_independent=assume_independent))
        clustering = Clustering(
            settings,
            batch_columns(parent.get("batch_key") if batch_key is None else batch_key),
            list(parent.get("exclude_genes", ())) if exclude_genes is None else excluded,
        )
        if umap:
            raise ValueError(
                "Subclusters are drawn on their parent's embedding. Pass umap=True for that one."
            )
        with threads(n_jobs):
            fits = _subcluster(adata, clustering, restrict_to, key_added)
        with writing(adata) as write:
            write(fit_slots(adata, fits))
        return
    with threads(n_jobs):
        train = read_fold(adata, "train")
        found = clustering.label(adata, train)
        matrices = own_embeddings(adata, found)
        if umap and "umap" not in matrices:
            points = clustering.embed(adata, train) if found.points is None else found.points
            matrices["umap"] = umap_layout(points, n_neighbors, generator(settings.seed))
    # Labels and embeddings share this name, so that no plot shows one call's labels on another's picture.
    embedding = {"embedding": content_name(next(iter(matrices.values()))) if matrices else "none"}
    obsm, bases = embedding_slots(adata, key_added, matrices), {id(m): basis for basis, m in matrices.items()}
    fits = [Fit(key_added, found.labels, "labels", clustering.describe() | embedding)]
    fits += [Fit(key, m, "matrix", embedding | {"basis": bases[id(m)]}) for key, m in obsm.items()]
    with writing(adata) as write:
        write(fit_slots(adata, fits))
        ours = {*map(str, read_record(adata).get("embeddings", ())), *obsm}
        write(record_slots(adata, embeddings=sorted(ours) or None))
        for slots in graph_slots(adata, key_added, found, n_neighbors):
            write(slots)


def _excluded(adata: AnnData, genes: Any) -> list[str]:
    """Return the names of the genes. Published lists often have some that the data lack."""
    if isinstance(genes, str) and genes in adata.var:
        genes = adata.var[genes]
    if isinstance(genes, pd.Series) and pd.api.types.is_bool_dtype(genes):
        genes = genes.fillna(False).astype(bool)
        if not genes.index.equals(adata.var_names) and genes.index.isin(adata.var_names).any():
            genes = adata.var_names.isin(genes.index[genes])
    if pd.api.types.is_bool_dtype(np.asarray(genes)):
        if np.shape(genes) != (adata.n_vars,):
            raise ValueError(
                f"A mask for exclude_genes needs {adata.n_vars} values, not shape {np.shape(genes)}."
            )
        mask = np.asarray(genes)
    elif not (mask := adata.var_names.isin(as_names(genes))).any() and len(genes):
        raise ValueError(
            f"exclude_genes has {as_names(genes)[:3]}, and none of its entries is in adata.var_names. Give "
            "those names, a mask, or a boolean column of var."
        )
    if mask.all():
        raise ValueError("exclude_genes leaves no gene to cluster on. It names those to leave out.")
    return list(adata.var_names[mask])


def _subcluster(adata: AnnData, clustering: Clustering, restrict_to: Any, key_added: str) -> list[Fit]:
    key, chosen = restrict_to[0], list(dict.fromkeys(as_names(restrict_to[1])))
    origin = find_origin(adata, key)
    codes, names = read_clusters(adata, key)
    if not chosen or set(chosen) - set(names):
        raise ValueError(
            f"adata.obs[{key!r}] does not have cells in all of {chosen}. Its labels are {names}."
        )
    places = sorted(map(names.index, chosen))
    inside = np.isin(codes, places)
    own = clustering.label(adata, read_fold(adata, "train"), inside).labels.rename_categories(
        lambda name: f"{'-'.join(chosen)},{name}"
    )
    kept = [name for name in names if name not in chosen]
    if taken := set(kept) & set(own.categories):
        raise ValueError(f"adata.obs[{key!r}] already has the labels {sorted(taken)}. Rename them first.")
    labels = pd.Categorical.from_codes(codes, names).set_categories(
        [*kept[: places[0]], *own.categories, *kept[places[0] :]]
    )
    labels[inside] = np.asarray(own)
    parents = np.where(inside, INSIDE, codes)
    parents_name = content_name(parents)
    recipe = clustering.describe() | {
        "parent_cells": parents_name,
        "embedding": recipe_of(origin).get("embedding"),
    }
    recipe["parent"] = origin and recipe_of(origin)
    return [Fit(parents_name, parents, "cells", {}), Fit(key_added, labels, "labels", recipe)]
