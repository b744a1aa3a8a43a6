import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core import de
from countsplit._core.checks import check_count
from countsplit._core.de import branches
from countsplit._core.de.adjustment import Adjustment, check_adjustment
from countsplit._core.de.branches import TREE_TESTS, TreeTest
from countsplit._core.de.gene_holdout import GenePanels
from countsplit._core.latent.clusters import ClusterSettings
from countsplit._core.latent.lineages import Placement
from countsplit._core.seeds import Rng, as_seed
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.comparisons import check_adjusted_for, describe_test, read_samples
from countsplit._store.holdout import HoldOut, HoldOutKind
from countsplit._store.inputs import as_names, read_clusters, read_counts, read_covariates
from countsplit._store.latent import BatchKey, batch_columns, read_batches
from countsplit._store.marker_table import pack_results
from countsplit._store.ordering import Ordering, cell_position
from countsplit._store.provenance import Fit, fit_slots
from countsplit._store.results import require_own_names, result_slots, stored_results, writing
from countsplit._store.slots import Slots, check_key, read_record, record_slots, require_writable
from countsplit._store.split import read_fold

# Simulated trees and blood progenitors have no empty stations, and three clear types a quarter.
_MOST_EMPTY = 0.15


@shared_parameters
def lineages(
    adata: AnnData,
    *,
    root: str | int | None = None,
    ends: Sequence[str | int] = (),
    groupby: str | None = None,
    n_lineages: int | None = None,
    tests: TreeTest | Sequence[TreeTest] = TREE_TESTS,
    df: int = 5,
    batch_key: BatchKey = None,
    covariates: str | Sequence[str] = (),
    sample_key: str | None = None,
    holdout: HoldOutKind = "counts",
    layer: str | None = None,
    adjust: Adjustment = "two_stage",
    n_pcs: int = 30,
    n_top_genes: int = 2000,
    key_added: str = "lineages",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Fit a branching trajectory, and test every gene along it on counts that did not shape it.

    A lineage runs from the root to a tip. Genes get the model and test of :func:`~countsplit.tl.glm`, with
    one curve that forks where the lineages do. See :doc:`/trajectories`.

    Parameters
    ----------
    adata
        A split object, or with ``holdout="genes"`` any raw counts.
    root
        Where time starts: a cell's name or position, or a label of `groupby`. By default, the middle of the
        tree, so that every tip is an end.
    ends
        Where lineages 0, 1, ... end, given like `root`. By default, the tips that stand out clearly.
    groupby
        A column of ``obs``, of any origin, whose labels may name the root and the ends.
    n_lineages
        Without `ends`, take this many tips, the most prominent first.
    tests
        For each lineage, ``"association"`` is any change with time, and ``"end vs start"`` the change from
        root to tip. For each pair, ``"pattern"`` is any difference after their fork, and ``"ends"`` that of
        their tips. With ``tests=()``, only the tree is fitted.
    df
        Degrees of freedom of a gene's curve along the longest lineage.
    batch_key
        Columns of ``obs`` whose shifts are removed from the components, and adjusted for in the tests.
    covariates, sample_key, adjust
        As in :func:`~countsplit.tl.rank_genes_groups`.
    holdout, layer
        ``"counts"`` fits the tree on train and tests on the test layer. ``"genes"`` fits it on all counts of
        `layer`, and tests each gene with the cells placed on it by other genes (:doc:`/audit`).
    n_pcs, n_top_genes
        Numbers of components and variable genes.
    key_added
        Name of the result, and the start of the new columns' names.
    $rng
    $n_jobs

    Returns
    -------
    Sets these slots. If the columns come from train, :func:`~countsplit.tl.glm` accepts them.

    ``obs[f"{key_added}_time"]``, ``obs[f"{key_added}_branch"]``
        Time from 0 to 1, and the lineages that share the cell's branch, such as ``"0+1"`` or ``"1"``.
    ``obs[f"{key_added}_weight_0"]``, ...
        The cell's weight for each lineage. They add up to 1, and are equal before a fork.
    ``obsm[f"X_{key_added}"]``
        The cells in the plane in which the tree spreads most.
    ``uns[key_added]``, ``varm[f"{key_added}_coefficients"]``
        The tests, as groups such as ``"ends: 0 vs 1"`` for :func:`countsplit.get.results`, and the lineages
        and curves for :func:`countsplit.get.lineages`. For ``"association"`` and ``"pattern"``,
        ``logfoldchanges`` is the range of the tested effect, and there is no interval.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate_lineages(600, 500)
    >>> cs.pp.split(adata)
    >>> cs.tl.lineages(adata, groupby="stage", root="stem", tests="ends")
    >>> list(cs.get.results(adata, key="lineages")["group"].unique())
    ['ends: 0 vs 1']
    """
    require_writable(adata)
    check_key(key_added)
    check_adjustment(adjust)
    check_count("df", df)
    if not (root is None or np.isscalar(root)):
        raise ValueError(f"root must be one cell or one label, not {root!r}. Merge labels first.")
    names = {
        "obs": [f"{key_added}_{end}" for end in ("time", "branch", "weight_0")],
        "obsm": [f"X_{key_added}"],
    }
    require_own_names(adata, key_added, "lineages", names)
    kinds, ends = list(dict.fromkeys(as_names(tests))), np.atleast_1d(np.array(ends, object)).tolist()
    if not set(kinds) <= set(TREE_TESTS):
        raise ValueError(f"tests must be among {list(TREE_TESTS)}, not {tests!r}.")
    if n_lineages is not None:
        check_count("n_lineages", n_lineages)
        if ends:
            raise ValueError("ends already says how many lineages there are. Leave out n_lineages.")
    held_out, seed, batch_keys = HoldOut(holdout, layer), as_seed(rng), batch_columns(batch_key)
    adjusted_for = list(dict.fromkeys([*batch_keys, *as_names(covariates)]))
    check_adjusted_for(adata, held_out, [*adjusted_for, sample_key, groupby])
    read_batches(adata, batch_key)
    read_samples(adata, sample_key, (), "")
    nuisance = [
        column.astype("category") if column.name in batch_keys else column
        for column in read_covariates(adata, adjusted_for)
    ]
    settings = ClusterSettings(n_pcs=n_pcs, n_top_genes=n_top_genes, seed=seed)
    ordering = Ordering("tree", settings, batch_keys, _anchors(adata, groupby, root, ends), n_lineages)
    with threads(n_jobs):
        counts = read_counts(adata, layer) if held_out.predicts else read_fold(adata, "train")
        points = ordering.embed(adata, counts)
        placement = ordering.tree(points)
        tree, stations = placement.tree, placement.stations
        basis = branches.supported_splines(tree, stations, df)
        design = branches.tree_design(basis, stations, nuisance)
        hypotheses = branches.tree_hypotheses(tree, basis, stations, kinds, design.matrix.shape[1])
        named, tested = ((name, design, rows) for name, rows in hypotheses.items()), list(hypotheses.values())
        samples = read_samples(adata, sample_key, named, "tests=")
        params = describe_test(adata, held_out, True) | {
            "groupby": f"{key_added}_branch",
            "time": f"{key_added}_time",
            "reference": "no effect",
            "covariates": adjusted_for,
            "sample_key": sample_key,
            "df": df,
        }
        result, coefficients = {"params": params}, None
        if tested and held_out.predicts:
            panels = GenePanels.deal(counts, seed)
            designs = branches.held_out_designs(panels, design, basis, stations, nuisance)
            coefficients, estimates = panels.test(designs, tested, samples)
        elif tested:
            coefficients, estimates = de.test(held_out.read(adata), design, tested, samples)
        if coefficients is not None:
            coefficients = coefficients[:, : basis.shape[1]]
            estimates = [branches.within_counts(one, basis @ coefficients.T, stations) for one in estimates]
            result = pack_results(adata, list(hypotheses), estimates, adjust, params)
    if kinds and not tested:
        warnings.warn("There is one lineage, so none were compared. Pass ends= or n_lineages=.", stacklevel=2)
    if branches.empty_share(tree, stations) > _MOST_EMPTY:
        warnings.warn(
            "A lineage crosses a stretch without cells, so these may be separate types and no trajectory. "
            "Keep the cells of one process, or compare clusters with cs.tl.rank_genes_groups.",
            stacklevel=2,
        )
    fits = _fits(ordering, placement, points, key_added)
    with writing(adata) as write:
        write(_plain_slots(fits) if held_out.predicts else fit_slots(adata, fits))
        ours = set(map(str, read_record(adata).get("embeddings", ()))) - {f"X_{key_added}"}
        ours |= set() if held_out.predicts else {f"X_{key_added}"}
        write(record_slots(adata, embeddings=sorted(ours) or None))
        write(_left_over(adata, key_added, len(tree.lineages)))
        result |= _describe_tree(adata, placement, basis, groupby)
        inputs = [params["time"], params["groupby"], *adjusted_for, sample_key, groupby]
        write(result_slots(adata, key_added, "lineages", result, inputs))
        write({"varm": {f"{key_added}_coefficients": coefficients}})


def _anchors(adata: AnnData, groupby: str | None, root: Any, ends: Sequence[Any]) -> np.ndarray | None:
    """Return 0 for the cells at the root, and 1, 2, ... for those at the ends."""
    codes, labels = (None, []) if groupby is None else read_clusters(adata, groupby)
    anchors = np.full(adata.n_obs, -1)
    for place, name in enumerate([root, *ends]):
        if name is None:
            continue
        option = "ends" if place else "root"
        if str(name) in labels:
            cells = codes == labels.index(str(name))
        elif isinstance(name, str) and name not in adata.obs_names:
            remedy = f"The labels of {groupby!r} are {labels}" if labels else "For a label, pass groupby="
            raise ValueError(f"{option}={name!r} is no cell or label. {remedy}.")
        else:
            cells = np.arange(adata.n_obs) == cell_position(adata, name, option)
        if (anchors[cells] >= 0).any():
            raise ValueError(f"{name!r} shares cells with the root or another end. Name each place once.")
        anchors[cells] = place
    return anchors if anchors.max() >= 0 else None


def _fits(ordering: Ordering, placement: Placement, points: np.ndarray, key: str) -> list[Fit]:
    tree, recipe = placement.tree, {"method": "custom"}
    return [
        *ordering.fits(f"{key}_time", placement.times),
        Fit(
            f"{key}_branch",
            pd.Categorical(tree.branch_of(placement.stations)),
            "labels",
            {"method": "tree", "time": f"{key}_time"},
        ),
        *(Fit(f"{key}_weight_{n}", own, "ordering", recipe) for n, own in enumerate(placement.weights.T)),
        Fit(f"X_{key}", (points @ tree.plane()).astype(np.float32), "matrix", {"embedding": key}),
    ]


def _plain_slots(fits: Sequence[Fit]) -> Slots:
    """Return the slots of a fit to all counts, which must not pass for one from train."""
    return {
        "obs": {fit.key: fit.values for fit in fits if fit.kind in ("labels", "ordering")},
        "obsm": {fit.key: fit.values for fit in fits if fit.kind == "matrix"},
    }


def _left_over(adata: AnnData, key: str, n_lineages: int) -> Slots:
    """Remove the weights of lineages that only an earlier run had."""
    n_before = len(stored_results(adata, "lineages").get(key, {}).get("lineages", ()))
    return {"obs": {f"{key}_weight_{place}": None for place in range(n_lineages, n_before)}}


def _describe_tree(
    adata: AnnData, placement: Placement, basis: np.ndarray, groupby: str | None
) -> dict[str, Any]:
    """Return a table of the lineages, and one of their stations with the splines there."""
    paths, times = placement.tree.paths, placement.station_times
    table = pd.DataFrame(
        {
            "lineage": list(map(str, range(len(paths)))),
            "n_cells": [np.isin(placement.stations, path).sum() for path in paths],
            "end_time": [times[path[-1]] for path in paths],
        }
    )
    if groupby is not None:
        codes, labels = read_clusters(adata, groupby)
        at_tips = [codes[cells][codes[cells] >= 0] for cells in placement.last_cells()]
        table["end"] = [labels[np.bincount(own).argmax()] if len(own) else "" for own in at_tips]
    stations = np.concatenate(paths)
    course = {
        "lineage": pd.Categorical(np.repeat(table["lineage"], list(map(len, paths))), table["lineage"]),
        "time": times[stations],
    }
    return {"lineages": table, "stations": pd.DataFrame(course), "splines": basis[stations]}
