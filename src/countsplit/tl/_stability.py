from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.checks import check_count, check_rate
from countsplit._core.de.adjustment import adjust_pvalues
from countsplit._core.seeds import Rng, as_seed
from countsplit._core.split import Split
from countsplit._core.validate.orderings import as_ranks, repeat_orderings
from countsplit._core.validate.stability import RECOVERED, combine_scores, consensus, repeat_splits
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.clustering import Clustering
from countsplit._store.inputs import as_names, is_ordering, read_clusters, read_covariates
from countsplit._store.ordering import Ordering, read_times
from countsplit._store.provenance import Entry, find_origin
from countsplit._store.record import split_record
from countsplit._store.results import cluster_table, result_slots, writing
from countsplit._store.slots import check_key, require_writable
from countsplit._store.split import read_split

# A cell has kept its place in an ordering if it passes no more than this share of the cells.
_NEAR = 0.1


@shared_parameters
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
    """Repeat the split, the clustering or ordering, and the tests, to see what does not hang on one seed.

    Each repeat has the theta and shares of the stored split and the recorded settings of `groupby`,
    refinement and the parents of subclusters included. One pair of folds exists at a time, and the stored
    ones are not touched. Merges made by hand cannot be repeated, so pass the column from before them.

    Parameters
    ----------
    adata
        A split object.
    groupby
        A column from :func:`~countsplit.tl.cluster`, :func:`~countsplit.tl.rederive` or
        :func:`~countsplit.tl.refine`, renamed or not; or an ordering, from :func:`~countsplit.tl.pseudotime`
        or :func:`~countsplit.tl.lineages` too.
    n_repeats
        Number of new splits.
    markers
        Whether to test each cluster against the rest, or a linear trend along an ordering, in every repeat.
    fdr
        The false discovery rate at which a repeat selects a marker.
    covariates
        As for :func:`~countsplit.tl.rank_genes_groups`.
    clusterer
        Your own clusterer or function, if the labels came from one.
    key_added
        Name of the new column and of the entry in ``uns``, in place of those below.
    $rng
    $n_jobs

    Returns
    -------
    Sets these slots, whose tables :func:`countsplit.get.stability` returns:

    ``obs[f"{groupby}_stability"]``
        The share of repeats in which a cell is in the closest match of its cluster.
    ``obs[f"{groupby}_consensus"]``
        The cluster that a cell is in most often; named after `key_added` if that is given. These labels have
        seen all counts, so test them with ``holdout="genes"``.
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

    For an ordering, ``repeats`` has the rank ``correlation``, and there is no table by cluster. A cell's
    stability is the share of repeats in which its rank moves by at most a tenth of the cells, and the
    consensus is its median rank, from 0 to 1. A repeat with a correlation up to 0.5 selects no gene.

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
    origin, columns = find_origin(adata, groupby), read_covariates(adata, as_names(covariates))
    if fitted := [key for key in as_names(covariates) if find_origin(adata, key)]:
        raise ValueError(
            f"{fitted} come from the train layer, which overlaps every new test fold. Drop them."
        )
    repeat = _of_ordering if is_ordering(adata, groupby) else _of_clusters
    with threads(n_jobs):
        plan = _Plan(n_repeats, as_seed(rng), columns if markers else None, fdr)
        result, by_cell, agreed, batch_key = repeat(adata, groupby, origin, clusterer, plan)
    result["params"] = {"groupby": groupby, "column": column, "fdr": fdr, "split": split_record(adata).id}
    with writing(adata) as write:
        write({"obs": {column: by_cell, f"{key_added or groupby}_consensus": agreed}})
        write(result_slots(adata, entry, "stability", result, [groupby, *as_names(covariates), *batch_key]))


class _Plan(NamedTuple):
    n_repeats: int
    seed: int
    covariates: list[pd.Series] | None  # None if no genes are tested
    fdr: float


class _Repeated(NamedTuple):
    result: dict[str, Any]
    by_cell: np.ndarray
    consensus: Any
    batch_key: Sequence[str]


def _of_clusters(adata: AnnData, key: str, origin: Entry | None, clusterer: Any, plan: _Plan) -> _Repeated:
    (codes, names), clustering = read_clusters(adata, key), Clustering.recorded(adata, origin, clusterer)

    def cluster(repeat: Split, seed: int) -> np.ndarray:
        return clustering.repeat(adata, repeat.train, repeat, seed).labels.codes.astype(np.int64)

    matches, tests = repeat_splits(
        read_split(adata), codes, cluster, plan.n_repeats, plan.seed, plan.covariates
    )
    jaccard = np.array([match.jaccard for match in matches])
    n_clusters = np.array([match.n_clusters for match in matches])
    by_cluster = {"jaccard": jaccard.mean(axis=0), "recovered": (jaccard > RECOVERED).mean(axis=0)}
    result = {
        "repeats": pd.DataFrame({"ari": [match.ari for match in matches], "n_clusters": n_clusters}),
        "clusters": cluster_table(codes, names, **by_cluster),
        "jaccard": jaccard,
    }
    if tests:
        result["markers"] = _marker_table(tests, n_clusters, names, adata.var_names, plan.fdr)
    stayed = np.where(codes >= 0, np.mean([match.stayed for match in matches], axis=0), np.nan)
    agreed = pd.Categorical.from_codes(consensus(codes, matches), names).remove_unused_categories()
    return _Repeated(result, stayed, agreed, clustering.batch_key)


def _of_ordering(adata: AnnData, key: str, origin: Entry | None, function: Any, plan: _Plan) -> _Repeated:
    times, ordering = read_times(adata, key), Ordering.recorded(adata, key, origin, function)

    def order(repeat: Split) -> np.ndarray:
        return ordering.times(adata, repeat.train)

    repeats = repeat_orderings(
        read_split(adata), times, order, plan.n_repeats, plan.seed, plan.covariates, rooted=ordering.is_rooted
    )
    result = {"repeats": pd.DataFrame({"correlation": [repeat.correlation for repeat in repeats]})}
    if tests := [repeat.tests for repeat in repeats if repeat.tests is not None]:
        # The reported ordering chose one of two directions.
        result["markers"] = _marker_table(tests, np.full(len(tests), 2), [key], adata.var_names, plan.fdr)
    reported, ranks = as_ranks(times), np.array([repeat.ranks for repeat in repeats])
    stayed = np.where(np.isnan(times), np.nan, np.mean(np.abs(ranks - reported) <= _NEAR, axis=0))
    agreed = pd.DataFrame(np.vstack([reported, ranks]).T).median(axis=1).mask(np.isnan(times)).to_numpy()
    return _Repeated(result, stayed, agreed, ordering.batch_key)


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
