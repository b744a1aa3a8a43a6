"""The analysis behind `countsplit run`."""

import click
from anndata import AnnData

from countsplit import pp, tl
from countsplit._logging import logger
from countsplit._report.findings import Findings, gather
from countsplit._store.clearing import drop_outdated, keeping_users_slots
from countsplit.cli._options import RunOptions
from countsplit.cli._prepare import prepare, symbol_column
from countsplit.cli._study import Study

# Other results that came with the input are not about this run.
_TOOLS = ("audit", "rank_genes_groups", "agreement", "diagnose", "refine", "select")


def analyse(adata: AnnData, options: RunOptions) -> Findings:
    """Split, cluster and test, and return the findings on the final clusters."""
    symbols, layer = symbol_column(adata, options), prepare(adata, options)
    study = Study.of(adata, options)
    drop_outdated(adata, before_split=True, keep=study.known)
    with keeping_users_slots(adata):
        groupby = _cluster(adata, layer, study, options)
        # What the input had under these names would pass for the result of this run.
        for key in ("rank_genes_groups", "agreement"):
            adata.uns.pop(key, None)
        if adata.obs[groupby].nunique() > 1:
            _test_genes(adata, groupby, layer, study, options)
            tl.agreement(adata, groupby, rng=options.seed)
        study.compare_conditions(adata, groupby)
    return gather(adata, groupby, _TOOLS, symbols)


def _cluster(adata: AnnData, layer: str | None, study: Study, options: RunOptions) -> str:
    """Return the column of the final clusters, which have been checked."""
    seed, batch, groupby = options.seed, list(study.aligned) or None, "train_cluster"
    click.echo("Splitting the counts ...")
    if options.model == "nb" and options.theta is None:
        pp.overdispersion(adata, layer=layer, covariates=study.known)

    pp.split(
        adata,
        layer=layer,
        model=options.model,
        theta=options.theta,
        epsilon=options.epsilon,
        prefix=options.prefix,
        rng=seed,
    )

    click.echo("Clustering the train counts ...")
    resolution = options.resolution
    if resolution == "auto":
        tl.select(adata, over="resolution", batch_key=batch, rng=seed)
        resolution = adata.uns["select"]["best"]
    tl.cluster(adata, resolution=float(resolution), batch_key=batch, umap=options.umap, rng=seed)

    click.echo("Checking the clusters in the test counts ...")
    if options.refine is not None:
        tl.refine(adata, groupby, require=options.refine, rng=seed)
        groupby = f"{groupby}_refined"
    tl.diagnose(adata, groupby)
    tl.audit(adata, groupby, sample_key=options.sample, markers=False, rng=seed)
    return groupby


def _test_genes(adata: AnnData, groupby: str, layer: str | None, study: Study, options: RunOptions) -> None:
    """Test every cluster, or with samples those that are replicated; one donor's own cluster is common."""
    groups = list(adata.obs[groupby].cat.categories)
    if options.sample is not None:
        n_samples = adata.obs.groupby(groupby, observed=True)[options.sample].nunique()
        groups = list(n_samples.index[n_samples > 1])
        if alone := list(n_samples.index[n_samples == 1]):
            logger.warning(f"Tested no genes for the clusters that come from one sample: {', '.join(alone)}.")
    if groups:
        covariates = [key for key in study.aligned if key != options.sample]
        tl.rank_genes_groups(
            adata,
            groupby,
            groups=groups,
            covariates=covariates,
            sample_key=options.sample,
            holdout=options.holdout,
            layer=layer if options.holdout == "genes" else None,
            rng=options.seed,
        )
