import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.validate.diagnose import Finding, diagnose_split
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.comparisons import (
    SizeFactors,
    read_sizes,
)
from countsplit._store.inputs import read_clusters
from countsplit._store.latent import batch_columns
from countsplit._store.merged import recipe_of
from countsplit._store.predicted import batches_among
from countsplit._store.provenance import require_train_origin
from countsplit._store.record import split_record
from countsplit._store.results import cluster_table, result_slots, writing
from countsplit._store.slots import check_key, read_record, require_writable
from countsplit._store.split import read_split

# Flagged clusters condemn the whole split once they hold this share of the cells.
_FLAGGED_SHARE = 0.4


@shared_parameters
def diagnose(
    adata: AnnData,
    groupby: str,
    *,
    assume_independent: bool = False,
    size_factors: SizeFactors = True,
    key_added: str = "diagnose",
    n_jobs: int | None = None,
) -> None:
    """Check that train and test look independent within clusters.

    A theta that is too large, as in a Poisson split of overdispersed counts, makes the folds covary
    positively, and one that is too small negatively. Either gives false markers. A split is flagged if the
    bulk of the informative genes puts theta off by a factor of more than 1.75, beyond doubt. Batches
    that the clustering or theta allowed for are allowed for here too.

    Parameters
    ----------
    adata
        A split object.
    groupby
        A column of ``obs`` from :func:`~countsplit.tl.cluster`. Cell types that share a cluster add to its
        covariance. Cells without a label are left out.
    $assume_independent
    size_factors
        As in :func:`~countsplit.tl.rank_genes_groups`; each fold gets its own estimate.
    $key_added
    $n_jobs

    Returns
    -------
    Sets these slots, whose tables :func:`countsplit.get.diagnose` returns:

    ``uns[key_added]``
        ``flagged``; a ``verdict`` in words; ``theta_ratio``, the split's theta over the one that the
        covariance implies; the genes' mean ``correlation``; their joint ``z``; ``n_genes``, the number of
        informative genes; and ``conclusive``, whether there were counts enough to tell. The table
        ``clusters`` has the same figures and ``n_cells`` for each cluster.
    ``varm[f"{key_added}_correlations"]``, ``varm[f"{key_added}_scores"]``
        Genes by clusters, in the order of that table: the correlation of the folds' residuals, and its
        z-score. They are NaN where a gene has too few counts.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500)
    >>> cs.pp.split(adata, model="poisson")  # but these counts are overdispersed
    >>> cs.tl.cluster(adata, method="kmeans", n_clusters=3)
    >>> cs.tl.diagnose(adata, "train_cluster")
    >>> adata.uns["diagnose"]["flagged"]
    True
    """
    require_writable(adata)
    check_key(key_added)
    origin = require_train_origin(adata, groupby, assume_independent=assume_independent)
    known = [
        *batch_columns(recipe_of(origin).get("batch_key")),
        *read_record(adata).get("theta", {}).get("covariates", ()),
    ]
    batches = batches_among(adata, [key for key in dict.fromkeys(map(str, known)) if key in adata.obs])
    codes, names = read_clusters(adata, groupby)
    split, sizes = split_record(adata), read_sizes(adata, size_factors)
    with threads(n_jobs):
        covariances, overall, each = diagnose_split(read_split(adata), codes, sizes, batches)

    clusters = cluster_table(codes, names).join(pd.DataFrame(each)).set_axis(pd.Index(names, dtype=object))
    widespread = np.average(clusters["flagged"], weights=clusters["n_cells"]) >= _FLAGGED_SHARE
    result = overall._asdict() | {
        "flagged": bool(overall.flagged or widespread),
        "conclusive": bool(overall.conclusive or widespread),
        "verdict": _verdict(overall, clusters, split.model, widespread=widespread),
        "clusters": clusters,
        "params": {"groupby": groupby, "split": split.id},
    }
    by_gene = {"correlations": covariances.correlations, "scores": covariances.scores}
    with writing(adata) as write:
        write(result_slots(adata, key_added, "diagnose", result, [groupby, size_factors]))
        write({"varm": {f"{key_added}_{name}": values.T.copy() for name, values in by_gene.items()}})


def _verdict(overall: Finding, clusters: pd.DataFrame, model: str, *, widespread: bool) -> str:
    estimate = "split again with cs.pp.split(adata), which estimates theta"
    suspects = ", ".join(clusters.index[clusters["flagged"]])
    if overall.flagged and overall.theta_ratio < 1:
        return (
            "Train and test covary negatively, so theta is too small and markers may be false: "
            f"{estimate}, or pass a larger theta= if it already did."
        )
    if overall.flagged and model == "poisson":
        return (
            "Train and test covary positively, so the counts are too noisy for a Poisson split and markers "
            f"may be false: {estimate}."
        )
    if overall.flagged:
        return (
            f"Train and test covary positively, as if theta were {overall.theta_ratio:.1f} times too large, "
            f"so markers may be false: {estimate}, or cluster more finely if it already did."
        )
    if widespread:
        return (
            f"Train and test covary in clusters {suspects}, so theta does not suit them and markers may be "
            f"false: {estimate} by cell state, or cluster more finely if it already did."
        )
    if not overall.conclusive:
        return "There are too few counts to tell whether the folds are independent: use larger clusters."
    if suspects:
        return (
            f"Train and test look independent, except in cluster(s) {suspects}: they may hide several "
            "states, so cluster more finely, and be wary of weak markers within them."
        )
    return "Train and test look independent within clusters, so the split needs no change."
