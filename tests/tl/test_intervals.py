import numpy as np
import pandas as pd
import pytest
from scenarios import noise

import countsplit as cs

EFFECTS = np.concatenate([np.resize([-2, -0.7, 0.3, 0.7, 2, 4, 1, -0.3], 80), np.zeros(320)])
CALLS = {
    "rest": lambda adata, **known: cs.tl.rank_genes_groups(adata, "group", groups="a", **known),
    "covariate": lambda adata, **known: cs.tl.rank_genes_groups(
        adata, "group", groups="a", covariates="plate", **known
    ),
    "slope": lambda adata, **known: cs.tl.glm(adata, "~ dose", **known),
}


def split_groups(seed, n_first):
    first = np.arange(800) < n_first
    adata = noise(np.random.default_rng(seed), 800, 400, effects=np.outer(first, EFFECTS))
    adata.obs = adata.obs.assign(
        group=np.where(first, "a", "b"), dose=first + np.linspace(0, 1e-6, 800), plate=["x", "y"] * 400
    )
    cs.pp.split(adata, rng=seed)
    return adata


def by_gene(adata):
    return cs.get.results(adata).set_index("names").loc[adata.var_names]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("n_first", [15, 400])
def test_intervals_cover_and_agree_with_the_test(call, n_first):
    tables = []
    for seed in range(8):
        adata = split_groups(seed, n_first)
        CALLS[call](adata, assume_independent=True)
        tables.append(by_gene(adata).assign(truth=EFFECTS / np.log(2), total=adata.layers["test"].sum(0).A1))
    table = pd.concat(tables)
    assert ((table["ci_low"] > 0) | (table["ci_high"] < 0)).equals(table["pvals"] < 0.05)
    assert table["logfoldchanges"].between(table["ci_low"], table["ci_high"]).all()
    table = table.query("total >= 20")
    covered = table["truth"].between(table["ci_low"], table["ci_high"])
    assert 0.93 <= covered[table["truth"] == 0].mean() <= 0.97
    # Only 600 markers, so two standard errors are added.
    assert 0.915 <= covered[table["truth"] != 0].mean() <= 0.985


def test_naming_the_only_other_group_changes_nothing():
    adata = split_groups(0, 30)
    CALLS["rest"](adata, assume_independent=True)
    expected = by_gene(adata)
    CALLS["rest"](adata, assume_independent=True, reference="b")
    pd.testing.assert_frame_equal(by_gene(adata), expected)


def test_a_formula_gives_the_same_intervals():
    adata = split_groups(0, 100)
    options = {"assume_independent": True, "size_factors": False}
    CALLS["rest"](adata, **options)
    expected = by_gene(adata).query("not unbounded")[["ci_low", "ci_high"]]
    cs.tl.glm(adata, "~ I(group == 'a')", key_added="rank_genes_groups", **options)
    np.testing.assert_allclose(by_gene(adata).loc[expected.index, expected.columns], expected, atol=0.03)


def test_a_theta_that_is_far_too_small_does_not_blur_a_clear_marker():
    adata = split_groups(0, 15)
    adata.var["theta"] = 0.01
    CALLS["rest"](adata, assume_independent=True)
    markers = by_gene(adata)[(EFFECTS == 4) & (adata.X.mean(axis=0).A1 > 1)]
    assert (markers["ci_low"] > 2).all()


def test_a_spline_reports_the_change_that_counts_can_show():
    time, effects = np.linspace(0, 1, 1000), np.zeros((1000, 100))
    effects[:, :10], effects[:700, 10:20] = 2 * time[:, None], -np.inf
    adata = noise(np.random.default_rng(0), 1000, 100, log_mean=2, theta=10, effects=effects)
    adata.obs["time"] = time
    cs.pp.split(adata)
    cs.tl.glm(adata, "~ bs(time, df=4)", assume_independent=True)
    changes = by_gene(adata)["logfoldchanges"]
    assert changes[:10].median() == pytest.approx(2 / np.log(2), abs=0.3)
    # A gene that switches on rises from half a count in 700 cells to its level in the others.
    switched = np.log2(adata.layers["test"][700:, 10:20].mean(axis=0).A1 * 700 / 0.5)
    np.testing.assert_allclose(changes[10:20], switched, atol=2)


def test_a_slope_that_runs_off_gets_a_stand_in_that_counts_can_show():
    adata = noise(np.random.default_rng(0), 600, 100)
    adata.X = adata.X.toarray()
    adata.X[:, 0] = np.where(np.arange(600) == 599, 20, 0)
    adata.obs["time"] = np.linspace(0, 1, 600)
    cs.pp.split(adata, model="poisson")
    cs.tl.glm(adata, "~ time", assume_independent=True)
    assert by_gene(adata)["unbounded"].iloc[0]
    assert 5 < by_gene(adata)["logfoldchanges"].iloc[0] < 16
