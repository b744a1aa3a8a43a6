from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._adata.held_out import SizeFactors, describe_test, read_held_out
from countsplit._adata.origin import find_origin, require_train_origin
from countsplit._adata.read import as_names, read_covariates, read_labels, require_two_groups
from countsplit._adata.results import pack_results
from countsplit._adata.samples import read_samples
from countsplit._adata.store import check_key, require_writable, store
from countsplit._core.adjustment import Adjustment, check_adjustment
from countsplit._core.design import require_full_rank
from countsplit._core.glm import against_reference, each_against_rest, fit_and_test
from countsplit._core.glm.composition import align_groups
from countsplit._core.replicates import Pseudobulk, across_samples, cell_bins, plan_comparison
from countsplit._parallel import threads


def rank_genes_groups(
    adata: AnnData,
    groupby: str,
    *,
    groups: Literal["all"] | str | Sequence[str] = "all",
    reference: str = "rest",
    covariates: str | Sequence[str] = (),
    sample_key: str | None = None,
    assume_independent: bool = False,
    size_factors: SizeFactors = True,
    adjust: Adjustment = "two_stage",
    leak_guard: bool = True,
    key_added: str = "rank_genes_groups",
    n_jobs: int | None = None,
) -> None:
    """Test every gene between groups of cells, on the test layer.

    Fold changes are those of a GLM with a log link: negative binomial with the test share of
    ``var["theta"]``, or Poisson after a Poisson split. P-values come from a score test that takes its
    variance and tail from each gene's own residuals.

    Parameters
    ----------
    adata
        A split object.
    groupby
        A column of ``obs`` from :func:`~countsplit.tl.cluster`, or any renaming or merging of one. Cells
        without a label are left out.
    groups
        The groups to test.
    reference
        The group to compare them with, or all other cells.
    covariates
        Columns of ``obs`` to adjust for, such as a batch. Numeric columns enter linearly.
    sample_key
        A column of ``obs`` with each cell's donor or sample. Samples are then the replicates, so that a
        result holds for new samples too. Groups may share samples, as cell types do, or each have their own,
        as conditions do. It needs 3 samples, and 2 on each side of a comparison.
    assume_independent
        Accept labels that were known in advance, or fitted on ``cs.get.fold(adata, "train")``.
    size_factors
        ``True`` estimates them from the test layer, and ``False`` turns them off. Or give a column of
        ``obs``, or one value per cell.
    adjust
        How to control the false discovery rate. ``"two_stage"`` first selects the groups that have any
        difference, and then genes within them, so it holds for the whole table and for each group.
        Benjamini-Hochberg runs within each ``"group"``, or over ``"all"`` groups together.
    leak_guard
        Discount a difference that a remaining covariance between the folds could carry over from train.
    key_added
        Where to store the result.
    n_jobs
        Number of threads; all cores by default.

    Returns
    -------
    Sets ``uns[key_added]`` in scanpy's layout, for :func:`countsplit.get.results`,
    ``sc.get.rank_genes_groups_df`` and scanpy's plots.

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
    require_train_origin(adata, groupby, assume_independent=assume_independent)
    covariates, reference = as_names(covariates), str(reference)
    for key in covariates:
        find_origin(adata, key)
    codes, names = read_labels(adata, groupby)
    tested = _tested_groups(groupby, names, groups, reference)
    nuisance = read_covariates(adata, covariates)

    def design_of(group: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cells = codes >= 0 if reference == "rest" else np.isin(codes, [group, names.index(reference)])
        design = _design(nuisance, covariates, f"{groupby}[{names[group]}]", codes == group, cells)
        return design, cells, np.eye(design.shape[1])[-1:]

    # Confounding is reported before any fitting.
    for group in tested if covariates else ():
        design_of(group)
    if sample_key is not None:
        samples = read_samples(adata, sample_key, ((names[g], *design_of(g)) for g in tested), "groups=")
    with threads(n_jobs):
        data = read_held_out(adata, codes, size_factors, guard=leak_guard)
        _require_counts(
            groupby, names, data.depth.group_totals, {*tested, *np.flatnonzero(np.isin(names, reference))}
        )
        # A covariate that goes with the groups would pass for their shift, so the fit must then find it.
        centre = size_factors is True and bool(covariates)
        if size_factors is True and not centre:
            data = data.with_depth(align_groups(data.depth, codes))
        if reference == "rest" and not covariates:
            results = each_against_rest(data, codes, tested)
        elif not covariates:
            results = [against_reference(data, codes, group, names.index(reference)) for group in tested]
        else:
            results = []
            for design, cells, last_column in map(design_of, tested):
                results += fit_and_test(
                    data.among(np.unique(codes[cells])), design, cells, [last_column], centre=centre
                )[1]
        if sample_key is not None:
            bins = cell_bins(nuisance.to_numpy(float), samples)
            bulk = Pseudobulk.of(data, samples, bins, codes)
            for place, (design, cells, last_column) in enumerate(map(design_of, tested)):
                sides = bulk.merged(samples, bins, cells, design[:, -1])
                comparison = plan_comparison(design, cells, samples, last_column)
                results[place] = across_samples(sides, comparison, results[place], centre=centre)
        params = {
            "groupby": groupby,
            "reference": reference,
            "covariates": covariates,
            "sample_key": sample_key,
            "n_cells": np.bincount(codes[codes >= 0]),
        }
        by_name = {names[group]: result for group, result in zip(tested, results, strict=True)}
        packed = pack_results(adata, by_name, adjust, params | describe_test(adata, size_factors))
    store(adata, uns={key_added: packed})


def _tested_groups(groupby: str, names: list[str], groups: str | Sequence[str], reference: str) -> list[int]:
    require_two_groups(groupby, names)
    wanted = names if isinstance(groups, str) and groups == "all" else as_names(groups)
    if unknown := [name for name in wanted + [reference] * (reference != "rest") if name not in names]:
        raise ValueError(f"adata.obs[{groupby!r}] has no cells in {unknown}. Its groups are {names}.")
    tested = [names.index(name) for name in dict.fromkeys(wanted) if name != reference or reference == "rest"]
    if not tested:
        raise ValueError("groups names nothing but the reference. Name another group to compare with it.")
    return tested


def _require_counts(groupby: str, names: list[str], group_totals: np.ndarray, needed: set[int]) -> None:
    empty = ~group_totals.any(axis=1)
    if missing := [names[g] for g in np.flatnonzero(empty) if g in needed or (~empty).sum() < 2]:
        raise ValueError(
            f"Groups {missing} of adata.obs[{groupby!r}] have no test counts. Filter out empty cells."
        )


def _design(
    nuisance: pd.DataFrame, covariates: list[str], name: str, members: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """Return intercept, covariates and group, less baselines and the levels that these cells lack."""
    varying = [column for column in nuisance if np.ptp(nuisance[column].to_numpy(float)[cells]) > 0]
    baselines = {
        next((column for column in varying if column.startswith(f"{key}[")), None) for key in covariates
    }
    kept = [column for column in varying if column not in baselines]
    design = np.column_stack([np.ones(len(cells)), nuisance[kept].to_numpy(float), members])
    require_full_rank(design[cells], ["Intercept", *kept, name])
    return design
