from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._adata.clustering import batch_columns, cluster_fold, describe, recorded_recipe
from countsplit._adata.folds import read_split
from countsplit._adata.origin import find_origin, store_derived
from countsplit._adata.read import as_names, read_clusters, read_covariates, read_labels
from countsplit._adata.rethinning import unsplit_copy
from countsplit._adata.store import check_key, require_writable, store
from countsplit._core.adjustment import adjust_pvalues
from countsplit._core.checks import check_count, check_rate
from countsplit._core.seeds import Rng, as_seed, generator
from countsplit._core.selection.repeats import RECOVERED, Match, combine_scores, match_clusters
from countsplit._parallel import progress, threads
from countsplit.pp import split
from countsplit.tl._rank_genes_groups import rank_genes_groups
from countsplit.tl._refine import refine

_LABELS = "countsplit_repeat"
_TEST_COLUMNS = ("scores", "logfoldchanges", "pvals_adj")


def stability(
    adata: AnnData,
    groupby: str,
    *,
    n_repeats: int = 10,
    markers: bool = True,
    fdr: float = 0.05,
    covariates: str | Sequence[str] = (),
    clusterer: Any = None,
    key_added: str | None = None,
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Repeat the split, the clustering and the tests, to see what does not hang on one seed.

    Each repeat has the theta and shares of the stored split and the recorded settings of `groupby`,
    refinement included. One pair of folds exists at a time, and the stored ones are not touched. Merges
    made by hand cannot be repeated, so pass the column from before them.

    Parameters
    ----------
    adata
        A split object.
    groupby
        A column from :func:`~countsplit.tl.cluster` or :func:`~countsplit.tl.refine`, renamed or not.
    n_repeats
        Number of new splits.
    markers
        Whether to test each cluster against the rest in every repeat.
    fdr
        The false discovery rate at which a repeat selects a marker.
    covariates
        As for :func:`~countsplit.tl.rank_genes_groups`.
    clusterer
        Your own clusterer or function, if the labels came from one.
    key_added
        Name of the new column and of the entry in ``uns``, in place of those below.
    rng
        Seed or generator.
    n_jobs
        Number of threads; all cores by default.

    Returns
    -------
    Sets these slots:

    ``obs[f"{groupby}_stability"]``
        The share of repeats in which a cell is in the closest match of its cluster.
    ``uns["stability"]["repeats"]``
        A table by repeat: the ``ari`` with `groupby`, and ``n_clusters``.
    ``uns["stability"]["clusters"]``, ``uns["stability"]["jaccard"]``
        A table by ``cluster``: ``n_cells``, the mean ``jaccard`` index with its closest match, and the share
        of repeats in which it is ``recovered``, with an index above 0.5. Then every index, by repeat.
    ``uns["stability"]["markers"]``
        A table by ``group`` and gene (``names``): the selection ``frequency``, the median
        ``logfoldchanges``, and ``pvals`` and ``pvals_adj`` for a difference in most repeats. They are valid
        under any dependence, and so conservative. A cluster that is not recovered selects nothing.
    ``uns["stability"]["params"]``
        The settings.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500, n_types=3)
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata)
    >>> cs.tl.stability(adata, "train_cluster", n_repeats=3)
    >>> adata.uns["stability"]["clusters"]["recovered"].tolist()
    [1.0, 1.0, 1.0]
    """
    require_writable(adata)
    check_count("n_repeats", n_repeats)
    check_rate("fdr", fdr)
    column, entry = (f"{groupby}_stability", "stability") if key_added is None else (key_added, key_added)
    check_key(column)
    origin, (codes, names) = find_origin(adata, groupby), read_clusters(adata, groupby)
    recipe, batch_key = recorded_recipe(origin, clusterer)
    refinement: Mapping[str, Any] = origin["recipe"].get("refine", {}) if origin else {}
    covariates = as_names(covariates)
    read_covariates(adata, covariates)
    if fitted := [key for key in covariates if find_origin(adata, key)]:
        raise ValueError(
            f"{fitted} come from the train layer, which overlaps every new test fold. Drop them."
        )
    needed = {*batch_columns(batch_key), *batch_columns(refinement.get("batch_key")), *covariates}
    current, seeds = read_split(adata), generator(as_seed(rng), 5).integers(2**63, size=n_repeats)
    theta = "theta" if current.model == "nb" else None
    shares = [current.share_of("train"), current.share_of("test")]

    matches, tests = [], []
    with threads(n_jobs):
        scratch = unsplit_copy(adata, [key for key in adata.obs if key in needed])
        for seed in progress(seeds, n_repeats, "repeating"):
            split(scratch, model=current.model, theta=theta, epsilon=shares, rng=seed)  # type: ignore[arg-type]
            labels = cluster_fold(scratch, "train", recipe, batch_key)[0]
            store_derived(scratch, _LABELS, labels, kind="labels", recipe=describe(recipe, batch_key))
            if refinement:
                refine(scratch, _LABELS, **refinement, key_added=_LABELS, rng=seed)
            matches.append(match_clusters(codes, read_labels(scratch, _LABELS)[0]))
            if markers:
                tests.append(_test_partners(scratch, matches[-1], covariates))
            for name in ("train", "test"):
                del scratch.layers[name]

    jaccard = np.array([match.jaccard for match in matches])
    n_clusters = np.array([match.n_clusters for match in matches])
    by_cluster = {"jaccard": jaccard.mean(axis=0), "recovered": (jaccard > RECOVERED).mean(axis=0)}
    result = {
        "repeats": pd.DataFrame({"ari": [match.ari for match in matches], "n_clusters": n_clusters}),
        "clusters": pd.DataFrame({"cluster": names, "n_cells": np.bincount(codes[codes >= 0])} | by_cluster),
        "jaccard": jaccard,
        "params": {"groupby": groupby, "column": column, "fdr": fdr, "split": current.id},
    }
    if markers:
        result["markers"] = _marker_table(tests, n_clusters, names, adata.var_names, fdr)
    stayed = np.where(codes >= 0, np.mean([match.stayed for match in matches], axis=0), np.nan)
    store(adata, obs={column: stayed}, uns={entry: result})


def _test_partners(scratch: AnnData, match: Match, covariates: list[str]) -> np.ndarray:
    """Return `_TEST_COLUMNS` by reported cluster and gene; NaN where the cluster was not recovered."""
    results = np.full((len(_TEST_COLUMNS), len(match.partners), scratch.n_vars), np.nan, np.float32)
    recovered, names = np.flatnonzero(match.jaccard > RECOVERED), read_labels(scratch, _LABELS)[1]
    if len(names) < 2 or not len(recovered):
        return results
    partners = [names[partner] for partner in match.partners[recovered]]
    # Results come sorted and named, and the user's names may repeat.
    tested = AnnData(
        obs=scratch.obs,
        var=scratch.var.set_axis(np.arange(scratch.n_vars).astype(str)),
        uns=dict(scratch.uns),
        obsm=dict(scratch.obsm),
        layers={name: scratch.layers[name] for name in ("train", "test")},
    )
    rank_genes_groups(tested, _LABELS, groups=partners, covariates=covariates)
    stored = tested.uns["rank_genes_groups"]
    for cluster, partner in zip(recovered, partners, strict=True):
        genes = stored["names"][partner].astype(int)
        results[:, cluster, genes] = [stored[column][partner] for column in _TEST_COLUMNS]
    return results


def _marker_table(
    tests: list[np.ndarray], n_clusters: np.ndarray, names: list[str], genes: pd.Index, fdr: float
) -> pd.DataFrame:
    def summarise(cluster: int) -> pd.DataFrame:
        scores, effects, adjusted = np.stack([test[:, cluster] for test in tests], axis=1).astype(float)
        recovered = ~np.isnan(scores).all(axis=1)
        pvalues, signs = combine_scores(np.nan_to_num(scores), n_clusters)
        table = {
            "names": genes,
            "frequency": ((adjusted <= fdr) & (scores * signs > 0)).mean(axis=0),
            "logfoldchanges": np.median(effects[recovered], axis=0) if recovered.any() else np.nan,
            "pvals": pvalues,
        }
        return pd.DataFrame(table).iloc[np.argsort(-np.nan_to_num(scores).sum(axis=0), kind="stable")]

    table = pd.concat(map(summarise, range(len(names))), ignore_index=True).astype({"names": "category"})
    table["pvals_adj"] = adjust_pvalues(table["pvals"].to_numpy().reshape(len(names), -1)).ravel()
    table.insert(0, "group", pd.Categorical.from_codes(np.repeat(np.arange(len(names)), len(genes)), names))
    return table
