import re

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scenarios import noise

import countsplit as cs
from countsplit._core.de import branches
from countsplit._core.latent.lineages import Tree, fit_tree

FROM_STEM = {"groupby": "stage", "root": "stem"}
TO_ENDS = FROM_STEM | {"ends": ["mature A", "mature B"]}


@pytest.fixture(scope="module")
def _fork():
    adata = cs.datasets.simulate_lineages(900, 400, gene_share=0.1, logfoldchange=3, n_batches=4)
    cs.pp.split(adata)
    cs.tl.lineages(adata, batch_key="batch", **TO_ENDS)
    return adata


@pytest.fixture
def fork(_fork):
    return _fork.copy()


def wide(adata, column):
    return (
        cs.get.results(adata, key="lineages")
        .pivot(index="names", columns="group", values=column)
        .loc[adata.var_names]
    )


def cloud(*arms, blur=0.08, n_cells=400, seed=0):
    """Return points along arms, each a function of time, and a mask of the first few."""
    rng = np.random.default_rng(seed)
    times = rng.random(n_cells * len(arms))
    points = np.vstack(
        [np.column_stack(arm(own)) for arm, own in zip(arms, np.split(times, len(arms)), strict=True)]
    )
    points += rng.normal(0, blur, points.shape)
    return points.astype(np.float32), times, (times < 0.04) & (np.arange(len(times)) < n_cells)


def test_cells_get_their_time_and_branch(fork):
    obs = fork.obs
    assert obs["lineages_time"].corr(obs["true_time"], "spearman") > 0.9
    found = obs["lineages_branch"].map({"0": "A", "1": "B", "0+1": "A+B"}).astype(str)
    assert (found == obs["true_branch"].astype(str)).mean() > 0.8
    weights = obs[["lineages_weight_0", "lineages_weight_1"]]
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(weights[obs["stage"] == "stem"], 0.5, atol=0.01)
    assert weights.loc[obs["stage"] == "mature B", "lineages_weight_1"].min() > 0.9
    assert list(cs.get.lineages(fork)["end"]) == ["mature A", "mature B"]


@pytest.mark.parametrize("options", [{}, {"holdout": "genes"}, {"sample_key": "batch"}], ids=str)
def test_each_test_finds_its_own_genes(fork, options):
    if options:
        cs.tl.lineages(fork, batch_key="batch", **TO_ENDS, **options)
    truth = fork.varm["true_logfoldchanges"]
    found, changes, pvalues = (
        wide(fork, "pvals_adj") < 0.05,
        wide(fork, "logfoldchanges"),
        wide(fork, "pvals"),
    )
    measured = fork.var["true_mean"] > 1
    of_a, of_trunk = (measured & (truth[name] != 0) for name in ("A", "A+B"))
    for name in ("association: 0", "end vs start: 0", "pattern: 0 vs 1", "ends: 0 vs 1"):
        assert found.loc[of_a, name].mean() > 0.85
    assert (np.sign(changes["ends: 0 vs 1"]) == np.sign(truth["A"]))[of_a].all()
    assert found.loc[of_trunk, "association: 1"].mean() > 0.85
    assert found.loc[of_trunk, "ends: 0 vs 1"].mean() < 0.2
    assert found.loc[of_a, "end vs start: 1"].mean() < 0.2
    assert 0.02 < (pvalues[~truth.any(axis=1)] < 0.05).to_numpy().mean() < 0.075


@pytest.mark.parametrize("holdout", ["counts", "genes"])
def test_noise_has_no_genes(holdout):
    adata = noise(np.random.default_rng(0), 600, 100)
    cs.pp.split(adata)
    cs.tl.lineages(adata, holdout=holdout, n_lineages=2)
    assert (wide(adata, "pvals") < 0.05).to_numpy().mean() < 0.085
    assert cs.get.results(adata, pval_cutoff=0.05).empty


def test_curves_follow_the_counts_as_a_poisson_spline_does(fork):
    gene = (fork.var["true_mean"] * (fork.varm["true_logfoldchanges"]["B"] > 0)).idxmax()
    curve = cs.get.lineages(fork, genes=gene).query("lineage == '1'")
    cells = fork[fork.obs["lineages_branch"] != "0"]
    counts, obs = cells[:, gene].layers["test"].toarray().ravel(), cells.obs
    fit = sm.GLM(
        counts, np.vander(obs["lineages_time"], 5), sm.families.Poisson(), exposure=obs["true_size_factor"]
    ).fit()
    ratios = np.log(curve["mean"] / fit.predict(np.vander(curve["time"], 5)))
    assert np.ptp(np.log(curve["mean"])) > 1.5
    assert (ratios - ratios.median()).abs().quantile(0.9) < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_has_the_shape_of_the_cells(seed):
    def fit(*arms, **options):
        points, times, root = cloud(*arms, seed=seed, **options)
        return fit_tree(points, root, [], None, np.random.default_rng(seed)), times

    horseshoe, times = fit(lambda t: (np.cos(5 * t), np.sin(5 * t)), n_cells=1000)
    assert np.corrcoef(horseshoe.times, times)[0, 1] > 0.98
    star, _ = fit(lambda t: (t - 1, 0 * t), lambda t: (t, 0 * t), lambda t: (0 * t, t), blur=0.05)
    assert len(star.tree.lineages) == 2
    # Without tension, the curve winds through a thick cloud.
    thick, _ = fit(lambda t: (t, 0 * t, 0 * t), blur=0.15, n_cells=1000)
    assert len(thick.tree.lineages) == 1
    assert thick.tree.distances.max() < 1.3


def test_splines_add_up_to_one_and_lose_freedom_where_cells_are_lacking():
    ends = np.array([[0, 0], [1, 0], [3, 1], [2, -1]], float)
    tree = Tree.along([ends[[0, 1]], ends[[1, 2]], ends[[1, 3]]], [[0, 1], [0, 2]])
    everywhere = np.arange(len(tree.places)).repeat(5)
    basis = branches.supported_splines(tree, everywhere, 6)
    np.testing.assert_allclose(basis.sum(axis=1), 1)
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, tree.places)[0], tree.places, atol=1e-9)
    clumps = np.repeat([0, *(branch[-1] for branch in tree.branches)], 50)
    assert branches.supported_splines(tree, clumps, 6).shape[1] == 4 < basis.shape[1]
    with pytest.raises(ValueError, match="no trajectory"):
        branches.supported_splines(tree, clumps[:-50], 6)


def test_columns_from_train_are_accepted_and_those_from_all_counts_are_not(fork):
    cs.tl.glm(fork, "~ lineages_time + lineages_weight_0")
    cs.tl.rank_genes_groups(fork, "lineages_branch")
    cs.tl.lineages(fork, holdout="genes", n_lineages=1, tests=(), **FROM_STEM)
    assert "lineages_weight_1" not in fork.obs
    assert "lineages_coefficients" not in fork.varm
    with pytest.raises(ValueError, match="not known to come from"):
        cs.tl.glm(fork, "~ lineages_time")


def test_lazy_and_saved_objects_give_the_same(fork, tmp_path):
    fork.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    pd.testing.assert_frame_equal(wide(saved, "pvals"), wide(fork, "pvals"))
    np.testing.assert_array_equal(*(cs.get.lineages(one, genes="gene_1")["mean"] for one in (saved, fork)))
    lazy = cs.read_lazy(tmp_path / "saved.h5ad")
    cs.tl.lineages(lazy, batch_key="batch", tests="ends", **TO_ENDS)
    np.testing.assert_allclose(*(wide(one, "scores")["ends: 0 vs 1"] for one in (lazy, fork)), atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": "stem"}, "pass groupby="),
        ({"groupby": "stage", "root": "stme"}, "labels of 'stage' are"),
        ({"root": 10**6}, "matches 0 cells"),
        (FROM_STEM | {"ends": "stem"}, "shares cells"),
        (TO_ENDS | {"n_lineages": 2}, "Leave out n_lineages"),
        ({"n_lineages": 200}, "Lower n_lineages"),
        ({"tests": "early"}, "tests must be among"),
        ({"layer": "train"}, "takes no layer"),
        ({"sample_key": "one"}, "Too few of the 1 sample"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(fork, unchanged, options, message):
    fork.obs["one"] = "only"
    with unchanged(fork), pytest.raises(ValueError, match=re.escape(message)):
        cs.tl.lineages(fork, **options)


def test_plots_draw_the_fitted_curves(fork):
    drawn = cs.pl.lineages(fork, genes="gene_3").lines[1].get_ydata()
    np.testing.assert_allclose(drawn, cs.get.lineages(fork, genes="gene_3").query("lineage == '1'")["mean"])
    legend = cs.pl.lineages(fork).get_legend()
    assert [text.get_text() for text in legend.texts] == ["0: mature A", "1: mature B", "root"]
    plt.close("all")


def test_myeloid_and_erythroid_genes_are_on_opposite_branches(real_data):
    adata = ad.read_h5ad(real_data / "paul15.h5ad")
    cs.pp.split(adata)
    cs.tl.lineages(adata, groupby="cell_type", root="CMP", tests="ends")
    ends = list(cs.get.lineages(adata)["end"][:2])
    assert sorted(ends) == ["GMP", "erythroid"]
    scores = wide(adata, "scores")["ends: 0 vs 1"] * (1 if ends[0] == "GMP" else -1)
    assert wide(adata, "logfoldchanges").abs().max().item() < 15
    assert {"Mpo", "Elane"} <= set(scores.nlargest(15).index)
    assert {"Car1", "Klf1"} <= set(scores.nsmallest(15).index)


def test_names_that_are_taken_are_refused(fork, unchanged):
    with unchanged(fork), pytest.raises(ValueError, match="'true_time'] would be replaced"):
        cs.tl.lineages(fork, key_added="true")


def test_renamed_branches_keep_their_colours_and_a_new_split_drops_the_plane(fork):
    before = cs.pl.lineages(fork).collections[0].get_facecolors()
    names = {"0": "z", "1": "y", "0+1": "stem"}
    fork.obs["lineages_branch"] = fork.obs["lineages_branch"].map(names).astype(str)
    np.testing.assert_array_equal(cs.pl.lineages(fork).collections[0].get_facecolors(), before)
    plt.close("all")
    with pytest.raises(ValueError, match="'lineages_time'"):
        cs.tl.stability(fork, "lineages_branch")
    cs.pp.split(fork, rng=1)
    assert "X_lineages" not in fork.obsm
    with pytest.raises(ValueError, match=re.escape("Run cs.tl.lineages(adata) again")):
        cs.get.lineages(fork)


def test_discrete_types_get_a_warning(split):
    with pytest.warns(UserWarning, match="separate types"):
        cs.tl.lineages(split, tests=())


def test_fold_changes_are_those_that_the_counts_can_show(fork):
    totals = np.ravel(fork.layers["test"].sum(axis=0))
    assert (wide(fork, "logfoldchanges").abs().max(axis=1) < np.log2(2 * totals + 1) + 6).all()
