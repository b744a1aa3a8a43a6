import anndata as ad
import numpy as np
import pandas as pd
import pytest
from conditions import ours, outcome, study
from donors import donor_data
from scipy import sparse, stats

import countsplit as cs
from countsplit._core.de.pseudobulk import plan_samples, scatter
from countsplit._core.de.pseudobulk.model import Model
from countsplit._core.de.pseudobulk.moderation import log_posterior
from countsplit._core.de.pseudobulk.pooling import Units
from countsplit._core.de.pseudobulk.scatter import TAUS

BY_DONOR = {"sample_key": "batch", "assume_independent": True}


def donors(n_donors, *, n_genes=600, rng=0, **options):
    """Two types in every donor, and a condition that no gene follows."""
    options = {"n_types": 2, "batch_sd": 0.3, "batch_by_type_sd": 0.3, "depth": 3000, "mean_sd": 1} | options
    adata = cs.datasets.simulate(60 * n_donors, n_genes, n_batches=n_donors, rng=rng, **options)
    adata.obs["condition"] = np.where(adata.obs["batch"].cat.codes < n_donors // 2, "treated", "control")
    cs.pp.split(adata, theta="true_theta")
    return adata


def by_gene(adata, group, key=None):
    return cs.get.results(adata, key=key, groups=group).set_index("names").loc[adata.var_names]


def markers(adata, groupby="cell_type", group="type_1", **options):
    cs.tl.rank_genes_groups(adata, groupby, groups=group, **BY_DONOR | options)
    return by_gene(adata, group)


def type_effects(adata):
    return adata.varm["true_logfoldchanges"].eval("type_1 - type_0")


def assert_calibrated(table, truth):
    null = table["pvals"][np.asarray(truth) == 0]
    assert 0.03 < (null < 0.05).mean() < 0.06
    # At most 0.15%, up to the chance of so short a run.
    assert (null < 0.001).sum() <= stats.poisson.ppf(0.95, 0.0015 * len(null))
    assert 0.93 < ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).mean() < 0.97
    assert_intervals_agree(table)


def assert_intervals_agree(table):
    np.testing.assert_array_equal((table["ci_low"] > 0) | (table["ci_high"] < 0), table["pvals"] < 0.05)


def two_against_rest(means, rng, n_cells=6):
    """Test the first two donors against the others, on Poisson cells with these means (donors by genes)."""
    donor = np.repeat(np.arange(len(means)), n_cells)
    adata = ad.AnnData(rng.poisson(means[donor]))
    adata.obs = adata.obs.assign(batch=donor, side=np.where(donor < 2, "two", "rest"))
    cs.pp.split(adata, model="poisson")
    return markers(adata, "side", "two", size_factors=False)


def donor_means(rng, n_genes, noise):
    """Donor effects whose size differs by gene, times `noise` by donor."""
    spread = np.outer(noise, rng.lognormal(-1.4, 0.6, n_genes))
    return rng.lognormal(1.5, 1, n_genes) * np.exp(rng.normal(0, spread))


@pytest.mark.parametrize("n_donors", [3, 10])
def test_crossed_groups(n_donors):
    adata = donors(n_donors, n_genes=3000, depth=15_000)
    table, truth = markers(adata), type_effects(adata)
    assert_calibrated(table, truth)
    assert (table["pvals_adj"][truth != 0] < 0.05).mean() > 0.9
    assert (markers(adata, sample_key=None)["pvals"][truth == 0] < 0.05).mean() > 0.12


@pytest.mark.parametrize("n_donors", [4, 10])
def test_nested_groups_of_uneven_size(n_donors):
    adata = donors(n_donors, n_genes=3000, depth=15_000)
    kept = np.resize([1, 0.2, 0.5], n_donors)[adata.obs["batch"].cat.codes]
    adata = adata[np.random.default_rng(0).random(adata.n_obs) < kept].copy()
    assert_calibrated(markers(adata, "condition", "treated", covariates="cell_type"), np.zeros(adata.n_vars))


@pytest.mark.parametrize("noise", [[1, 1], [2, 2], [3, 1]], ids=["alike", "noisy side", "one odd donor"])
def test_two_donors_against_eight(noise):
    rng = np.random.default_rng(0)
    table = two_against_rest(donor_means(rng, 30_000, noise + [1] * 8), rng)
    assert_calibrated(table, np.zeros(len(table)))
    assert (table["pvals"] < 1e-4).sum() <= stats.poisson.ppf(0.95, 1e-4 * len(table))


def test_two_donors_that_have_both_conditions():
    adata = study(np.random.default_rng(0), 2, True, 0.3, n_genes=4000)
    table, truth = ours(adata)[0], adata.var["effect"]
    counted = np.ravel(adata.X.sum(axis=0)) >= 20
    assert_calibrated(table[counted], truth[counted])
    assert (table["pvals_adj"][truth != 0] < 0.05).mean() > 0.5


def test_two_pairs_do_not_displace_further_donors():
    donor, first = np.array([0, 0, 1, 1, 2, 3]), np.array([1, 0, 1, 0, 0, 0])
    design = np.column_stack([np.ones(6), first])
    for n_cells, paired in ((4, True), (6, False)):
        assert plan_samples(design, np.arange(6) < n_cells, donor, np.eye(2)[1:]).paired == paired


def test_donors_that_differ_twofold(monkeypatch):
    def pvalues():
        rng = np.random.default_rng(0)
        return two_against_rest(donor_means(rng, 10_000, [3] * 4), rng)["pvals"]

    assert 0.03 < (pvalues() < 0.05).mean() < 0.06
    on_log_scale = scatter._on_log_scale
    monkeypatch.setattr(scatter, "_on_log_scale", lambda *given: on_log_scale(*given[:3], 0))
    assert (pvalues() < 0.05).mean() > 0.06


def test_the_likelihood_ratio_at_larger_taus_finds_more_in_two_against_two(monkeypatch):
    adata = study(np.random.default_rng(0), 2, False, 0.3, n_genes=4000)
    true, false, _ = outcome(ours(adata)[0], adata.var["effect"])
    assert false < 0.05
    monkeypatch.setattr("countsplit._core.de.pseudobulk.model._FAR", 1.001)
    assert true > 1.05 * outcome(ours(adata)[0], adata.var["effect"])[0]


def test_the_larger_side_tells_how_much_a_gene_varies():
    rng = np.random.default_rng(0)
    means = donor_means(rng, 2000, [1] * 10)
    means[:, :2] = 20 * np.array([[5, 5, *[1, 1] * 4], [5, 5, *[0.1, 1.9] * 4]]).T
    steady, erratic = two_against_rest(means, rng)["pvals"].iloc[:2]
    assert steady < 1e-4
    assert erratic > 0.01


def test_a_response_that_differs_by_type_is_no_scatter_of_donors():
    rng = np.random.default_rng(0)
    donor, kind = np.repeat(np.arange(4), 40), np.tile([0, 1], 80)
    means = np.tile(rng.lognormal(2, 1, 300), (160, 1)) * rng.lognormal(0, 0.1, (4, 300))[donor]
    means[:, 0] = np.array([[0.2, 0.2], [10, 100]])[donor // 2, kind]
    adata = ad.AnnData(rng.poisson(means))
    adata.obs = adata.obs.assign(batch=donor, treated=donor // 2, kind=pd.Categorical(kind))
    cs.pp.split(adata, model="poisson")
    assert markers(adata, "treated", "1", covariates="kind")["pvals"].iloc[0] < 1e-6


def test_rare_genes_may_vary_more_between_donors():
    rng, level = np.random.default_rng(0), np.geomspace(3, 300, 8000)
    pvalues = two_against_rest(level * np.exp(rng.normal(size=(4, 8000)) / level**0.5), rng)["pvals"]
    for part in np.split(pvalues.to_numpy(), 2):
        assert 0.03 < np.mean(part < 0.05) < 0.06


def test_a_handful_of_genes():
    rng = np.random.default_rng(0)
    pvalues = np.array([two_against_rest(5 * donor_means(rng, 10, [1] * 4), rng)["pvals"] for _ in range(80)])
    assert np.sum(pvalues < 0.05) <= stats.binom.ppf(0.95, pvalues.size, 0.05)


def test_the_prior_leaves_room_where_it_is_exactly_right():
    # An exact test would give a discovery in 5% of runs, and any error in the prior more than that.
    rng, n_genes, df = np.random.default_rng(0), 100_000, 2
    taus = 0.05 / rng.exponential(size=n_genes) ** 0.6
    squares = taus * rng.chisquare(df, n_genes)
    log_likelihood = -(df * np.log(TAUS) + squares[:, None] / TAUS) / 2
    posterior = np.exp(log_posterior(log_likelihood, np.full(n_genes, 99)))
    pvalues = (posterior * stats.chi2.sf((taus * rng.chisquare(1, n_genes))[:, None] / TAUS, 1)).sum(axis=1)
    assert 0.04 < np.mean(pvalues < 0.05) < 0.05
    assert np.mean(pvalues < 0.001) < 0.0008


def test_donors_are_weighted_by_their_counts_at_small_tau_and_alike_at_large():
    exposures, changes = np.outer([1e4, 300, 300], [1, 1]), np.array([0.0, 0.1, 0.14])
    counts = exposures * np.exp(np.outer(changes, [-0.5, 0.5]))
    columns = np.tile([[-0.5], [0.5]], (3, 1, 1))
    model = Model(Units(counts[None], exposures, 0 * exposures, columns, True), np.zeros(1), 1)
    expected = [np.average(changes, weights=1 / (tau + 1 / exposures[:, 0])) for tau in TAUS]
    np.testing.assert_allclose(model.alternative().effects[0, :, 0], expected, atol=0.001)


def test_the_starting_variance_does_not_decide(monkeypatch):
    means, scores = donor_means(np.random.default_rng(0), 1000, [1] * 10), []
    for start in (0.003, 1.0):
        monkeypatch.setattr("countsplit._core.de.pseudobulk.model._STARTING_TAU", start)
        scores.append(two_against_rest(means, np.random.default_rng(0))["scores"])
    np.testing.assert_allclose(*scores, atol=0.25)


def test_a_third_of_the_genes_rising_leaves_the_others_unchanged():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(5), 40)
    x, truth = rng.random(200), 2.0 * (np.arange(2000) % 3 == 0)
    means = donor_means(rng, 2000, [1] * 5)[donor] * np.exp2(np.outer(x, truth))
    adata = ad.AnnData(rng.poisson(means))
    adata.obs = adata.obs.assign(batch=donor, x=x)
    cs.pp.split(adata, model="poisson")
    cs.tl.glm(adata, "~ x", **BY_DONOR)
    assert_calibrated(by_gene(adata, "x"), truth)


def test_a_dose_that_barely_varies_within_donors_is_tested_between_them():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(10), 20)
    dose, truth = donor / 9 + rng.normal(0, 0.01, 200), 3.0 * (np.arange(500) < 50)
    adata = ad.AnnData(rng.poisson(donor_means(rng, 500, [1] * 10)[donor] * np.exp2(np.outer(dose, truth))))
    adata.obs = adata.obs.assign(batch=donor, dose=dose)
    cs.pp.split(adata, model="poisson")
    cs.tl.glm(adata, "~ dose", **BY_DONOR)
    assert (by_gene(adata, "dose")["pvals_adj"][truth != 0] < 0.05).mean() > 0.8


def test_one_very_deep_cell_makes_no_markers():
    rng = np.random.default_rng(0)
    adata = donor_data("deep cell", 5, rng, changed=0.1, n_genes=3000)
    cs.pp.split(adata)
    cs.tl.rank_genes_groups(adata, "side", sample_key="donor", assume_independent=True)
    table, truth = by_gene(adata, "1"), adata.var["effect"]
    found = table["pvals_adj"] < 0.05
    assert (truth[found] == 0).mean() < 0.08
    assert found[truth != 0].mean() > 0.4
    assert_intervals_agree(table)


def test_slopes_that_vary_by_donor_and_gene():
    rng, n_genes = np.random.default_rng(0), 3000
    donor, time = np.repeat(np.arange(5), 80), rng.random(400)
    truth = rng.choice([0, 3], n_genes, p=[0.95, 0.05])
    slopes = truth + rng.normal(size=(5, n_genes)) * rng.lognormal(-1, 0.5, n_genes)
    means = rng.lognormal(1, 1, n_genes) * np.exp2(slopes[donor] * (time[:, None] - 0.5))
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(means)))
    adata.obs = adata.obs.assign(batch=donor, time=time)
    cs.pp.split(adata, model="poisson")
    cs.tl.glm(adata, "~ time", **BY_DONOR)
    table = by_gene(adata, "time")
    assert_calibrated(table, truth)
    assert (table["pvals_adj"][truth != 0] < 0.05).mean() > 0.9


def test_terms_within_between_and_across_donors():
    adata = donors(6, n_genes=2000, depth=10_000)
    cs.tl.glm(adata, "~ cell_type * condition + bs(true_time, df=3)", **BY_DONOR)
    assert_calibrated(by_gene(adata, "cell_type"), type_effects(adata))
    for term in ("condition", "cell_type:condition"):
        assert_calibrated(by_gene(adata, term), np.zeros(adata.n_vars))


def test_a_term_of_several_columns():
    # The rate varies with the draw of cells, so it takes several runs.
    rates = []
    for rng in range(5):
        adata = donors(6, n_genes=1000, depth=5000, rng=rng)
        cs.tl.glm(
            adata, "~ cell_type * condition + bs(true_time, df=3)", terms="bs(true_time, df=3)", **BY_DONOR
        )
        rates.append((cs.get.results(adata)["pvals"] < 0.05).mean())
    assert 0.03 < np.mean(rates) < 0.06


def test_a_spline_when_donors_differ_in_slope_alone():
    rng, donor, pvalues = np.random.default_rng(0), np.repeat(np.arange(5), 60), []
    for _ in range(5):
        x = rng.uniform(-0.5, 0.5, len(donor))
        slopes = rng.normal(size=(5, 2000)) * rng.lognormal(-1.5, 0.8, 2000)
        adata = ad.AnnData(rng.poisson(4 * np.exp(slopes[donor] * x[:, None])))
        adata.obs = adata.obs.assign(batch=donor, x=x)
        cs.pp.split(adata, model="poisson")
        cs.tl.glm(adata, "~ bs(x, df=4)", **BY_DONOR)
        pvalues += list(cs.get.results(adata, key="glm")["pvals"])
    assert 0.03 < np.mean(np.array(pvalues) < 0.05) < 0.06
    assert np.mean(np.array(pvalues) < 0.001) <= 0.0015


def test_a_spline_reports_the_change_that_cells_show():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(5), 100)
    x, means = rng.random(500), np.full((500, 300), 5.0)
    means[:, 0], means[:, 1:100] = 5 * 8**x, np.exp2(-1 - 12 * x)[:, None]
    adata = ad.AnnData(rng.poisson(means))
    adata.obs = adata.obs.assign(batch=donor, x=x)
    cs.pp.split(adata, model="poisson")
    cs.tl.glm(adata, "~ bs(x, df=4)", **BY_DONOR)
    changes = by_gene(adata, "bs(x, df=4)")["logfoldchanges"]
    assert 2.4 < changes.iloc[0] < 3.3
    # These fall by 12, most of it where they have no counts and a fit is free to run off.
    assert changes.iloc[1:100].between(5, 12).all()


def test_many_deep_donors_agree_with_a_paired_t_test():
    adata = donors(20, n_genes=200, depth=20_000, mean_sd=0.3, depth_sd=0, marker_share=0, theta=50)
    table = markers(adata, size_factors=False)
    counts = pd.DataFrame(adata.layers["test"].toarray(), adata.obs_names)
    means = np.log2(counts.groupby([adata.obs["cell_type"], adata.obs["batch"]], observed=True).mean())
    differences = means.loc["type_1"] - means.loc["type_0"]
    np.testing.assert_allclose(table["logfoldchanges"], differences.mean(), atol=0.01)
    assert np.corrcoef(table["scores"], stats.ttest_1samp(differences, 0).statistic)[0, 1] > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {"reference": "type_0"},
        {"covariates": ["batch", "true_time"]},
        {"covariates": "condition"},
        {"size_factors": False},
        {"size_factors": "true_size_factor"},
        {"leak_guard": False, "adjust": "all"},
    ],
    ids=str,
)
def test_options_find_the_markers(options):
    adata = donors(5)
    table, truth = markers(adata, **options), type_effects(adata)
    found = table["pvals_adj"] < 0.05
    assert found[truth != 0].mean() > 0.9
    assert (truth[found] == 0).mean() < 0.12


def test_glm_agrees_and_skips_the_sample_term():
    adata = donors(5)
    cs.tl.glm(adata, "~ cell_type + batch", size_factors=False, **BY_DONOR)
    assert adata.uns["glm"]["names"].dtype.names == ("cell_type",)
    assert adata.uns["glm"]["params"]["sample_key"] == "batch"
    expected = markers(adata, size_factors=False)["logfoldchanges"]
    np.testing.assert_allclose(by_gene(adata, "cell_type", "glm")["logfoldchanges"], expected, atol=1e-3)


def test_one_donor_cannot_make_a_marker_and_empty_genes_are_harmless():
    adata = donors(5)
    counts, members = adata.X.toarray(), adata.obs["cell_type"] == "type_1"
    counts[:, :3] = np.column_stack([members & (adata.obs["batch"] == "batch_0"), members, 0 * members]) * 8
    counts[:2] = 0
    adata.X = counts
    cs.pp.split(adata, theta="true_theta")
    table = markers(adata)
    private, shared, empty = (table.iloc[gene] for gene in range(3))
    assert private["pvals"] > 0.04
    assert shared["pvals_adj"] < 0.001
    assert shared["unbounded"]
    assert empty["pvals"] == 1
    assert_intervals_agree(table)
    assert np.isfinite(table.select_dtypes(float)).all(axis=None)


def test_a_gene_that_is_on_one_side_only_in_the_donors_that_have_both():
    adata = cs.datasets.simulate(300, 600, n_types=2, n_batches=5)
    members, lacking = adata.obs["cell_type"] == "type_1", adata.obs["batch"] == "batch_0"
    adata.X = np.column_stack([8 * (members | lacking), adata.X[:, 1:].toarray()])
    adata = adata[~(members & lacking)].copy()
    cs.pp.split(adata, theta="true_theta")
    gene = markers(adata).iloc[0]
    assert gene["unbounded"]
    assert 0 < gene["ci_low"] < gene["ci_high"] < 10


def test_a_leak_between_folds_is_still_guarded():
    adata = cs.datasets.simulate(600, 40, n_types=1, n_batches=20, batch_sd=0, theta=1)
    cs.pp.split(adata, model="poisson")
    cs.tl.cluster(adata, method="kmeans", n_clusters=2)
    by_cell = markers(adata, "train_cluster", "1", sample_key=None)
    guarded, unguarded = (markers(adata, "train_cluster", "1", leak_guard=on) for on in (True, False))
    assert (guarded["pvals"] >= np.minimum(by_cell["pvals"], 9e-4)).all()
    assert not (unguarded["pvals"] >= np.minimum(by_cell["pvals"], 9e-4)).all()


@pytest.mark.parametrize(
    ("n_donors", "groupby"), [(1, "cell_type"), (2, "condition"), (3, "condition"), (5, "batch")]
)
def test_too_few_donors(n_donors, groupby):
    adata = donors(n_donors, n_genes=50)
    with pytest.raises(ValueError, match="2 or more samples on each side"):
        cs.tl.rank_genes_groups(adata, groupby, **BY_DONOR)
    with pytest.raises(ValueError, match="2 or more samples on each side"):
        cs.tl.glm(adata, f"~ {groupby}", terms=groupby, **BY_DONOR)
    assert not {"rank_genes_groups", "glm"} & set(adata.uns)


def test_two_donors_are_too_few_for_a_spline():
    with pytest.raises(ValueError, match="several columns needs 3"):
        cs.tl.glm(donors(2, n_genes=50), "~ bs(true_time, df=3)", **BY_DONOR)


def test_errors_name_the_group_or_column():
    adata = donors(5, n_genes=50)
    private = (adata.obs["batch"] == "batch_0") & (adata.obs["true_time"] < 0.5)
    adata.obs["kind"] = adata.obs["cell_type"].astype(str).mask(private, "private")
    with pytest.raises(ValueError, match=r"replicate \['private'\].*groups=.*\['type_0', 'type_1'\]"):
        cs.tl.rank_genes_groups(adata, "kind", **BY_DONOR)
    adata.obs["batch"] = adata.obs["batch"].mask(private)
    with pytest.raises(ValueError, match=r"'batch'.*missing"):
        markers(adata)


def test_lazy_input_and_unlabelled_cells():
    tables = []
    for chunks in (None, 100):
        adata = donors(4, n_genes=100, chunks=chunks)
        adata.obs["cell_type"] = adata.obs["cell_type"].mask(adata.obs["true_time"] < 0.1)
        cs.tl.glm(adata, "~ cell_type", **BY_DONOR)
        tables.append(pd.concat([by_gene(adata, "cell_type"), markers(adata)]))
    pd.testing.assert_frame_equal(*tables)


def test_markers_of_blood_cells_hold_across_five_donors(real_data):
    adata = ad.read_h5ad(real_data / "kang_5donors.h5ad")
    cs.pp.split(adata)
    cs.tl.rank_genes_groups(adata, "cell_type", sample_key="donor", assume_independent=True)
    known = {
        "B cells": {"CD79A": "ENSG00000105369", "MS4A1": "ENSG00000156738"},
        "CD4 T cells": {"CD3D": "ENSG00000167286", "IL7R": "ENSG00000168685"},
        "CD14+ Monocytes": {"CD14": "ENSG00000170458", "LYZ": "ENSG00000090382"},
        "NK cells": {"GNLY": "ENSG00000115523", "NKG7": "ENSG00000105374"},
    }
    for group, genes in known.items():
        table = by_gene(adata, group)
        assert (table.loc[list(genes.values())].eval("pvals_adj < 0.001 and ci_low > 1")).all()
        assert_intervals_agree(table)


def test_interferon_genes_rise_in_two_samples_against_two(real_data):
    adata = ad.read_h5ad(real_data / "kang_conditions.h5ad")
    cs.pp.split(adata)
    parts = [(adata[adata.obs["cell_type"] == kind].copy(), ()) for kind in adata.obs["cell_type"].unique()]
    for part, covariates in [(adata, "cell_type"), *parts]:
        table = markers(part, "condition", "stim", sample_key="sample", covariates=covariates)
        assert table.loc[["ISG15", "IFI6", "IFIT1"]].eval("pvals_adj < 0.01 and ci_low > 1").all()
        assert_intervals_agree(table)


def test_spline_fold_changes_on_a_real_trajectory(real_data):
    adata = ad.read_h5ad(real_data / "paul15.h5ad")
    adata.obs["batch"] = np.arange(adata.n_obs) % 5
    cs.pp.split(adata)
    cs.tl.pseudotime(adata)
    cs.tl.glm(adata, "~ bs(train_pseudotime, df=4)", **BY_DONOR)
    table = by_gene(adata, "bs(train_pseudotime, df=4)")
    assert table.loc[["Mpo", "Elane", "Car1"]].eval("pvals_adj < 1e-10 and logfoldchanges > 3").all()
    assert table["logfoldchanges"].max() < 14
