"""`agreement`, `stability` and the report, for an ordering in place of clusters."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import countsplit as cs

TIME = "train_pseudotime"


def ordered(share, **options):
    adata = cs.datasets.simulate(400, 200, n_types=1, gradient_share=share, gradient_logfoldchange=3)
    cs.pp.split(adata)
    cs.tl.pseudotime(adata, **options)
    return adata


def agreement(adata, column=TIME, **options):
    cs.tl.agreement(adata, column, **options)
    return cs.get.agreement(adata)["correlation"].item()


@pytest.mark.parametrize("method", ["svm", "recluster"])
def test_a_gradient_is_reproduced_and_noise_is_not(method):
    assert agreement(ordered(0.3), method=method) > 0.85
    assert agreement(ordered(0), method=method) < 0.2


def test_the_baseline_reproduces_noise():
    assert agreement(ordered(0), method="intradataset") > 0.9


def test_a_repeat_starts_at_the_recorded_root():
    adata = ordered(0.3)
    cs.tl.pseudotime(adata, root=int((adata.obs["true_time"] - 0.5).abs().argmin()), key_added="outwards")
    assert abs(adata.obs["outwards"].corr(adata.obs[TIME])) < 0.6
    assert agreement(adata, "outwards", method="recluster") > 0.5
    assert agreement(adata, "outwards") > 0.5


def test_a_function_is_repeated_only_if_it_is_passed_again():
    def totals(train):
        return np.sqrt(np.ravel(train.X.sum(axis=1)))

    adata = ordered(0, method=totals)
    with pytest.raises(ValueError, match="clusterer="):
        cs.tl.stability(adata, TIME)
    assert agreement(adata, method="recluster", clusterer=totals) > 0.5


def test_stability_finds_the_genes_of_a_gradient(round_trip):
    adata = ordered(0.3)
    cs.tl.stability(adata, TIME, n_repeats=3)
    adata = round_trip(adata)
    assert cs.get.stability(adata)["correlation"].min() > 0.9
    assert adata.obs[f"{TIME}_stability"].mean() > 0.6
    closeness = adata.obs[[TIME, f"{TIME}_consensus"]].corrwith(adata.obs["true_time"], method="spearman")
    assert abs(closeness.iloc[1]) > abs(closeness.iloc[0])
    genes = cs.get.stability(adata, table="markers").set_index("names").join(adata.var)
    moving = (genes["true_gradient"] != 0) & (genes["true_mean"] > 1)
    assert (genes["pvals_adj"] < 0.05)[moving].mean() > 0.9
    assert (genes["pvals_adj"] < 0.05)[genes["true_gradient"] == 0].sum() <= 1
    errors = genes["logfoldchanges"] * np.sign(closeness.iloc[0]) - genes["true_gradient"]
    assert errors[moving].abs().median() < 0.4


def test_an_ordering_of_noise_is_unstable():
    adata = ordered(0)
    cs.tl.stability(adata, TIME, n_repeats=3)
    assert cs.get.stability(adata)["correlation"].max() < 0.5
    assert cs.get.stability(adata, table="markers")["frequency"].max() == 0


def test_the_report_shows_what_was_run(tmp_path):
    adata = ordered(0.3)
    adata.var_names = [f"<b>{name}" for name in adata.var_names]
    cs.report(adata, tmp_path / "empty.html")
    assert "No genes were tested" in (tmp_path / "empty.html").read_text("utf-8")
    cs.tl.glm(adata, f"~ {TIME}")
    correlation = agreement(adata)
    cs.tl.stability(adata, TIME, n_repeats=2, markers=False)
    cs.report(adata, tmp_path / "full.html")
    page = (tmp_path / "full.html").read_text("utf-8")
    assert f"{len(cs.get.results(adata, pval_cutoff=0.05))} genes change" in page
    assert f"<strong>{correlation:.2f}</strong>" in page
    assert page.count("<img") == 3
    assert "<b>" not in page
    assert not plt.get_fignums()


def test_lineages_are_repeated_and_reported(tmp_path):
    adata = cs.datasets.simulate_lineages(600, 300, gene_share=0.15)
    cs.pp.split(adata)
    cs.tl.lineages(adata, groupby="stage", root="stem", tests="ends")
    del adata.obs["stage"]
    cs.tl.stability(adata, "lineages_time", n_repeats=2, markers=False)
    assert cs.get.stability(adata)["correlation"].min() > 0.85
    cs.report(adata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "along the 2 lineage(s)" in page
    assert page.count("<img") == 3
