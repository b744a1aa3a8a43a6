from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from anndata import AnnData

from countsplit._core.seeds import Rng, as_seed, generator
from countsplit._core.split import Counts
from countsplit._core.validate.agreement import (
    confusion_matrix,
    jaccard_matrix,
    matched_order,
    predict_held_out,
)
from countsplit._core.validate.orderings import as_bins, predict_times, rank_correlation
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.clustering import Clustering
from countsplit._store.inputs import is_ordering, read_labels, require_two_groups
from countsplit._store.ordering import Ordering, read_times
from countsplit._store.provenance import Entry, require_train_origin
from countsplit._store.record import split_record
from countsplit._store.results import cluster_table, result_slots, writing
from countsplit._store.slots import check_key, require_writable
from countsplit._store.split import read_fold

_N_BINS = 10


@shared_parameters
def agreement(
    adata: AnnData,
    groupby: str,
    *,
    method: Literal["svm", "recluster", "intradataset"] = "svm",
    clusterer: Any = None,
    assume_independent: bool = False,
    key_added: str = "agreement",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Measure how well the test layer reproduces the train clusters, or an ordering.

    Parameters
    ----------
    adata
        A split object.
    groupby
        A column of ``obs``, as for :func:`~countsplit.tl.rank_genes_groups`, or a pseudotime.
    method
        ``"svm"``: a linear SVM on the test layer predicts the labels of held-out cells, in five rounds.
        ``"recluster"``: the same clustering is repeated on the test layer, without any later merges.
        ``"intradataset"``: the double-dipping baseline, which looks good even on noise. The clustering is
        repeated on the whole counts, and the SVM runs on those same counts. Labels that we did not make are
        taken as they are. For an ordering, a regression takes the place of the SVM.
    clusterer
        Your own clusterer or function, if the labels came from one and the clustering must be repeated.
    $assume_independent
    $key_added
    $rng
    $n_jobs

    Returns
    -------
    Sets ``uns[key_added]``, whose tables :func:`countsplit.get.agreement` returns, with these entries:

    ``ari``
        The adjusted Rand index: 1 is perfect agreement, and 0 is chance.
    ``confusion``, ``rows``, ``columns``
        Numbers of cells by label (rows) and by predicted or new label (columns), and the names of both.
    ``clusters``
        A table by ``cluster``: ``n_cells``, the ``match`` among the columns, and its ``recall``,
        ``precision`` and ``jaccard`` index.
    ``double_dipping``, ``params``
        Whether this is the invalid baseline, and the settings.

    An ordering has the rank ``correlation`` in place of ``ari`` and ``clusters``, and its ``confusion`` is
    between tenths of the cells.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500, n_types=3)
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata)
    >>> cs.tl.agreement(adata, "train_cluster")
    >>> adata.uns["agreement"]["ari"] > 0.9
    True
    """
    require_writable(adata)
    check_key(key_added)
    if method not in ("svm", "recluster", "intradataset"):
        raise ValueError(f"method must be 'svm', 'recluster' or 'intradataset', not {method!r}.")
    baseline = method == "intradataset"
    origin = require_train_origin(adata, groupby, assume_independent=assume_independent or baseline)
    repeats = method == "recluster" or (baseline and (origin is not None or clusterer is not None))
    measure = _of_ordering if is_ordering(adata, groupby) else _of_clusters
    with threads(n_jobs):
        fold = read_fold(adata, ["train", "test"] if baseline else "test")
        plan = _Plan(fold, repeats, method != "recluster", generator(as_seed(rng)))
        result, batch_key = measure(adata, groupby, origin, clusterer, plan)
    params = {"groupby": groupby, "method": method, "split": split_record(adata).id}
    result |= {"double_dipping": baseline, "params": params}
    with writing(adata) as write:
        write(result_slots(adata, key_added, "agreement", result, [groupby, *batch_key]))


class _Plan(NamedTuple):
    """On this fold, repeat the fit, predict its result for held-out cells, or do one after the other."""

    fold: Counts
    repeats: bool
    predicts: bool
    rng: np.random.Generator


def _of_clusters(
    adata: AnnData, key: str, origin: Entry | None, clusterer: Any, plan: _Plan
) -> tuple[dict[str, Any], Sequence[str]]:
    (codes, names), points = read_labels(adata, key), None
    require_two_groups(key, names)
    clustering = Clustering.recorded(adata, origin, clusterer if plan.repeats else "leiden")
    if plan.repeats:
        again, points, *_ = clustering.repeat(adata, plan.fold)
        other, other_names = again.codes.astype(np.int64), list(again.categories)
    if plan.predicts:
        codes, names = (other, other_names) if plan.repeats else (codes, names)
        points = clustering.embed(adata, plan.fold) if points is None else points
        other, other_names = np.full_like(codes, -1), names
        other[codes >= 0] = predict_held_out(points[codes >= 0], codes[codes >= 0], plan.rng)
    return _compare(codes, names, other, other_names, same_names=plan.predicts), clustering.batch_key


def _of_ordering(
    adata: AnnData, key: str, origin: Entry | None, function: Any, plan: _Plan
) -> tuple[dict[str, Any], Sequence[str]]:
    times, ordering = (
        read_times(adata, key),
        Ordering.recorded(adata, key, origin, function if plan.repeats else "pca"),
    )
    if plan.repeats:
        other = ordering.times(adata, plan.fold)
        other = other if ordering.is_rooted or rank_correlation(times, other) >= 0 else -other
    if plan.predicts:
        times = other if plan.repeats else times
        other = predict_times(ordering.embed(adata, plan.fold), times, plan.rng)
    both = ~np.isnan(times + other)
    bins = [as_bins(values[both], _N_BINS) for values in (times, other)]
    names = np.arange(1, _N_BINS + 1).astype(str).astype(object)
    table = {
        "confusion": confusion_matrix(bins[0], bins[1], (_N_BINS, _N_BINS)),
        "rows": names,
        "columns": names,
    }
    return {"correlation": rank_correlation(times, other), **table}, ordering.batch_key


def _compare(
    codes: np.ndarray, names: list[str], other: np.ndarray, other_names: list[str], *, same_names: bool
) -> dict[str, Any]:
    from sklearn.metrics import adjusted_rand_score

    confusion, columns = (
        confusion_matrix(codes, other, (len(names), len(other_names))),
        np.array(other_names, object),
    )
    rows = match = np.arange(len(names))
    if not same_names:
        order = matched_order(confusion)
        confusion, columns = confusion[:, order], columns[order]
        match = jaccard_matrix(confusion).argmax(axis=1)
    clusters = cluster_table(codes, names, match=columns[match])
    clusters["recall"] = confusion[rows, match] / clusters["n_cells"]
    clusters["precision"] = confusion[rows, match] / np.maximum(confusion.sum(axis=0)[match], 1)
    clusters["jaccard"] = jaccard_matrix(confusion)[rows, match]
    return {
        "ari": float(adjusted_rand_score(codes[codes >= 0], other[codes >= 0])),
        "confusion": confusion,
        "rows": np.array(names, object),
        "columns": columns,
        "clusters": clusters,
    }
