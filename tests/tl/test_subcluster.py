"""Subclusters, excluded genes, and what a clustering leaves for scanpy."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scenarios import noise
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import countsplit as cs

KEY, HALVE = "train_cluster", {"method": "kmeans", "n_clusters": 2}


@pytest.fixture(scope="module")
def _nested():
    """The first of two types has two kinds, and the first of those two states."""
    leaves, effects = np.repeat(np.arange(4), [100, 100, 200, 300]), np.zeros((700, 300))
    for cells, first, size in ((leaves < 3, 0, 3.0), (leaves < 2, 60, 2.0), (leaves < 1, 100, 1.2)):
        effects[cells, first : first + 30] = size
    adata = noise(np.random.default_rng(0), 700, 300, 0.5, theta=5.0, effects=effects)
    adata.obs["leaf"], adata.obs["batch"] = leaves, np.where(np.arange(700) % 2, "a", "b")
    cs.pp.split(adata)
    cs.tl.cluster(adata, **HALVE)
    return adata


@pytest.fixture
def nested(_nested):
    yield _nested.copy()
    plt.close("all")


def go_down(adata, **options):
    for _ in range(2):
        cs.tl.cluster(adata, restrict_to=(KEY, adata.obs[KEY].iloc[0]), **HALVE, **options)


def test_subclusters_to_any_depth_are_accepted_by_every_tool(nested, round_trip):
    go_down(nested, batch_key="batch")
    adata = round_trip(nested)
    assert [name.count(",") for name in adata.obs[KEY].iloc[[0, 250, -1]]] == [2, 1, 0]
    assert adjusted_rand_score(adata.obs["leaf"], adata.obs[KEY]) > 0.95
    for tool in (cs.tl.rank_genes_groups, cs.tl.diagnose, cs.tl.audit, cs.tl.refine):
        tool(adata, KEY)
    cs.tl.agreement(adata, KEY, method="recluster")
    cs.tl.stability(adata, f"{KEY}_refined", n_repeats=2)
    assert adata.uns["agreement"]["ari"] > 0.9
    assert cs.get.stability(adata)["jaccard"].min() > 0.85
    assert len(cs.pl.cluster(adata).get_legend().get_texts()) == 4


def test_subclusters_are_those_of_the_subset(nested):
    inside = nested[nested.obs[KEY] == "0"].copy()
    cs.tl.cluster(inside)
    cs.tl.cluster(nested, restrict_to=(KEY, ["0"]), key_added="fine")
    expected = ("0," + inside.obs[KEY].astype(str)).reindex(nested.obs_names, fill_value="1")
    assert nested.obs["fine"].tolist() == expected.tolist()


def test_subclusters_of_noise_are_not_stable(nested):
    cs.tl.cluster(nested, restrict_to=(KEY, "1"), method="kmeans", n_clusters=3)
    cs.tl.stability(nested, KEY, n_repeats=3)
    assert cs.get.stability(nested)["recovered"].tolist() == [1, 0, 0, 0]


def test_known_labels_and_functions_can_be_parents(nested):
    with pytest.raises(ValueError, match="assume_independent"):
        cs.tl.cluster(nested, restrict_to=("leaf", [0, 1]))
    cs.tl.cluster(nested, restrict_to=("leaf", [0, 1]), assume_independent=True, key_added="fine", **HALVE)
    cs.tl.stability(nested, "fine", n_repeats=2, markers=False)
    assert list(nested.obs["fine"].cat.categories) == ["0-1,0", "0-1,1", "2", "3"]
    assert cs.get.stability(nested)["jaccard"].min() > 0.85

    def gate(train):
        return train.X[:, :30].sum(axis=1).A1 / train.X.sum(axis=1).A1 > 0.3

    cs.tl.cluster(nested, method=gate)
    cs.tl.cluster(nested, restrict_to=(KEY, "True"), **HALVE)
    with pytest.raises(ValueError, match="clusterer="):
        cs.tl.stability(nested, KEY)
    cs.tl.stability(nested, KEY, n_repeats=2, markers=False, clusterer=gate)
    assert cs.get.stability(nested)["jaccard"].min() > 0.85


def test_excluded_genes_shape_nothing_and_are_still_tested(nested):
    nested.var["main"] = np.arange(300) < 30
    without = nested[:, ~nested.var["main"]].copy()
    cs.tl.cluster(without, **HALVE)
    for genes in ("main", nested.var["main"].to_numpy(), [*nested.var_names[:30], "absent"]):
        cs.tl.cluster(nested, exclude_genes=genes, **HALVE)
        assert nested.obs[KEY].equals(without.obs[KEY])
    assert adjusted_rand_score(nested.obs["leaf"] < 2, nested.obs[KEY]) > 0.95
    cs.tl.rank_genes_groups(nested, KEY)
    assert cs.get.results(nested).query("names == '0'")["pvals_adj"].max() < 0.05
    cs.tl.stability(nested, KEY, n_repeats=2, markers=False)
    assert cs.get.stability(nested)["jaccard"].min() > 0.9
    cs.tl.cluster(nested, exclude_genes="main", method=lambda train: np.full(train.n_obs, train.n_vars))
    assert set(nested.obs[KEY]) == {"270"}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_scanpy_can_use_the_graph(nested, round_trip):
    cs.tl.cluster(nested)
    adata = round_trip(nested)
    expected = (
        NearestNeighbors(n_neighbors=19).fit(adata.obsm["X_train_pca"]).kneighbors_graph(mode="distance")
    )
    np.testing.assert_allclose(adata.obsp["train_distances"].sum(axis=1), expected.sum(axis=1), rtol=1e-3)
    sc.tl.paga(adata, KEY, neighbors_key="train_neighbors")
    first, last = adata.obs[KEY].cat.codes.iloc[[0, -1]]
    assert adata.uns["paga"]["connectivities"][first, last] == 0
    cs.pp.split(adata, rng=1)
    assert not adata.obsp
    assert "train_neighbors" not in adata.uns


def test_each_key_keeps_its_own_embedding_and_graph(nested):
    cs.tl.cluster(nested)
    before = nested.copy()
    cs.tl.cluster(nested, n_pcs=5, n_neighbors=10, key_added="few")
    np.testing.assert_array_equal(nested.obsm["X_train_pca"], before.obsm["X_train_pca"])
    assert nested.obsp["train_distances"].nnz == 19 * 700
    assert nested.obsp["few_distances"].nnz == 9 * 700
    for key, basis in ((KEY, "X_train_pca"), ("few", "X_few_pca")):
        drawn = cs.pl.cluster(nested, key).collections[0].get_offsets()
        np.testing.assert_allclose(np.sort(drawn[:, 0]), np.sort(nested.obsm[basis][:, 0]))
    cs.tl.cluster(nested, key_added="few", **HALVE)
    assert set(nested.obsp) == {"train_connectivities", "train_distances"}


def test_a_functions_own_embedding_is_kept(nested):
    def pipeline(train):
        train.obsm["X_mine"] = np.log1p(train.X[:, :3].toarray())
        return pd.Series(train.obsm["X_mine"].sum(axis=1) > 4)

    cs.tl.cluster(nested, method=pipeline, key_added="own")
    np.testing.assert_array_equal(
        nested.obsm["X_own_mine"], np.log1p(nested.layers["train"][:, :3].toarray())
    )
    assert cs.pl.cluster(nested, "own").get_xlabel() == "Train mine 1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"restrict_to": KEY}, "a column and its labels"),
        ({"restrict_to": (KEY, ["7"])}, "Its labels are"),
        ({"restrict_to": (KEY, "0"), "umap": True}, "parent's embedding"),
        ({"exclude_genes": ["MT-CO1"]}, "none of its entries"),
        ({"exclude_genes": [True]}, "needs 300 values"),
        ({"exclude_genes": np.ones(300, bool)}, "leaves no gene"),
    ],
)
def test_refusals(nested, unchanged, options, message):
    with unchanged(nested), pytest.raises(ValueError, match=message):
        cs.tl.cluster(nested, **options)


def test_subclusters_keep_the_batches_and_excluded_genes_of_their_parent(split):
    shuffled = pd.Series(np.arange(split.n_vars) < 10, split.var_names).sort_values()
    cs.tl.cluster(split, batch_key="batch", exclude_genes=shuffled)
    options = {"restrict_to": ("train_cluster", ["0", "1"]), "resolution": 2}
    cs.tl.cluster(split, key_added="plain", **options)
    cs.tl.cluster(split, key_added="told", batch_key="batch", exclude_genes=split.var_names[:10], **options)
    cs.tl.cluster(split, key_added="without", batch_key=[], exclude_genes=[], **options)
    assert list(split.obs["plain"]) == list(split.obs["told"]) != list(split.obs["without"])
