import anndata as ad
import numpy as np
import pytest
from scipy.stats import spearmanr

import countsplit as cs


@pytest.fixture
def gradient():
    adata = cs.datasets.simulate(400, 300, n_types=1, gradient_share=0.3, gradient_logfoldchange=3)
    cs.pp.split(adata)
    return adata


def correlation(adata):
    return adata.obs["train_pseudotime"].corr(adata.obs["true_time"], method="spearman")


@pytest.mark.parametrize("method", ["pca", "dpt"])
def test_time_runs_from_the_root(gradient, method):
    cs.tl.pseudotime(gradient, method=method, root=gradient.obs["true_time"].idxmin())
    assert correlation(gradient) > 0.9
    assert gradient.obs["train_pseudotime"].agg(["min", "max"]).tolist() == pytest.approx([0, 1])
    cs.tl.pseudotime(gradient, method=method, root=gradient.obs["true_time"].argmax())
    assert correlation(gradient) < -0.9


@pytest.mark.parametrize("method", ["pca", "dpt"])
@pytest.mark.parametrize("n_lineages", [2, 3])
def test_time_rises_along_every_lineage(n_lineages, method):
    rng = np.random.default_rng(0)
    time, lineage = rng.random(600), rng.integers(n_lineages, size=600)
    slopes = rng.choice([-2, 0, 2], (n_lineages, 400), p=[0.15, 0.7, 0.15])
    adata = ad.AnnData(rng.poisson(rng.lognormal(0, 1, 400) * 2 ** (time[:, None] * slopes[lineage])))
    adata.obs["true_time"] = time
    cs.pp.split(adata)
    cs.tl.pseudotime(adata, method=method, root=time.argmin())
    found = adata.obs["train_pseudotime"]
    assert found.iloc[time.argmin()] == found.min() == 0
    assert found.nsmallest(3).max() < 0.1
    assert min(correlation(adata[lineage == each]) for each in range(n_lineages)) > 0.85


@pytest.mark.parametrize("term", ["train_pseudotime", "bs(train_pseudotime, df=4)"])
def test_finds_the_genes_on_the_gradient(gradient, term):
    cs.tl.pseudotime(gradient)
    cs.tl.glm(gradient, f"~ {term}")
    table = cs.get.results(gradient).set_index("names").join(gradient.var).query("true_mean > 1")
    assert (table.query("true_gradient != 0")["pvals_adj"] < 0.01).mean() > 0.9
    assert (table.query("true_gradient == 0")["pvals_adj"] < 0.01).mean() < 0.05


def test_batch_key_keeps_the_batch_out_of_time():
    def recovery(batch_sd, **options):
        # One data set varies by half of the margin below, so ten are averaged.
        found = []
        for seed in range(10):
            adata = cs.datasets.simulate(
                400, 300, n_types=1, gradient_share=0.2, n_batches=2, batch_sd=batch_sd, rng=seed
            )
            cs.pp.split(adata)
            cs.tl.pseudotime(adata, **options)
            found.append(abs(correlation(adata)))
        return sum(found) / len(found)

    assert recovery(1) < 0.5
    assert recovery(1, batch_key="batch") > recovery(0) - 0.03


def test_a_function_sees_train(gradient):
    cs.tl.pseudotime(gradient, method=lambda train: train.X[:, 0].toarray().ravel())
    assert list(gradient.obs["train_pseudotime"]) == list(gradient.layers["train"].toarray()[:, 0])


def test_cells_out_of_the_roots_reach_get_no_time():
    adata = cs.datasets.simulate(200, 200, n_types=2, marker_share=0.3, logfoldchange=4)
    cs.pp.split(adata)
    cs.tl.pseudotime(adata, method="dpt", root=0)
    types = adata.obs["cell_type"]
    assert list(adata.obs["train_pseudotime"].notna()) == list(types == types.iloc[0])
    cs.tl.glm(adata, "~ train_pseudotime")
    assert cs.get.results(adata)["pvals"].between(0, 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "slingshot"}, "'pca', 'dpt'"),
        ({"root": "nobody"}, "matches 0 cells"),
        ({"root": 300}, "matches 0 cells"),
        ({"method": lambda train: [1, 2]}, "one value per cell"),
        ({"method": lambda train: ["early"] * 300}, "cs.tl.cluster"),
        ({"method": len, "root": 0}, "root has no effect"),
    ],
)
def test_bad_options(split, unchanged, options, message):
    with unchanged(split), pytest.raises(ValueError, match=message):
        cs.tl.pseudotime(split, **options)


@pytest.mark.parametrize("method", ["pca", "dpt"])
def test_paul15_runs_between_the_erythroid_and_myeloid_ends(real_data, method):
    adata = ad.read_h5ad(real_data / "paul15.h5ad")
    cs.pp.split(adata)
    cs.tl.pseudotime(adata, method=method, root=adata[:, "Hba-a2"].layers["train"].argmax())
    assert adata.obs["train_pseudotime"].notna().all()
    cs.tl.glm(adata, "~ train_pseudotime")
    scores = cs.get.results(adata).set_index("names")["scores"]
    assert (scores[["Hba-a2", "Car1", "Klf1"]] < -5).all()
    assert (scores[["Mpo", "Elane", "Ctsg"]] > 5).all()
    cs.tl.glm(adata, "~ bs(train_pseudotime, df=4)")
    assert (cs.get.results(adata).set_index("names").loc[["Car1", "Mpo"], "pvals_adj"] < 1e-10).all()


@pytest.mark.parametrize("method", ["pca", "dpt"])
def test_paul15_matures_along_both_lineages_from_a_progenitor(real_data, method):
    adata = ad.read_h5ad(real_data / "paul15.h5ad")
    cs.pp.split(adata)
    types = adata.obs["cell_type"]
    for root in adata.obs_names[types == "CMP"][:3]:
        cs.tl.pseudotime(adata, method=method, root=root)
        times = adata.obs["train_pseudotime"]
        assert times[root] == times.min()
        assert times.groupby(types, observed=True).median().idxmin() == "CMP"
        for lineage, gene in (("erythroid", "Car1"), ("GMP", "Elane")):
            cells = adata[types.isin(["CMP", lineage])]
            counts = cells[:, gene].layers["test"].toarray().ravel()
            assert spearmanr(cells.obs["train_pseudotime"], counts).statistic > 0.4
