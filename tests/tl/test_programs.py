import anndata as ad
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from programs import planted, rates, run, with_truth
from scipy import sparse

import countsplit as cs

NAMES = ["programs_0", "programs_1", "programs_2"]


def small(**options):
    return planted(3, 0, 400, 250, **options)


@pytest.fixture(scope="module", params=["counts", "genes"])
def _fitted(request):
    return run(small(), request.param), request.param


@pytest.fixture
def fitted(_fitted):
    return _fitted[0].copy()


@pytest.fixture
def holdout(_fitted):
    return _fitted[1]


def correlations(adata):
    usages = adata.obs[list(cs.get.programs(adata)["program"])]
    return np.corrcoef(usages.T, adata.obsm["truth"].T)[: usages.shape[1], usages.shape[1] :]


def test_finds_the_planted_programs_and_their_genes(fitted):
    assert list(cs.get.programs(fitted)["program"]) == NAMES
    np.testing.assert_allclose(fitted.obs[NAMES].sum(axis=1), 1)
    assert correlations(fitted).max(axis=0).min() > 0.85
    table, loadings = with_truth(fitted), fitted.varm["programs_loadings"]
    for place, planted_as in enumerate(correlations(fitted).argmax(axis=1)):
        assert (table[table["group"] == NAMES[place]]["owner"].head(20) == planted_as).all()
        assert (loadings[fitted.var["owner"] == planted_as].argmax(axis=1) == place).mean() > 0.9
    assert 0.02 < rates([table])["p<0.05"] < 0.08


def test_noise_has_one_program_and_an_earlier_run_leaves_nothing(holdout):
    adata = run(planted(1, 0, 300, 150), holdout, n_programs=3)
    cs.tl.programs(adata, holdout=holdout)
    assert list(adata.obs.filter(like="programs")) == NAMES[:1]
    assert cs.get.results(adata, key="programs").empty
    assert list(cs.get.programs(adata)["n_genes"]) == [0]
    with pytest.raises(ValueError, match="No program has a significant gene"):
        cs.pl.programs(adata)


def test_programs_forced_on_noise_do_not_leak_into_held_out_genes():
    # Loadings from all genes, or size factors from other panels, give 9% or more here.
    tables = [with_truth(run(planted(1, seed, 2000, 100), "genes", n_programs=3)) for seed in range(4)]
    assert 0.03 < rates(tables)["p<0.05"] < 0.07


def test_the_genes_of_other_programs_do_not_shift_null_genes():
    # Centring on one program against all others gives a mean score of 0.3 here.
    table = pd.concat(with_truth(run(planted(3, seed, 400, 250), n_programs=3)) for seed in range(4))
    assert abs(table.loc[table["owner"] < 0, "scores"].mean()) < 0.15


def test_usages_are_those_of_train_alone():
    first = small()
    cs.pp.split(first)
    cs.tl.programs(first)
    alone = ad.AnnData(first.layers["train"].copy())
    cs.tl.programs(alone, n_programs=3, holdout="genes")
    np.testing.assert_allclose(alone.obs[NAMES], first.obs[NAMES])


def test_glm_accepts_usages_only_from_train(fitted, holdout):
    if holdout == "counts":
        cs.tl.glm(fitted, "~ programs_0")
        assert len(cs.get.results(fitted, key="glm", pval_cutoff=0.05)) > 30
    cs.pp.split(fitted, rng=1)
    with pytest.raises(ValueError, match=r"earlier split|not known to come from"):
        cs.tl.glm(fitted, "~ programs_0")


def test_samples_as_replicates_are_calibrated_where_cells_are_not(holdout):
    adata = run(small(n_samples=6, sample_sd=0.5), holdout, n_programs=3)
    assert rates([with_truth(adata)])["p<0.05"] > 0.12
    cs.tl.programs(adata, n_programs=3, holdout=holdout, sample_key="sample")
    assert rates([with_truth(adata)])["p<0.05"] < 0.08


def test_a_batch_makes_no_program():
    adata = small()
    adata.obs["batch"] = pd.Categorical(np.arange(adata.n_obs) % 2)
    counts = adata.X.toarray().astype(int)
    counts[::2, 1::2] = np.random.default_rng(0).binomial(counts[::2, 1::2], 0.25)
    adata.X = sparse.csr_matrix(counts)
    assert len(cs.get.programs(run(adata, "genes"))) > 3
    assert correlations(run(adata, "genes", batch_key="batch")).max(axis=1).min() > 0.85
    assert 0.02 < rates([with_truth(adata)])["p<0.05"] < 0.08


def test_lazy_input_gives_the_same_result(fitted, holdout):
    lazy = small()
    lazy.X = da.from_array(lazy.X, chunks=(150, -1), asarray=False)
    run(lazy, holdout)
    pd.testing.assert_frame_equal(lazy.obs, fitted.obs)
    pd.testing.assert_frame_equal(cs.get.results(lazy), cs.get.results(fitted), atol=1e-6)


def test_cells_outside_the_sample_are_projected(monkeypatch):
    monkeypatch.setattr("countsplit._core.subsample._MAX_CELLS", 250)
    adata = small()
    adata.obs["age"] = np.random.default_rng(0).random(adata.n_obs)
    run(adata, "genes", covariates="age")
    assert correlations(adata).max(axis=0).min() > 0.85
    assert rates([with_truth(adata)])["own top 10"] == 1


def test_an_empty_cell_has_no_usage(holdout):
    adata = small()
    adata.X = sparse.csr_matrix(adata.X.multiply(np.arange(adata.n_obs)[:, None] > 0))
    run(adata, holdout, n_programs=3)
    assert list(np.flatnonzero(adata.obs[NAMES].isna().any(axis=1))) == [0]
    assert rates([with_truth(adata)])["own top 10"] == 1


def test_tables_survive_saving(fitted, round_trip):
    saved = round_trip(fitted)
    for table in ("programs", "usages", "loadings", "curve"):
        before, after = (cs.get.programs(adata, table=table) for adata in (fitted, saved))
        pd.testing.assert_frame_equal(before, after, check_dtype=False)
    pd.testing.assert_frame_equal(cs.get.results(saved), cs.get.results(fitted), check_dtype=False)


def test_plots(fitted):
    genes = [label.get_text() for label in cs.pl.programs(fitted, n_genes=2).get_xticklabels()]
    assert list(fitted.var.loc[genes, "owner"]) == list(correlations(fitted).argmax(axis=1).repeat(2))
    assert cs.pl.programs(fitted, kind="curve").get_title() == "Best: 3"
    assert "programs_1" in cs.pl.volcano(fitted, "programs_1").get_title()
    assert [text.get_text() for text in cs.pl.qq(fitted).get_legend().get_texts()] == NAMES
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_programs": 1}, "at least 2"),
        ({"n_programs": 100}, "too few for 100 programs"),
        ({"layer": "train"}, "takes no layer"),
        ({"sample_key": "batch"}, "fewer than 3 samples"),
        ({"batch_key": "batch", "covariates": "twin"}, "confounded"),
    ],
)
def test_bad_input_changes_nothing(split, unchanged, options, message):
    split.obs["twin"] = split.obs["batch"]
    with unchanged(split), pytest.raises(ValueError, match=message):
        cs.tl.programs(split, **options)


def test_an_unsplit_object_is_refused(unsplit):
    with pytest.raises(ValueError, match=r"cs\.pp\.split"):
        cs.tl.programs(unsplit)


def test_stimulated_cells_use_an_interferon_program(real_data):
    adata = run(ad.read_h5ad(real_data / "kang_conditions.h5ad"))
    tops = cs.get.results(adata).groupby("group", observed=True).head(10)
    hits = tops[tops["names"].isin(["ISG15", "ISG20", "IFI6", "MX1", "IFIT1", "IFIT3"])][
        "group"
    ].value_counts()
    assert hits.iloc[0] >= 5
    usage = adata.obs.groupby("condition", observed=True)[hits.index[0]].mean()
    assert usage["stim"] > 3 * usage["ctrl"]
