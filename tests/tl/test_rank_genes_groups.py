import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData
from scenarios import noise
from scipy import stats
from statsmodels.stats.multitest import multipletests

import countsplit as cs


def table_of(adata, groupby="train_cluster", **options):
    cs.tl.rank_genes_groups(adata, groupby, **options)
    return cs.get.results(adata).astype({"group": str}).set_index(["group", "names"]).sort_index()


@pytest.mark.parametrize("model", ["nb", "poisson"])
@pytest.mark.parametrize("reference", ["rest", "type_2"])
@pytest.mark.parametrize("covariates", [(), ("batch",), ("batch", "true_time")])
@pytest.mark.parametrize("sizes", ["true_size_factor", False])
def test_fold_changes_agree_with_statsmodels(unsplit, model, reference, covariates, sizes):
    cs.pp.split(unsplit, epsilon=0.3, model=model, theta="true_theta" if model == "nb" else None)
    options = {"reference": reference, "covariates": covariates, "size_factors": sizes}
    table = table_of(unsplit, "cell_type", groups="type_0", assume_independent=True, **options).loc["type_0"]

    part = unsplit[unsplit.obs["cell_type"] != "type_1"] if reference != "rest" else unsplit
    obs = part.obs.assign(batch=part.obs["batch"].cat.codes, one=1, member=part.obs["cell_type"] == "type_0")
    design = obs[["one", *covariates, "member"]].to_numpy(float)
    for gene in part.var["true_mean"].sort_values().index[[50, 90, 130, 170, 199]]:
        alpha = 1 / (0.7 * part.var.loc[gene, "true_theta"])
        family = sm.families.NegativeBinomial(alpha=alpha) if model == "nb" else sm.families.Poisson()
        y = part[:, gene].layers["test"].toarray().ravel()
        fit = sm.GLM(y, design, family, exposure=obs[sizes].to_numpy() if sizes else None).fit(tol=1e-10)
        row = table.loc[gene]
        assert row["logfoldchanges"] * np.log(2) == pytest.approx(fit.params[-1], abs=1e-3)
        # Intervals are the model's, or wider where the residuals ask for it.
        assert (row["ci_high"] - row["ci_low"]) * np.log(2) > 0.97 * np.ptp(fit.conf_int()[-1])


def test_finds_the_true_markers_with_their_fold_changes(split):
    table = table_of(split, "cell_type", reference="type_1", assume_independent=True).loc["type_0"]
    truth = split.varm["true_logfoldchanges"].eval("type_0 - type_1")
    table = table.assign(truth=truth)[split.var["true_mean"][table.index] > 1]
    markers, others = table.query("truth != 0"), table.query("truth == 0")
    assert (markers["pvals_adj"] < 1e-3).all()
    assert (np.sign(markers["scores"]) == np.sign(markers["truth"])).all()
    assert abs(others["logfoldchanges"].median()) < 0.08
    assert table["truth"].between(table["ci_low"], table["ci_high"]).mean() > 0.88


def test_adjustment_agrees_with_statsmodels(clustered):
    within, jointly = table_of(clustered, adjust="group"), table_of(clustered, adjust="all")
    np.testing.assert_allclose(jointly["pvals_adj"], multipletests(jointly["pvals"], method="fdr_bh")[1])
    for _, part in within.groupby("group"):
        np.testing.assert_allclose(part["pvals_adj"], multipletests(part["pvals"], method="fdr_bh")[1])
    np.testing.assert_allclose(2 * stats.norm.sf(within["scores"].abs()), within["pvals"], rtol=1e-6)


def test_reads_the_folds_and_nothing_else(clustered):
    expected = table_of(clustered)
    clustered.X = clustered.X[::-1] * 0.1
    clustered.raw = clustered.copy()
    clustered.obs["total_counts"] = np.arange(300)
    pd.testing.assert_frame_equal(table_of(clustered), expected)


def test_same_for_every_container(container, dense, clustered):
    expected = table_of(clustered)
    for name in ("train", "test"):
        clustered.layers[name] = container(dense(clustered.layers[name]))
    pd.testing.assert_frame_equal(table_of(clustered), expected)


def test_choosing_groups_changes_only_the_adjustment(clustered):
    some, every = (table_of(clustered, groups=g).drop(columns="pvals_adj") for g in ([2, "0"], "all"))
    pd.testing.assert_frame_equal(some, every.loc[["0", "2"]])


def test_swapping_the_reference_flips_the_sign(clustered):
    one, other = (table_of(clustered, groups=[a], reference=b).loc[str(a)] for a, b in [(0, 1), (1, 0)])
    np.testing.assert_allclose(one["logfoldchanges"], -other["logfoldchanges"], atol=1e-3)
    np.testing.assert_allclose(one["scores"], -other["scores"], atol=1e-2)


def test_given_size_factors_have_no_unit(clustered):
    scaled = table_of(clustered, size_factors=clustered.obs["true_size_factor"].to_numpy() * 1e4)
    pd.testing.assert_frame_equal(scaled, table_of(clustered, size_factors="true_size_factor"))


def test_a_covariate_removes_its_confounding():
    adata = cs.datasets.simulate(600, 200, n_types=1, n_batches=2, batch_sd=0.7)
    adata.obs["treated"] = (adata.obs["batch"] == "batch_0") ^ (np.random.default_rng(1).random(600) < 0.2)
    cs.pp.split(adata)
    options = {"groups": "True", "assume_independent": True}
    assert (table_of(adata, "treated", **options)["pvals"] < 0.01).mean() > 0.25
    assert (table_of(adata, "treated", covariates="batch", **options)["pvals"] < 0.01).mean() < 0.04


@pytest.mark.parametrize("reference", ["rest", "False"])
def test_a_gene_absent_from_a_small_group(unsplit, reference):
    unsplit.obs["small"] = np.arange(300) < 10
    gene = (unsplit.var["true_mean"] - 0.5).abs().argmin()
    unsplit.X = unsplit.X.toarray()
    unsplit.X[:10, gene] = 0
    cs.pp.split(unsplit)
    table = table_of(unsplit, "small", reference=reference, assume_independent=True)
    row = table.loc["True", unsplit.var_names[gene]]
    assert row["unbounded"]
    assert -5 < row["logfoldchanges"] <= 0
    assert row["pvals"] > 0.005


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["7"]}, r"no cells in \['7'\]"),
        ({"reference": "7"}, r"no cells in \['7'\]"),
        ({"groups": "0", "reference": "0"}, "nothing but the reference"),
        ({"covariates": "donor"}, "no column 'donor'"),
        ({"covariates": "cell_type"}, r"cell_type\[type_.\].*train_cluster\[0\].*confounded"),
        ({"covariates": ["true_time", "doubled"]}, "'true_time', 'doubled' are confounded"),
        ({"size_factors": np.ones(3)}, "300 finite"),
        ({"size_factors": np.linspace(-1, 1, 300)}, "log scale"),
        ({"adjust": "bonferroni"}, "'group' or 'all'"),
        ({"key_added": "countsplit"}, "cannot be saved"),
    ],
)
def test_bad_options(clustered, unchanged, options, message):
    clustered.obs["doubled"] = 2 * clustered.obs["true_time"]
    with unchanged(clustered), pytest.raises((ValueError, KeyError), match=message):
        cs.tl.rank_genes_groups(clustered, "train_cluster", **options)


def test_the_five_lines_find_the_blood_markers():
    adata = cs.datasets.pbmc68k()
    cs.pp.split(adata)
    cs.tl.cluster(adata)
    cs.tl.rank_genes_groups(adata, "train_cluster")
    cs.tl.agreement(adata, "train_cluster")
    top = cs.get.results(adata).groupby("group", observed=True).head(50).query("pvals_adj < 1e-6")
    best = top.sort_values("scores").groupby("names")["group"].last()
    assert best[["CD79A", "LYZ", "NKG7", "CD3D"]].nunique() == 4
    assert adata.uns["agreement"]["ari"] > 0.5


@pytest.mark.parametrize(("size", "own", "others"), [(100, 1, 1000), (20, 50, 1)])
def test_a_group_of_another_depth_keeps_its_markers(size, own, others):
    first, rising = np.arange(600) < size, np.arange(300) < 30
    depth = np.where(first, own, others)
    adata = noise(np.random.default_rng(0), 600, 300, depth=depth, theta=5, effects=np.outer(first, rising))
    adata.obs["first"] = first
    cs.pp.split(adata)
    table = table_of(adata, "first", groups="True", assume_independent=True).loc["True"].loc[adata.var_names]
    assert (table["pvals_adj"][rising] < 0.05).mean() > 0.85
    assert 0.02 < (table["pvals"][~rising] < 0.05).mean() < 0.09


def test_a_result_that_train_opposes_is_no_evidence_despite_an_outlier(monkeypatch):
    # The leak is planted by hand.
    monkeypatch.setattr("countsplit._store.split.require_own_folds", lambda *_: None)
    rng = np.random.default_rng(0)
    adata = AnnData(rng.poisson(20, (1000, 30)), obs={"chosen": np.arange(1000) < 100})
    cs.pp.split(adata, model="poisson")
    adata.layers["test"][:100, 0] += 2
    adata.layers["train"][:100, 0] = rng.poisson(7, 100)
    adata.layers["train"][500, 0] = 500
    options = {"groups": "True", "assume_independent": True}
    assert table_of(adata, "chosen", leak_guard=False, **options).loc[("True", "0"), "pvals"] < 1e-4
    assert table_of(adata, "chosen", **options).loc[("True", "0"), "pvals"] > 0.05


def test_groups_that_go_with_strong_batches_keep_their_null_genes():
    from scenarios import noise

    rng, pvalues = np.random.default_rng(0), []
    for _ in range(20):
        batch = np.arange(600) % 3
        first = rng.random(600) < np.array([0.85, 0.4, 0.1])[batch]
        effects = (rng.normal(0, 1, (3, 300)) * (np.arange(300) % 2))[batch]
        adata = noise(rng, 600, 300, effects=effects + np.outer(first, np.arange(300) < 60))
        adata.obs = adata.obs.assign(first=first, batch=batch.astype(str))
        cs.tl.rank_genes_groups(adata, "first", covariates="batch", holdout="genes", assume_independent=True)
        pvalues += list(
            cs.get.results(adata, groups="True").set_index("names")["pvals"][adata.var_names[60:]]
        )
    assert 0.03 < np.mean(np.less(pvalues, 0.05)) < 0.06
