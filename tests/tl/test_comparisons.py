"""Marker tests within and across levels, against several references, and beyond a threshold."""

import anndata as ad
import conditions
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scenarios import noise

import countsplit as cs

KNOWN = {"assume_independent": True}
ALL_COUNTS = KNOWN | {"holdout": "genes"}


def table_of(adata, groupby="type", **options):
    cs.tl.rank_genes_groups(adata, groupby, **KNOWN | options)
    table = cs.get.results(adata)
    return table.set_index([*table.columns[: list(table).index("names") + 1]]).sort_index()


def up(table):
    found = table[(table["pvals_adj"] < 0.05) & (table["scores"] > 0)]
    return {int(gene) for gene in found.index.get_level_values("names")}


@pytest.fixture(scope="module")
def _study():
    """Genes 0-19 mark type a, 20-39 types a and b, and 40-59 type c; 60-79 respond in type a alone."""
    rng = np.random.default_rng(0)
    types, donors = np.repeat(["a", "b", "c"], 300), np.arange(900) % 6
    treated, effects = donors < 3, np.zeros((900, 300))
    for cells, first in (
        (types == "a", 0),
        (types != "c", 20),
        (types == "c", 40),
        ((types == "a") & treated, 60),
    ):
        effects[cells, first : first + 20] = 1.5
    adata = noise(rng, 900, 300, 1, theta=5.0, effects=effects)
    adata.obs = adata.obs.assign(type=types, donor=donors, condition=np.where(treated, "stim", "ctrl"))
    adata.var["symbol"] = [f"G{number}" for number in range(300)]
    cs.pp.split(adata)
    return adata


@pytest.fixture
def study(_study):
    yield _study.copy()
    plt.close("all")


def assert_finds(found, first, last):
    true = set(range(first, last))
    assert len(found & true) >= 0.85 * len(true)
    assert len(found - true) <= 4


@pytest.mark.parametrize(
    "options", [{"holdout": "counts"}, {}, ALL_COUNTS | {"sample_key": "donor"}], ids=str
)
def test_within_finds_the_response_in_its_own_type(study, options, round_trip):
    table = table_of(study, "condition", groups="stim", within="type", **options)
    assert_finds(up(table.loc["a"]), 60, 80)
    assert len(up(table.loc[["b", "c"]])) <= 1
    pd.testing.assert_frame_equal(
        cs.get.results(round_trip(study), within="a"),
        cs.get.results(study, within="a"),
        check_dtype=False,
        check_categorical=False,
    )


def test_within_is_the_test_of_each_subset(study):
    options = ALL_COUNTS | {"groups": "stim", "adjust": "group"}
    alone = table_of(study[study.obs["type"] == "a"].copy(), "condition", **options)
    inside = table_of(study, "condition", within="type", **options).loc["a"]
    pd.testing.assert_frame_equal(
        inside, alone, rtol=1e-3, atol=1e-6, check_categorical=False, check_index_type=False
    )


def test_a_known_condition_is_tested_on_all_counts_whatever_x_holds(study, round_trip):
    options = {"groups": "stim", "within": "type"}
    expected = table_of(study, "condition", **options, **ALL_COUNTS)
    unsplit = ad.AnnData(study.X, study.obs, study.var[[]])
    pd.testing.assert_frame_equal(table_of(unsplit, "condition", **options), expected)
    study.X = study.X / 7
    pd.testing.assert_frame_equal(table_of(study, "condition", **options), expected)
    assert "all counts" in cs.pl.rank_genes_groups(round_trip(study)).get_title()


def test_clusters_from_train_stay_on_the_test_layer_within_conditions(study):
    cs.tl.cluster(study, method="kmeans", n_clusters=2)
    options = {"groupby": "train_cluster", "within": "condition"}
    pd.testing.assert_frame_equal(table_of(study, **options), table_of(study, holdout="counts", **options))


def test_the_benchmark_prints_its_rates(capsys):
    conditions.main(["within", "claims", "--runs", "1", "--only", "no response", "alike | all counts"])
    rows = [
        line.split(" | ") for line in capsys.readouterr().out.splitlines() if line[:4] in ("| no", "| tw")
    ]
    assert len(rows) == 8
    assert 3 < np.mean([float(row[-3]) for row in rows]) < 6


def test_within_says_which_levels_lack_cells_or_samples(study, round_trip):
    study.obs.loc[(study.obs["type"] == "b") & study.obs["donor"].isin([0, 1]), "type"] = "only stim"
    with pytest.warns(UserWarning, match="'only stim': too few cells; 'b': too few samples"):
        table = table_of(study, "condition", groups="stim", within="type", sample_key="donor")
    assert list(table.index.unique("within")) == ["a", "c"]
    assert round_trip(study).uns["rank_genes_groups"]["skipped"]["within"].tolist() == ["b", "only stim"]
    with pytest.raises(ValueError, match="No comparison can be made"):
        table_of(study, "condition", within="donor")


@pytest.mark.parametrize("options", [{}, {"holdout": "genes", "assume_independent": False}], ids=str)
def test_conserved_markers_leave_out_the_response(study, options):
    assert len(up(table_of(study, groups="a", **options)) & set(range(60, 80))) > 15
    assert_finds(up(table_of(study, groups="a", conserved="condition", **options)), 0, 40)


@pytest.mark.parametrize(
    "options", [{}, {"covariates": "donor"}, {"holdout": "genes", "assume_independent": False}], ids=str
)
def test_each_leaves_out_shared_markers(study, options):
    table = table_of(study[study.obs["condition"] == "ctrl"].copy(), reference="each", **options)
    assert_finds(up(table.loc["a"]), 0, 20)
    assert len(up(table.loc["b"])) <= 2
    assert_finds(up(table.loc["c"]), 40, 60)


def test_each_is_the_weakest_of_the_pairs(study):
    each = table_of(study, reference="each").loc["b"]
    one, other = (table_of(study, groups="b", reference=rival).loc["b"] for rival in "ac")
    agree = one["scores"] * other["scores"] > 0
    np.testing.assert_allclose(
        each["pvals"], np.where(agree, np.maximum(one["pvals"], other["pvals"]), 1), rtol=1e-4
    )
    assert ((each["ci_low"] > 0) | (each["ci_high"] < 0)).equals(each["pvals"] < 0.05)


def test_several_references_are_pooled(study):
    study.obs["part"] = study.obs["type"].where(study.obs["type"] != "b", "b" + study.obs["condition"])
    pooled, whole = table_of(study, "part", reference=["bctrl", "bstim"]), table_of(study, reference="b")
    np.testing.assert_allclose(pooled["pvals"], whole["pvals"])
    among = table_of(study, groups=["a", "b"], reference=["a", "b"])
    np.testing.assert_allclose(among.loc["a", "pvals"], whole.loc["a", "pvals"])
    np.testing.assert_allclose(among.loc["b", "logfoldchanges"], -whole.loc["a", "logfoldchanges"], atol=1e-4)


def test_a_threshold_holds_its_level_at_the_boundary_and_finds_what_is_beyond():
    first, changes = np.arange(600) < 300, np.repeat([0.5, -0.5, 1.5, 0], [300, 300, 50, 350])
    adata = noise(np.random.default_rng(0), 600, 1000, 1, effects=np.outer(first, changes) * np.log(2))
    adata.obs["type"] = first
    # The true size factors, which `noise` draws second.
    sizes = np.random.default_rng(0)
    sizes.uniform(size=1000)
    options = ALL_COUNTS | {"groups": "True", "size_factors": sizes.lognormal(0, 0.4, 600)}
    plain, beyond = (
        table_of(adata, min_logfoldchange=least, **options).loc["True"].loc[adata.var_names]
        for least in (0, 0.5)
    )
    assert 0.025 < (beyond["pvals"][:600] < 0.05).mean() < 0.07
    assert (beyond["pvals_adj"][600:650] < 0.05).mean() > 0.9
    assert (beyond["pvals"] >= plain["pvals"]).all()
    pd.testing.assert_frame_equal(beyond[["ci_low", "ci_high"]], plain[["ci_low", "ci_high"]])


@pytest.mark.parametrize(("reference", "others"), [("rest", ["b", "c"]), ("c", ["c"]), ("each", ["b", "c"])])
def test_shares_and_means_are_those_of_the_tested_counts(study, reference, others):
    table, counts = table_of(study, reference=reference).loc["a"].loc[study.var_names], study.to_df("test")
    for side, cells in (("group", study.obs["type"] == "a"), ("reference", study.obs["type"].isin(others))):
        np.testing.assert_allclose(table[f"pct_nz_{side}"], (counts[cells] > 0).mean(), rtol=1e-5)
        np.testing.assert_allclose(table[f"mean_{side}"], counts[cells].mean(), rtol=1e-5)
    theirs = sc.get.rank_genes_groups_df(study, "a").set_index("names").loc[study.var_names]
    np.testing.assert_array_equal(theirs["pct_nz_reference"], table["pct_nz_reference"])


def labels_of(ticks):
    return [label.get_text() for label in ticks]


def test_the_top_markers_are_specific(study):
    table = table_of(study[study.obs["condition"] == "ctrl"].copy()).loc["a"]
    assert {int(gene) for gene in table.nlargest(12, "specificity").index} <= set(range(20))
    table_of(study, groups="a")
    shown = labels_of(cs.pl.rank_genes_groups(study, n_genes=15).get_xticklabels())
    assert not {int(gene) for gene in shown} & set(range(20, 60))


def test_symbols_and_cutoffs(study):
    table_of(study)
    study.var.loc["0", "symbol"] = np.nan
    table = cs.get.results(study, gene_symbols="symbol", pval_cutoff=0.01)
    assert len(table) == (cs.get.results(study)["pvals_adj"] < 0.01).sum()
    assert table["symbol"].tolist() == [name if name == "0" else f"G{name}" for name in table["names"]]
    ax = cs.pl.rank_genes_groups(study, genes={"$A$": ["G1", "2"], "C": "G41"}, gene_symbols="symbol")
    assert labels_of(ax.get_xticklabels()) == ["G1", "G2", "G41"]
    assert "G5" in labels_of(cs.pl.volcano(study, "a", genes="G5", gene_symbols="symbol").texts)
    with pytest.raises(KeyError, match="no column 'name'"):
        cs.get.results(study, gene_symbols="name")


def test_plots_of_a_test_within_levels(study):
    table_of(study, "condition", groups="stim", within="type")
    dots = cs.pl.rank_genes_groups(study)
    assert labels_of(dots.get_yticklabels())[:3] == ["a: ctrl", "a: stim", "b: ctrl"]
    assert {int(gene) for gene in labels_of(dots.get_xticklabels())[:5]} <= set(range(60, 80))
    assert "b: stim" in cs.pl.volcano(study, within="b").get_title()
    assert labels_of(cs.pl.qq(study).get_legend().get_texts()) == ["a: stim", "b: stim", "c: stim"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": "donor", "conserved": "condition"}, "only one of the two"),
        ({"within": "type"}, "inside 'type' itself"),
        ({"min_logfoldchange": -1}, "0 or more"),
        ({"reference": []}, "reference is empty"),
        ({"reference": ["a", "z"]}, r"no cells in \['z'\]"),
    ],
)
def test_refusals(study, unchanged, options, message):
    with unchanged(study), pytest.raises(ValueError, match=message):
        table_of(study, **options)


def test_interferon_genes_respond_in_every_type_and_mark_none(real_data):
    adata = ad.read_h5ad(real_data / "kang_conditions.h5ad")
    options = ALL_COUNTS | {"groups": "stim", "within": "cell_type", "sample_key": "sample"}
    response = table_of(adata, "condition", **options).xs("ISG15", level="names")
    assert len(response) == 5
    assert ((response["pvals_adj"] < 0.05) & (response["logfoldchanges"] > 2)).all()
    markers = table_of(adata, "cell_type", conserved="condition", holdout="genes", assume_independent=False)
    found = markers.loc["CD14+ Monocytes"].query("pvals_adj < 0.05 and scores > 0").index
    assert {"S100A8", "CD14"} <= set(found)
    assert not {"ISG15", "RSAD2"} & set(found)


def test_a_tiny_group_hides_no_markers_and_vetoes_the_genes_in_which_it_is_higher():
    kind = np.repeat(list("abct"), [200, 200, 200, 8])
    own, shared, taken = (np.arange(300) // 20 == block for block in range(3))
    effects = 2.0 * (np.outer(kind == "a", own | shared | taken) + np.outer(kind == "b", shared))
    effects += 3.5 * np.outer(kind == "t", taken)
    adata = noise(np.random.default_rng(0), len(kind), 300, log_mean=-1.5, theta=5, effects=effects)
    adata.obs["kind"] = kind
    with pytest.warns(UserWarning, match=r"\['t'\] are too small"):
        cs.tl.rank_genes_groups(adata, "kind", reference="each", holdout="genes", assume_independent=True)
    found = adata.var_names.isin(
        cs.get.results(adata, groups="a", pval_cutoff=0.05).query("scores > 0")["names"]
    )
    assert found[own].mean() > 0.8
    assert found[~own].sum() <= 1
