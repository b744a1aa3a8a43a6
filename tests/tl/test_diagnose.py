import anndata as ad
import numpy as np
import pandas as pd
import pytest

import countsplit as cs


def diagnosed(adata, **split):
    cs.pp.split(adata, **split)
    cs.tl.cluster(adata, method="kmeans", n_clusters=3)
    cs.tl.diagnose(adata, "train_cluster")
    return adata.uns["diagnose"]


@pytest.fixture
def adata():
    return cs.datasets.simulate(600, 300)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_types": 1},
        {"theta_by_type": True},
        {"gradient_share": 0.3},
        {"depth_sd": 0.8},
        {"n_cells": 100},
        {"n_cells": 6000, "n_genes": 100},
        {"n_genes": 40},
    ],
    ids=str,
)
def test_only_wrong_splits_are_flagged(options):
    adata = cs.datasets.simulate(**{"n_cells": 600, "n_genes": 300} | options)
    theta = adata.var["true_theta"].to_numpy()
    good = diagnosed(adata)
    assert good["flagged"] is False
    assert good["conclusive"]
    wrong = {
        "Poisson": {"model": "poisson"},
        "too large": {"theta": 4 * theta},
        "too small": {"theta": theta / 4},
    }
    for words, split in wrong.items():
        result = diagnosed(adata, **split)
        assert result["flagged"] is True
        assert words in result["verdict"]


@pytest.mark.parametrize("model", ["poisson", "nb"])
def test_either_split_of_poisson_counts_is_good(model):
    assert not diagnosed(cs.datasets.simulate(1000, 500, theta=np.inf), model=model)["flagged"]


@pytest.mark.parametrize("split", [{}, {"epsilon": 0.8}, {"n_folds": 3}], ids=str)
@pytest.mark.parametrize("factor", [0.25, 1, 4])
def test_ratio_recovers_the_error_in_theta(factor, split):
    adata = cs.datasets.simulate(600, 300, theta=3)
    # The covariance is proportional to the ratio less one.
    excess = diagnosed(adata, theta=3 * factor, **split)["theta_ratio"] - 1
    assert excess == pytest.approx(factor - 1, rel=0.15, abs=0.1)


def test_scores_are_standard_normal_despite_depth_and_selection():
    adata = cs.datasets.simulate(900, 1000, n_types=1, depth_sd=0.8)
    diagnosed(adata, theta="true_theta")
    assert np.nanmean(adata.varm["diagnose_scores"]) == pytest.approx(0, abs=0.1)
    assert np.nanstd(adata.varm["diagnose_scores"]) == pytest.approx(1, abs=0.1)


def test_correlations_match_numpy_and_follow_subsetting(adata):
    cs.pp.split(adata, model="poisson")
    adata.obs.loc[adata.obs_names[:50], "cell_type"] = np.nan
    cs.tl.diagnose(adata, "cell_type", assume_independent=True, size_factors=False)
    part = adata[adata.obs["cell_type"] == "type_1", adata.var["true_mean"] > 5]
    train, test = (part.layers[name].toarray().T for name in ("train", "test"))
    expected = [np.corrcoef(*pair)[0, 1] for pair in zip(train, test, strict=True)]
    np.testing.assert_allclose(part.varm["diagnose_correlations"][:, 1], expected, atol=1e-9)


def test_one_bad_cluster_is_named():
    parts = {"calm": cs.datasets.simulate(800, 300, n_types=1, theta=10)}
    parts["noisy"] = cs.datasets.simulate(200, 300, n_types=1, theta=1)
    adata = ad.concat(parts, label="kind", index_unique="-")
    cs.pp.split(adata, theta=10)
    cs.tl.diagnose(adata, "kind", assume_independent=True)
    assert adata.uns["diagnose"]["clusters"]["flagged"].to_dict() == {"calm": False, "noisy": True}
    assert "noisy" in adata.uns["diagnose"]["verdict"]


def test_tiny_clusters_are_inconclusive(adata):
    cs.pp.split(adata, model="poisson")
    adata.obs["few"] = np.arange(adata.n_obs) // 4
    cs.tl.diagnose(adata, "few", assume_independent=True)
    assert not adata.uns["diagnose"]["conclusive"]
    assert "too few" in adata.uns["diagnose"]["verdict"]


def test_foreign_labels_are_refused(adata):
    cs.pp.split(adata, theta=5)
    with pytest.raises(ValueError, match="assume_independent"):
        cs.tl.diagnose(adata, "cell_type")
    assert "diagnose" not in adata.uns


def test_lazy_input_and_saving(adata, tmp_path):
    lazy = cs.datasets.simulate(600, 300, chunks=250)
    for data in (adata, lazy):
        cs.pp.split(data, theta=5)
        data.obs["type"] = data.obs["cell_type"].cat.rename_categories({"type_0": "CD4/CD8"})
        cs.tl.diagnose(data, "type", assume_independent=True)
    np.testing.assert_allclose(lazy.varm["diagnose_scores"], adata.varm["diagnose_scores"])
    adata.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad").uns["diagnose"]
    assert saved["verdict"] == adata.uns["diagnose"]["verdict"]
    pd.testing.assert_frame_equal(
        saved["clusters"], adata.uns["diagnose"]["clusters"], check_index_type=False
    )


@pytest.mark.parametrize(
    "name", ["pbmc3k_raw", "zheng_sorted_pbmc", "plasmodium_readcounts", "deng_readcounts"]
)
def test_real_data(real_data, name):
    adata = ad.read_h5ad(real_data / f"{name}.h5ad")
    assert not diagnosed(adata)["flagged"]
    assert diagnosed(adata, model="poisson")["flagged"]


def test_a_later_estimate_does_not_pass_for_the_theta_of_the_split():
    adata = cs.datasets.simulate(1000, 300, theta=4)
    before = diagnosed(adata, theta=10)
    assert before["flagged"]
    for seed in (0, 1):
        cs.pp.overdispersion(adata, rng=seed)
        cs.tl.diagnose(adata, "train_cluster")
        assert adata.uns["diagnose"]["theta_ratio"] == pytest.approx(before["theta_ratio"])
    assert not diagnosed(adata)["flagged"]
    assert "countsplit_split_theta" not in adata.varm


def test_batches_that_were_allowed_for_are_no_covariance():
    adata = cs.datasets.simulate(900, 300, n_types=2, n_batches=3, batch_sd=0.8, theta=10)
    cs.pp.overdispersion(adata, covariates="batch")
    cs.pp.split(adata)
    cs.tl.cluster(adata, batch_key="batch", method="kmeans", n_clusters=2)
    cs.tl.diagnose(adata, "train_cluster")
    assert 0.8 < adata.uns["diagnose"]["theta_ratio"] < 1.25
    del adata.obs["batch"]
    cs.tl.diagnose(adata, "train_cluster")
    assert adata.uns["diagnose"]["flagged"]
