import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.de.adjustment import Adjustment, check_adjustment
from countsplit._core.de.gene_holdout import GenePanels
from countsplit._core.de.plan import Plan, Row
from countsplit._core.seeds import Rng, as_seed
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.comparisons import (
    SizeFactors,
    check_adjusted_for,
    describe_test,
    read_plan,
    read_samples,
    read_sizes,
    refuse_obstacles,
)
from countsplit._store.holdout import HoldOut, HoldOutKind
from countsplit._store.inputs import as_names, read_clusters, read_counts
from countsplit._store.marker_table import pack_plan
from countsplit._store.predicted import batches_among
from countsplit._store.results import cluster_table, result_slots, writing
from countsplit._store.slots import check_key, require_writable


@shared_parameters
def rank_genes_groups(
    adata: AnnData,
    groupby: str,
    *,
    groups: Literal["all"] | str | Sequence[str] = "all",
    reference: Literal["rest", "each"] | str | Sequence[str] = "rest",
    within: str | None = None,
    conserved: str | None = None,
    min_logfoldchange: float = 0.0,
    covariates: str | Sequence[str] = (),
    sample_key: str | None = None,
    holdout: HoldOutKind | None = None,
    layer: str | None = None,
    assume_independent: bool = False,
    size_factors: SizeFactors = True,
    adjust: Adjustment = "two_stage",
    leak_guard: bool = True,
    key_added: str = "rank_genes_groups",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Test every gene between groups of cells, on counts that did not shape them.

    Fold changes are those of a GLM with a log link: negative binomial with the test share of
    ``var["theta"]``, or Poisson after a Poisson split. P-values come from a score test that takes its
    variance and tail from each gene's own residuals.

    Parameters
    ----------
    adata
        A split object, or with ``holdout="genes"`` any raw counts.
    groupby
        A column of ``obs`` from :func:`~countsplit.tl.cluster` or :func:`~countsplit.tl.derive`, or any
        renaming or merging of one; with ``holdout="genes"``, any labels. Cells without one are left out.
    groups
        The groups to test.
    reference
        What to compare them with: all other cells, one group, or several groups together. ``"each"`` asks for
        genes that are higher, or lower, than in every other group, and reports the closest call. A group of
        under 50 cells and a tenth of the largest need only be seen to differ in the same direction.
    within
        A column of ``obs``, such as the clusters. Groups, such as conditions, are compared in each level.
    conserved
        A column of ``obs``, such as a condition. A difference must hold, in one direction, in every level.
    min_logfoldchange
        Test that the log2 fold change is beyond this, in either direction, and not only that it is not 0.
    covariates
        Columns of ``obs`` to adjust for, such as a batch. Numeric columns enter linearly.
    sample_key
        A column of ``obs`` with each cell's donor or sample. Samples are then the replicates, so that a
        result holds for new samples too. Groups may share samples, as cell types do, or each have their own,
        as conditions do. A comparison needs 2 samples on each side, which may be the same 2.
    $holdout
        The default is ``"counts"``, except that `within` with `assume_independent` tests all counts
        (:doc:`/conditions`).
    layer
        For a test on all counts, where they are. By default ``X``; or the sum of the folds, if the object is
        split and `holdout` is left out.
    $assume_independent
    size_factors
        ``True`` estimates them from the tested counts, and ``False`` turns them off. Or give a column of
        ``obs``, or one value per cell.
    adjust
        How to control the false discovery rate. ``"two_stage"`` first selects the groups that have any
        difference, and then genes within them, so it holds for the whole table and for each group.
        Benjamini-Hochberg runs within each ``"group"``, or over ``"all"`` groups together.
    leak_guard
        Discount a difference that a remaining covariance between the folds could carry over from train.
    $key_added
    rng
        Seed or generator, for ``holdout="genes"``.
    $n_jobs

    Returns
    -------
    Sets ``uns[key_added]`` in scanpy's layout, for :func:`countsplit.get.results`,
    ``sc.get.rank_genes_groups_df`` and scanpy's plots. With `within`, or more groups than the about 800 that
    an h5ad can hold in that layout, it has one ``table`` for :func:`countsplit.get.results` instead. Also:

    ``clusters``
        A table by group. If groups were predicted, it has the share of their cells that were ``recovered``.
    ``skipped``
        With `within` or `conserved`, the comparisons that could not be made, if any, and the ``reason``.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 500, n_types=1)
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata, method="kmeans", n_clusters=2)
    >>> cs.tl.rank_genes_groups(adata, "train_cluster")
    >>> int((cs.get.results(adata)["pvals_adj"] < 0.05).sum())  # noise has no markers
    0
    """
    require_writable(adata)
    check_key(key_added)
    check_adjustment(adjust)
    if holdout is None and within is not None and assume_independent:
        held_out = HoldOut.for_condition(adata, groupby, layer)
    else:
        held_out = HoldOut("counts" if holdout is None else holdout, layer, assume_independent)
    seed = as_seed(rng)
    covariates, level_key = as_names(covariates), conserved if within is None else within
    if within is not None and conserved is not None:
        raise ValueError("within reports each level, and conserved joins them. Pass only one of the two.")
    if level_key == groupby:
        raise ValueError(f"Groups cannot be compared inside {groupby!r} itself. Name another column.")
    if not 0 <= min_logfoldchange < np.inf:
        raise ValueError(f"min_logfoldchange must be 0 or more, not {min_logfoldchange}. It holds both ways.")
    held_out.check_tested(adata, groupby)
    inputs = [groupby, *covariates, level_key, sample_key, size_factors]
    check_adjusted_for(adata, held_out, inputs[1:])
    plan = read_plan(adata, groupby, groups, reference, covariates)
    plan, extras = replace(plan, min_change=min_logfoldchange * np.log(2)), {}
    samples, levels = read_samples(adata, sample_key, (), ""), list[str]()
    if level_key is None:
        if blocked := plan.obstacles(samples):
            refuse_obstacles(adata, plan, sample_key)
    else:
        codes, levels = read_clusters(adata, level_key)
        plan = replace(plan, levels=codes, conserved=conserved is not None)
        blocked, levels = plan.obstacles(samples), [] if plan.conserved else levels
        extras = _skipped(plan, blocked, levels, level_key)
    if minor := sorted({plan.groups.labels[rival or 0] for _, rival in plan.minor_rivals()}):
        warnings.warn(
            f"The groups {minor} are too small to show that they lack a gene. Markers of the others "
            "differ from them in the same direction, but not always significantly.",
            stacklevel=2,
        )
    sizes = read_sizes(adata, size_factors)
    params = describe_test(adata, held_out, size_factors) | {
        "groupby": groupby,
        "reference": ", ".join(as_names(reference)),
        "references": None if np.isscalar(reference) else as_names(reference),
        "by_direction_only": minor or None,
        "within": within,
        "conserved": conserved,
        "min_logfoldchange": min_logfoldchange or None,
        "covariates": covariates,
        "sample_key": sample_key,
    }
    clusters = cluster_table(plan.groups.codes, plan.groups.labels)
    with threads(n_jobs):
        if held_out.predicts:
            counts = read_counts(adata, layer)
            batches = batches_among(adata, [*covariates, *filter(None, [level_key])])
            results, recovered = GenePanels.deal(counts, seed).run(plan, batches, samples, sizes)
            clusters["recovered"] = recovered.by_label
        else:
            split = held_out.read(adata)
            counts, guarded = split.test, leak_guard and held_out.kind == "counts"
            results = plan.run(split, samples, sizes, leak_guard=guarded, blocked=blocked)
        packed = pack_plan(adata, counts, plan, results, adjust, params, levels)
    with writing(adata) as write:
        result = packed | extras | {"clusters": clusters}
        write(result_slots(adata, key_added, "rank_genes_groups", result, inputs))


def _skipped(plan: Plan, reasons: Mapping[Row, str], levels: list[str], key: str) -> dict[str, pd.DataFrame]:
    """Tell the user which comparisons cannot be made, and return their table if there are any."""
    rows = [row for row in plan.rows if row in reasons]
    if not rows:
        return {}
    table = pd.DataFrame(
        ({"within": [levels[row.level] for row in rows]} if levels else {})
        | {"group": [plan.groups.labels[row.group] for row in rows], "reason": [reasons[row] for row in rows]}
    ).astype("category")
    subjects = table.groupby("reason", observed=True)[table.columns[0]].unique()
    listed = "; ".join(f"{', '.join(map(repr, names))}: {reason}" for reason, names in subjects.items())
    if len(rows) == len(plan.rows):
        raise ValueError(
            f"No comparison can be made inside the levels of {key!r} ({listed}). Merge levels, or leave out "
            "the covariates or sample_key that they cannot support."
        )
    warnings.warn(f"Skipped comparisons inside the levels of {key!r}. {listed}.", stacklevel=3)
    return {"skipped": table}
