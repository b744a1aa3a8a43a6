"""What a split writes, what it refuses, and which layers it may replace."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import sparse

import countsplit as cs


@st.composite
def count_arrays(draw):
    dtype = np.dtype(draw(st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])))
    largest = 2**24 if dtype.kind == "f" else min(np.iinfo(dtype).max, 2**40)
    values = st.integers(0, 3) | st.integers(0, largest) | st.just(largest)
    return draw(hnp.arrays(dtype, hnp.array_shapes(min_dims=2, max_dims=2, max_side=7), elements=values))


def buffers(matrix):
    return [matrix.data, matrix.indices, matrix.indptr] if sparse.issparse(matrix) else [matrix]


def layers(adata):
    return {name for name in adata.layers if name is not None}


@given(
    x=count_arrays(),
    theta=st.floats(0, allow_nan=False),
    weights=st.lists(st.floats(1e-4, 1), min_size=2, max_size=5),
    seed=st.integers(0, 2**64),
)
def test_folds_are_exact_parts_in_the_same_container(container, dense, x, theta, weights, seed):
    adata, plain = ad.AnnData(container(x.copy())), ad.AnnData(x.astype(float))
    for each in (adata, plain):
        cs.pp.split(each, theta=theta, epsilon=np.divide(weights, sum(weights)), rng=seed)
    folds = {name: adata.layers[name] for name in layers(adata)}
    assert len(folds) == len(weights)
    np.testing.assert_array_equal(dense(adata.X), x)
    np.testing.assert_array_equal(sum(dense(fold).astype(np.int64) for fold in folds.values()), x)
    seen = buffers(adata.X)
    for name, fold in folds.items():
        assert (type(fold), fold.dtype) == (type(adata.X), x.dtype)
        assert fold.min() >= 0
        np.testing.assert_array_equal(dense(fold), plain.layers[name])
        if sparse.issparse(fold):
            assert fold.data.all()
            assert fold.has_canonical_format
        assert not any(np.shares_memory(part, other) for part in buffers(fold) for other in seen)
        seen += buffers(fold)


def test_sparse_counts_stay_sparse():
    adata = ad.AnnData(sparse.eye(200_000, format="csr") * 4)  # 320 GB if dense
    cs.pp.split(adata, theta=2)
    assert adata.layers["train"].sum() + adata.layers["test"].sum() == 800_000


def test_equal_folds(unsplit):
    cs.pp.split(unsplit, model="poisson", n_folds=5)
    shares = [unsplit.layers[f"fold_{index}"].sum() / unsplit.X.sum() for index in range(5)]
    np.testing.assert_allclose(shares, 0.2, atol=0.003)


def test_theta_by_array_column_or_gene_name(unsplit):
    theta = unsplit.var["true_theta"]
    trains = []
    for given_as in (theta.to_numpy(), list(theta), "true_theta", theta[::-1]):
        cs.pp.split(unsplit, theta=given_as)
        np.testing.assert_array_equal(unsplit.var["theta"], theta)
        trains.append(unsplit.layers["train"])
    assert all((train != trains[0]).nnz == 0 for train in trains)


def test_a_theta_series_must_hold_each_gene_once(unsplit, unchanged):
    theta, gene = unsplit.var["true_theta"], unsplit.var_names[7]
    faults = {
        "lacks 1 of the 200 genes, such as": theta.drop(gene),
        "several values for": pd.concat([theta, theta[[gene]]]),
        "NaN, .* for 1 of the 200 genes, such as": theta.mask(theta.index == gene),
    }
    for message, faulty in faults.items():
        with unchanged(unsplit), pytest.raises(ValueError, match=f"{message} '{gene}'"):
            cs.pp.split(unsplit, theta=faulty)
    cs.pp.split(unsplit, theta=pd.concat([pd.Series(np.nan, ["other", "other"]), theta]))
    np.testing.assert_array_equal(unsplit.var["theta"], theta)


@pytest.mark.parametrize(
    ("value", "dtype"), [(np.nan, float), (-1, float), (pd.NA, "Float64"), ("a", object)]
)
def test_a_bad_value_in_the_theta_column_is_named(clustered, unchanged, value, dtype):
    gene = clustered.var_names[7]
    clustered.var["theta"] = clustered.var["theta"].astype(dtype)
    clustered.var.loc[gene, "theta"] = value
    message = rf"adata.var\['theta'\] is NaN, .* for 1 of the 200 genes, such as '{gene}'"
    with unchanged(clustered):
        with pytest.raises(ValueError, match=message):
            cs.pp.split(clustered, theta="theta")
        with pytest.raises(ValueError, match=f"{message}.*cs.pp.overdispersion"):
            cs.tl.rank_genes_groups(clustered, "train_cluster")
    cs.pp.overdispersion(clustered)
    cs.tl.rank_genes_groups(clustered, "train_cluster")
    assert cs.get.results(clustered)["pvals"].notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "zinb"}, "'nb' or 'poisson'"),
        ({"model": "poisson", "theta": 2}, "no theta"),
        ({"theta": -1}, "negative or NaN"),
        ({"theta": np.nan}, "negative or NaN"),
        ({"theta": pd.Series({"unknown": 1.0})}, "lacks 200 of the 200 genes"),
        ({"theta": [1, 2]}, "each of 200 genes"),
        ({"theta": "size"}, "no column 'size'"),
        ({"epsilon": 0}, "between 0 and 1"),
        ({"epsilon": np.nan}, "between 0 and 1"),
        ({"epsilon": [0.5, 0.4]}, "sum to 0.9"),
        ({"epsilon": [0.5, 0.5], "n_folds": 3}, "one share per fold"),
        ({"epsilon": 0.8, "n_folds": 3}, "one share per fold"),
        ({"n_folds": 1}, "at least 2"),
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"layer": "train"}, "cs.get.fold"),
        ({"prefix": "a/"}, "without '/'"),
        ({"rng": -1}, "non-negative"),
        ({"rng": np.random.RandomState(0)}, "Generator"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options(clustered, unchanged, options, message):
    with unchanged(clustered), pytest.raises((ValueError, KeyError), match=message):
        cs.pp.split(clustered, **options)


@pytest.mark.parametrize(
    ("value", "cause"), [(-1, "negative"), (0.5, "fractional"), (np.nan, "NaN"), (np.inf, "infinite")]
)
@pytest.mark.parametrize("function", [cs.pp.split, cs.pp.overdispersion])
def test_one_bad_value_is_found(container, unchanged, function, value, cause):
    x = np.ones((30, 40))
    x[-1, -1] = value
    adata = ad.AnnData(np.ones_like(x), layers={"umis": container(x)})
    with unchanged(adata), pytest.raises(ValueError, match=rf"layers\['umis'\].*{cause}"):
        function(adata, layer="umis")


def test_a_bad_value_in_the_last_block_is_found():
    x = sparse.eye(5000, format="csr")
    x.data[-1] = 1.000001
    with pytest.raises(ValueError, match=r"adata\.X.*fractional"):
        cs.pp.split(ad.AnnData(x), theta=1)


class TestOwnership:
    def test_a_new_split_replaces_all_earlier_folds(self, split, round_trip):
        adata = round_trip(split)[::2, ::-3].copy()
        adata.layers["mine"] = adata.X * 2
        cs.pp.split(adata, n_folds=3)
        assert layers(adata) == {"mine", "fold_0", "fold_1", "fold_2"}
        cs.pp.split(adata)
        assert layers(adata) == {"mine", "train", "test"}

    @pytest.mark.parametrize("change", ["new counts", "other layer", "normalised", "fold deleted"])
    def test_folds_are_recognised_after(self, split, change):
        adata = split if change == "new counts" else split[:200, :150].copy()
        adata.layers["counts"] = adata.X * (2 if change in ("new counts", "other layer") else 1)
        if change in ("new counts", "normalised"):
            adata.X = adata.X * 0.37
        if change == "fold deleted":
            del adata.layers["test"]
        cs.pp.split(adata, layer="counts", theta=3)
        assert (adata.layers["train"] + adata.layers["test"] != adata.layers["counts"]).nnz == 0

    @pytest.mark.parametrize("name", ["train", "test"])
    def test_a_users_layer_is_kept(self, unsplit, unchanged, name):
        mine = unsplit.layers[name] = unsplit.X * 2
        with unchanged(unsplit), pytest.raises(ValueError, match=f"{name}.*prefix="):
            cs.pp.split(unsplit)
        cs.pp.split(unsplit, prefix="cs_")
        assert (unsplit.layers[name] != mine).nnz == 0
        assert (unsplit.layers[f"cs_{name}"] != cs.get.fold(unsplit, name).X).nnz == 0

    @pytest.mark.parametrize("factor", [2, 0.5])
    @pytest.mark.parametrize("test_deleted", [False, True])
    def test_a_layer_written_over_a_fold_is_kept(self, split, unchanged, factor, test_deleted):
        split.layers["train"] = split.X * factor
        if test_deleted:
            del split.layers["test"]
        with unchanged(split), pytest.raises(ValueError, match="Rename or delete"):
            cs.pp.split(split)
        cs.pp.split(split, n_folds=3)
        assert (split.layers["train"] != split.X * factor).nnz == 0

    def test_a_users_layer_is_kept_after_concatenation(self, unsplit, unchanged):
        unsplit.layers["train"] = unsplit.X * 2
        cs.pp.split(unsplit, prefix="cs_")
        joined = ad.concat([unsplit[:100], unsplit[100:]])
        with unchanged(joined), pytest.raises(ValueError, match="not made by countsplit"):
            cs.pp.split(joined)
        cs.pp.split(joined, prefix="cs_")
        assert (joined.layers["train"] != joined.X * 2).nnz == 0

    def test_a_users_theta_column_is_kept(self, unsplit):
        unsplit.var["theta"] = "angle"
        cs.pp.split(unsplit, model="poisson")
        assert set(unsplit.var["theta"]) == {"angle"}
        for _ in range(2):
            cs.pp.split(unsplit)
        assert list(unsplit.var.filter(like="theta_user")) == ["theta_user"]
        assert set(unsplit.var["theta_user"]) == {"angle"}

    def test_embeddings_of_the_old_train_layer_go(self, clustered, round_trip):
        adata = round_trip(clustered)
        adata.obsm["X_train_umap"] = np.zeros((300, 2))  # the user's own
        cs.pp.split(adata)
        assert "X_train_pca" in adata.obsm
        cs.pp.split(adata, rng=1)
        assert "X_train_pca" not in adata.obsm
        assert "X_train_umap" in adata.obsm
