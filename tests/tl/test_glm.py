import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData
from formulaic import model_matrix

import countsplit as cs

KNOWN = {"assume_independent": True, "size_factors": "true_size_factor"}


def table_of(adata, formula, **options):
    cs.tl.glm(adata, formula, **options)
    return cs.get.results(adata, key="glm").astype({"group": str}).set_index(["group", "names"]).sort_index()


def statsmodels_fits(adata, formula):
    design = model_matrix(formula, adata.obs)
    for gene in adata.var["true_mean"].sort_values().index[[90, 130, 170, 199]]:
        alpha = 2 / adata.var.loc[gene, "theta"]
        family = sm.families.NegativeBinomial(alpha=alpha) if alpha else sm.families.Poisson()
        y = adata[:, gene].layers["test"].toarray().ravel()
        yield gene, sm.GLM(y, design, family, exposure=adata.obs["true_size_factor"]).fit(tol=1e-10)


@pytest.mark.parametrize(
    "formula", ["~ true_time", "~ cell_type * batch", "~ bs(true_time, df=4) + batch", "~ batch * true_time"]
)
def test_coefficients_agree_with_statsmodels(split, formula):
    cs.tl.glm(split, formula, **KNOWN)
    for gene, fit in statsmodels_fits(split, formula):
        assert list(split.uns["glm"]["params"]["coefficients"]) == list(fit.params.index)
        np.testing.assert_allclose(split[:, gene].varm["glm_coefficients"][0], fit.params, atol=3e-3)


def test_contrasts_in_every_spelling_agree_with_statsmodels(split):
    one, two = "cell_type[T.type_1]", "cell_type[T.type_2]"
    contrasts = {"text": f"{one} - {two}", "by name": {one: 1, two: -1}, "by place": [0, 1, -1, 0]}
    table = table_of(split, "~ cell_type + batch", contrasts=contrasts, **KNOWN)
    assert set(table.index.unique("group")) == set(contrasts)
    for gene, fit in statsmodels_fits(split, "~ cell_type + batch"):
        expected = (fit.params[one] - fit.params[two]) / np.log(2)
        np.testing.assert_allclose(table.xs(gene, level="names")["logfoldchanges"], expected, atol=2e-3)


def test_two_groups_give_the_marker_test(split):
    table = table_of(split, "~ batch", **KNOWN).loc["batch"]
    cs.tl.rank_genes_groups(split, "batch", **KNOWN)
    markers = cs.get.results(split, groups="batch_1").set_index("names").loc[table.index]
    common = split.var["true_mean"][table.index] > 0.5
    np.testing.assert_allclose(table["scores"][common], markers["scores"][common], atol=0.02)
    np.testing.assert_allclose(table["logfoldchanges"][common], markers["logfoldchanges"][common], atol=2e-3)


def test_a_term_of_several_columns_is_tested_as_one(split):
    table = table_of(split, "~ cell_type + bs(true_time, df=4)", **KNOWN)
    truth = split.varm["true_logfoldchanges"][split.var["true_mean"] > 1]
    differs = truth.max(axis=1) > truth.min(axis=1)
    found = table.loc["cell_type"].loc[truth.index, "pvals_adj"] < 0.01
    assert found[differs].all()
    assert found[~differs].mean() < 0.05
    assert (table.loc["bs(true_time, df=4)", "pvals"] < 0.01).mean() < 0.04


def test_the_unit_of_a_covariate_changes_no_test(split):
    split.obs["seconds"] = split.obs["true_time"] * 1e6 + 3e6
    first, second = (table_of(split, f"~ {key}", assume_independent=True) for key in ("true_time", "seconds"))
    np.testing.assert_allclose(first["scores"], second["scores"], atol=0.02)


def test_only_terms_from_train_are_tested_unasked(clustered):
    formula = "~ train_cluster * batch"
    assert list(table_of(clustered, formula).index.unique("group")) == ["train_cluster"]
    for options in ({"terms": "batch"}, {"terms": "train_cluster:batch"}, {"contrasts": "batch[T.batch_1]"}):
        with pytest.raises(ValueError, match=r"'batch'.*assume_independent=True"):
            cs.tl.glm(clustered, formula, **options)
    assert len(table_of(clustered, formula, assume_independent=True).index.unique("group")) == 3


@pytest.mark.parametrize(
    "term", ["C(leiden)", "Q('leiden')", "I(leiden == 0)", "leiden.astype(str)", "`my id`", "train_cluster.x"]
)
def test_no_spelling_hides_a_column_from_the_origin_check(clustered, term):
    clustered.obs["leiden"] = clustered.obs["my id"] = clustered.obs["train_cluster.x"] = np.arange(300) % 2
    with pytest.raises(ValueError, match="assume_independent=True"):
        cs.tl.glm(clustered, f"~ {term}")
    assert len(table_of(clustered, f"~ {term}", assume_independent=True)) == 200


def test_a_derived_column_may_have_dots_in_its_name(split):
    cs.tl.cluster(split, resolution=0.5, key_added="snn_res.0.5")
    assert table_of(split, "~ `snn_res.0.5`")["pvals"].min() < 1e-10


def test_cells_with_a_missing_value_are_left_out(split):
    split.obs.loc[split.obs_names[200:], "true_time"] = np.nan
    whole, part = (table_of(adata, "~ true_time", **KNOWN) for adata in (split, split[:200].copy()))
    np.testing.assert_allclose(whole["logfoldchanges"], part["logfoldchanges"], atol=1e-2)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ batch", {}, "left side"),
        ("~ donor", {}, "donor.*columns of obs"),
        ("~ batch +", {}, "Cannot evaluate"),
        ("~ 1", {}, "Cannot test"),
        ("~ 0 + true_time", {}, "no intercept"),
        ("~ batch + lane", {}, r"batch\[T.batch_1\].*lane\[T.b\].*confounded"),
        ("~ batch + site", {}, "site.*one level"),
        ("~ batch + absent", {}, "No cell has"),
        ("~ batch", {"terms": "donor"}, r"terms are \['batch'\]"),
        ("~ batch", {"contrasts": "donor"}, "Cannot read the contrast"),
        ("~ batch", {"contrasts": "Intercept"}, "not a difference"),
    ],
)
def test_bad_designs(split, unchanged, formula, options, message):
    split.obs["lane"] = split.obs["batch"].cat.rename_categories(["a", "b"])
    split.obs["site"], split.obs["absent"] = "here", np.nan
    with unchanged(split), pytest.raises(ValueError, match=message):
        cs.tl.glm(split, formula, assume_independent=True, **options)


def test_read_counts_at_depths_from_a_few_to_millions_agree_with_statsmodels():
    rng, levels = np.random.default_rng(0), np.arange(200) % 4
    sizes = np.where(np.arange(200) < 12, 1e-5, rng.uniform(0.3, 2, 200))
    means = sizes[:, None] * np.array([2e4, 30, 1, 20])[levels, None] * rng.gamma(0.3, 1 / 0.3, (200, 12))
    adata = AnnData(rng.poisson(means), obs={"level": levels.astype(str), "size": sizes})
    cs.pp.split(adata, theta=0.1)
    cs.tl.glm(adata, "~ level", assume_independent=True, size_factors="size")
    design, family = model_matrix("~ level", adata.obs), sm.families.NegativeBinomial(alpha=20)
    for y, found in zip(adata.layers["test"].T, adata.varm["glm_coefficients"], strict=True):
        fit = sm.GLM(y, design, family, exposure=sizes).fit(tol=1e-10)
        np.testing.assert_allclose(found[1:], fit.params[1:], atol=0.02)


def test_interactions_are_contrasts_under_their_own_names(split):
    name = "cell_type[T.type_1]:batch[T.batch_1]"
    contrasts = {
        "plain": name,
        "quoted": f"`{name}`",
        "term": "cell_type:batch",
        "sum": f"batch[T.batch_1] + {name}",
    }
    contrasts["weights"] = {name: 1, "batch[T.batch_1]": 1}
    cs.tl.glm(
        split, "~ cell_type * batch", terms="cell_type:batch", contrasts=contrasts, assume_independent=True
    )
    pvalues = cs.get.results(split).pivot(index="names", columns="group", values="pvals")
    for one, other in (("plain", "quoted"), ("term", "cell_type:batch"), ("sum", "weights")):
        np.testing.assert_allclose(pvalues[one], pvalues[other])


@pytest.mark.parametrize(
    ("formula", "contrasts", "message"),
    [
        ("~ cell_type | batch", (), "'\\|' has no meaning here.*sample_key="),
        ("~ cell_type + (1 | batch)", (), "'\\|' has no meaning here.*sample_key="),
        ("~ batch", {"odd": [0, np.nan]}, "missing or infinite weights"),
        ("~ stamp", (), r"'stamp' varies too little.*center\("),
    ],
)
def test_errors_name_their_cause(split, formula, contrasts, message):
    split.obs["stamp"] = 1.7e9 + 1000 * split.obs["true_time"]
    with pytest.raises(ValueError, match=message):
        cs.tl.glm(split, formula, contrasts=contrasts, assume_independent=True)


def test_a_timestamp_adjusts_as_the_time_does(split):
    split.obs["stamp"], pvalues = 1.7e9 + 1000 * split.obs["true_time"], []
    for key in ("stamp", "true_time"):
        cs.tl.rank_genes_groups(split, "cell_type", covariates=key, assume_independent=True)
        pvalues.append(cs.get.results(split).sort_values(["group", "names"])["pvals"])
    np.testing.assert_allclose(*pvalues, rtol=1e-3, atol=1e-9)
    cs.tl.glm(split, "~ center(stamp)", assume_independent=True)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_scanpy_plots_the_result(clustered):
    import matplotlib.pyplot as plt
    import scanpy as sc

    cs.tl.glm(clustered, "~ train_cluster")
    (ax,) = sc.pl.rank_genes_groups(clustered, key="glm", n_genes=3, show=False)
    assert [text.get_text() for text in ax.texts] == list(cs.get.results(clustered)["names"][:3])
    axes = sc.pl.rank_genes_groups_dotplot(clustered, key="glm", n_genes=3, dendrogram=False, show=False)
    assert len(axes["mainplot_ax"].get_yticklabels()) == 3
    plt.close("all")


def test_a_day_of_timestamps_is_tested_as_if_centred_and_scanpy_draws_it(split):
    import scanpy as sc

    split.obs["seconds"] = 1.7e9 + 1.2e5 * split.obs["true_time"]
    for key, formula in (("raw", "~ seconds"), ("centred", "~ true_time")):
        cs.tl.glm(split, formula, assume_independent=True, key_added=key)
    raw, centred = (cs.get.results(split, key=key).set_index("names")["scores"] for key in ("raw", "centred"))
    assert (raw - centred).abs().max() < 0.05
    (ax,) = sc.pl.rank_genes_groups(split, key="raw", show=False)
    assert ax.texts[0].get_text() == raw.index[0]
    split.obs["date"] = pd.to_datetime(split.obs["seconds"], unit="s")
    with pytest.raises(ValueError, match="holds dates"):
        cs.tl.glm(split, "~ date", assume_independent=True)
