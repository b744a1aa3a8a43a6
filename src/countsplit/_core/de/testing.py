"""The two ways in: any design, and groups of cells, for which the plain case is much quicker.

Both estimate size factors from the test fold unless `sizes` are given. With `samples`, which numbers each
cell's sample, the samples are the replicates.
"""

from collections.abc import Sequence

import numpy as np

from countsplit._core.de.adjusted import each_beside_covariates
from countsplit._core.de.anchors import find_anchors
from countsplit._core.de.data import Estimates, HeldOut
from countsplit._core.de.design import Design, GroupComparison
from countsplit._core.de.guards.composition import align_groups
from countsplit._core.de.markers import against_reference, each_against_rest
from countsplit._core.de.pseudobulk import Pseudobulk, across_samples, cell_bins, plan_samples
from countsplit._core.de.regression import fit_and_test
from countsplit._core.split import Split


def test(
    split: Split,
    design: Design,
    hypotheses: Sequence[np.ndarray],
    samples: np.ndarray | None = None,
    *,
    sizes: np.ndarray | None = None,
    leak_guard: bool = True,
) -> tuple[np.ndarray, list[Estimates]]:
    """Fit every gene of the test fold. Return the coefficients, and test each `hypothesis @ them = 0`."""
    (matrix, cells), centre = design, sizes is None
    data = HeldOut.of(split, np.where(cells, 0, -1), sizes, leak_guard=leak_guard)
    coefficients, results = fit_and_test(data, matrix, cells, hypotheses, centre=centre)
    if samples is None:
        return coefficients, results
    bins = np.full(len(cells), -1)
    bins[cells] = cell_bins(matrix[cells], samples[cells])
    bulk = Pseudobulk.of(data, samples, bins)
    return coefficients, [
        across_samples(bulk, plan_samples(matrix, cells, samples, hypothesis), by_cell, centre=centre)
        for hypothesis, by_cell in zip(hypotheses, results, strict=True)
    ]


def compare_groups(
    split: Split,
    groups: GroupComparison,
    samples: np.ndarray | None = None,
    *,
    sizes: np.ndarray | None = None,
    leak_guard: bool = True,
) -> list[Estimates]:
    """Test every gene of the test fold, for each of the tested groups."""
    codes = groups.codes
    groups.require_unconfounded()
    data = HeldOut.of(split, codes, sizes, leak_guard=leak_guard)
    _require_counts(groups, data.norm.group_totals)
    # A covariate that goes with the groups would pass for their shift, so the fit must then find it.
    centre = sizes is None and bool(groups.covariates)
    if sizes is None and not centre:
        data = data.with_norm(align_groups(data.norm, codes))
    if groups.covariates:
        results = _with_covariates(data, groups, centre=centre)
    elif groups.reference is None:
        results = each_against_rest(data, codes, groups.tested)
    else:
        results = [against_reference(data, codes, group, groups.reference) for group in groups.tested]
    if samples is None:
        return results
    bins = cell_bins(np.hstack([np.empty((len(codes), 0)), *groups.nuisance]), samples)
    bulk = Pseudobulk.of(data, samples, bins, codes)
    for place, ((matrix, cells), hypothesis) in enumerate(map(groups.design, groups.tested)):
        sides = bulk.merged(samples, bins, cells, matrix[:, -1])
        design = plan_samples(matrix, cells, samples, hypothesis)
        results[place] = across_samples(sides, design, results[place], centre=centre)
    return results


def _with_covariates(data: HeldOut, groups: GroupComparison, *, centre: bool) -> list[Estimates]:
    """Test all groups at once, if they have the same cells and the covariates are discrete.

    Along a steep covariate, size factors need each group's own fit: shared ones put 6.5% of null p-values
    below 0.05, not 4.3%.
    """
    results: list[Estimates] = []
    for tested in [groups.tested] if groups.reference is None else [[group] for group in groups.tested]:
        matrix, cells = groups.design(tested[0])[0]
        present, codes = np.unique(groups.codes[cells]), np.full(len(cells), -1)
        codes[cells], among = np.searchsorted(present, groups.codes[cells]), data.among(present)
        anchors = find_anchors(matrix[:, :-1], cells & (data.norm.sizes > 0))
        if not anchors.is_discrete:
            for (matrix, cells), hypothesis in map(groups.design, tested):
                results += fit_and_test(among, matrix, cells, [hypothesis], centre=centre)[1]
        else:
            places = np.searchsorted(present, tested).tolist()
            results += each_beside_covariates(among, codes, places, matrix[:, :-1], anchors, centre=centre)
    return results


def _require_counts(groups: GroupComparison, group_totals: np.ndarray) -> None:
    empty, needed = ~group_totals.any(axis=1), {*groups.tested, groups.reference}
    if missing := [
        groups.labels[g] for g in np.flatnonzero(empty).tolist() if g in needed or (~empty).sum() < 2
    ]:
        raise ValueError(f"Groups {missing} of {groups.name!r} have no test counts. Filter out empty cells.")
