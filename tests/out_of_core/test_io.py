import json
import os
import subprocess
import sys
from collections import Counter
from importlib.metadata import version

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import countsplit as cs
from countsplit._blocks.dask import tasks
from countsplit._blocks.rows import block_height
from countsplit.io._sinks import CsrSink


def with_hook(adata, hook, chunks=(50, -1)):
    """Make X lazy, with a call of `hook` for each chunk that is computed."""

    def read(chunk, block_id=None):
        hook(block_id)
        return sparse.csr_matrix(chunk)

    adata.X = da.from_array(adata.X.toarray(), chunks).map_blocks(read, meta=adata.X[:0, :0])
    return adata


@pytest.mark.parametrize(
    ("form", "suffix"), [(np.asarray, ".h5ad"), (sparse.csc_matrix, ".h5ad"), (sparse.csr_matrix, ".zarr")]
)
def test_round_trip(counts, form, suffix, tmp_path, save, load, dense):
    counts.X = form(counts.X.toarray().astype(np.int32))
    counts.varm["loadings"] = np.eye(150, 2)
    counts.raw = counts
    counts = counts[:, :100].copy()
    counts.layers["scaled"] = np.sqrt(dense(counts.X))
    counts.obsp["graph"] = sparse.identity(400, format="csr")
    counts.uns["note"] = {"by": "me"}
    adata = cs.read_lazy(save(counts, tmp_path / f"in{suffix}"))
    assert all(isinstance(m, da.Array) for m in (adata.X, adata.layers["scaled"], adata.raw.X))
    for each in (adata, counts):
        each.obs["text"] = ["a", "b"] * 200
        cs.pp.split(each, theta=5)
    adata.layers["loaded"] = counts.layers["loaded"] = counts.X
    cs.write(adata, tmp_path / f"out{suffix}")
    assert adata.obs["text"].dtype != "category"

    written, reference = load(tmp_path / f"out{suffix}"), load(save(counts, tmp_path / f"reference{suffix}"))
    for table in (lambda a: a.obs, lambda a: a.var, lambda a: a.raw.var):
        pd.testing.assert_frame_equal(table(written), table(reference))
    np.testing.assert_equal(written.raw.varm["loadings"], np.eye(150, 2))
    np.testing.assert_equal(dict(written.uns), dict(reference.uns))
    pairs = [(written.layers[name], counts.layers[name]) for name in counts.layers]
    pairs += [
        (written.X, counts.X),
        (written.raw.X, counts.raw.X),
        (written.obsp["graph"], counts.obsp["graph"]),
    ]
    for ours, theirs in pairs:
        np.testing.assert_array_equal(dense(ours), dense(theirs), strict=True)
        assert sparse.issparse(ours) == sparse.issparse(theirs)


@pytest.mark.skipif(version("anndata").startswith("0.13."), reason="its setting asks for format 3")
def test_results_in_zarr_have_the_type_that_every_reader_knows(counts, tmp_path, load):
    cs.pp.split(counts, theta=5)
    cs.tl.cluster(counts, method="kmeans", n_clusters=2)
    cs.tl.rank_genes_groups(counts, "train_cluster")
    cs.write(counts, path := tmp_path / "out.zarr")
    assert not list(path.rglob("zarr.json"))
    stored = json.loads((path / "uns/rank_genes_groups/pvals/.zarray").read_text())
    assert stored["dtype"] == [["0", "<f8"], ["1", "<f8"]]
    pd.testing.assert_frame_equal(cs.get.results(load(path)), cs.get.results(counts))


def test_a_split_object_from_zarr_can_be_copied(counts, tmp_path):
    """Early releases of NumPy 2 crash on a deep copy of the strings that zarr returns."""
    cs.pp.split(counts, theta=5)
    cs.write(counts, path := tmp_path / "out.zarr")
    assert list(ad.read_zarr(path).copy().uns["countsplit"]["split"]["layers"]) == ["train", "test"]


def test_backed_object_stays_on_its_file(counts, suffix, tmp_path, save, load, dense, expected):
    adata = ad.read_h5ad(save(counts, tmp_path / "in.h5ad"), backed="r")
    cs.pp.split(adata)
    cs.write(adata, tmp_path / f"out{suffix}")
    np.testing.assert_equal(dense(load(tmp_path / f"out{suffix}").layers["test"]), expected["test"])
    assert adata.filename.name == "in.h5ad"


def test_no_x_and_empty_rows(suffix, tmp_path, dense):
    values = np.zeros((100, 3), "f4")
    values[60, 1] = 2
    layer = da.from_array(values, (10, 3)).map_blocks(sparse.csr_matrix)
    cs.write(ad.AnnData(layers={"counts": layer}, shape=values.shape), tmp_path / f"out{suffix}")
    adata = cs.read_lazy(tmp_path / f"out{suffix}")
    assert adata.X is None
    np.testing.assert_equal(dense(adata.layers["counts"]), values)


@pytest.mark.parametrize("chunks", [(7, -1), (90, 80), (-1, -1)])
def test_each_chunk_is_computed_once_for_all_folds(counts, chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_SPARSE_WINDOW", 5 * 150 * 100)
    reads = Counter()
    cs.pp.split(with_hook(counts, lambda place: reads.update([place]), chunks), theta=5, n_folds=4)
    reads.clear()
    cs.write(counts, tmp_path / "out.h5ad")
    assert list(reads.values()) == [1] * counts.X.npartitions


def test_more_than_two_billion_values(counts, suffix, tmp_path, save):
    """The first 2**31 - 5 values are never written, and neither format stores unwritten chunks."""
    n_before, shape, tail = 2**31 - 5, (40_000, 2**16), counts.X
    tail.resize(block_height(shape), shape[1])
    last = slice(shape[0] - tail.shape[0], shape[0])
    path = save(ad.AnnData(shape=shape), tmp_path / f"big{suffix}")
    root = h5py.File(path, "r+") if suffix == ".h5ad" else zarr.open_group(path, use_consolidated=False)
    sink = CsrSink(root, "X", shape, tail.dtype)
    sink.data.resize((n_before,))
    sink.indices.resize((n_before,))
    sink.append(last, tail)
    assert root["X/indptr"][-1] == n_before + tail.nnz > 2**31
    if suffix == ".h5ad":
        root.close()
    chunk = cs.read_lazy(path).X.blocks[-1]
    assert chunk.shape == tail.shape  # a taller chunk would load the two billion as well
    assert (chunk.compute() != tail).nnz == 0


def open_with_anndata(path):
    if path.suffix == ".zarr":
        return ad.AnnData(ad.experimental.read_elem_lazy(zarr.open_group(path, mode="r")["X"]))
    with h5py.File(path) as file:
        return ad.AnnData(ad.experimental.read_elem_lazy(file["X"]))


def open_with_dask(path):
    stored = h5py.File(path)["X"] if path.suffix == ".h5ad" else zarr.open_array(path / "X", mode="r")
    return ad.AnnData(da.from_array(stored, (200, -1)))


@pytest.mark.parametrize("opener", [cs.read_lazy, open_with_anndata, open_with_dask])
def test_the_source_is_refused(counts, opener, suffix, tmp_path, monkeypatch, save, contents):
    counts.X = counts.X.toarray() if opener is open_with_dask else counts.X
    source = save(counts, tmp_path / f"in{suffix}")
    (tmp_path / f"link{suffix}").symlink_to(source)
    (tmp_path / "alias").symlink_to(tmp_path / "real", target_is_directory=True)
    (tmp_path / "real").mkdir()
    adata = opener(tmp_path / f"link{suffix}")
    cs.pp.split(adata, theta=5)
    only_derived = cs.get.fold(adata[:100].copy())
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    for path in (source, source.name, f"link{suffix}", f"alias/../{source.name}", source / "layers/x.zarr"):
        with pytest.raises(ValueError, match="reads from"):
            cs.write(only_derived, path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_backed_file_and_a_folder_around_the_source_are_refused(counts, tmp_path, save):
    outer = save(counts, tmp_path / "outer.zarr")
    adata = ad.read_h5ad(save(counts, outer / "in.h5ad"), backed="r")
    for path in (outer, outer / "in.h5ad"):
        with pytest.raises(ValueError, match="reads from"):
            cs.write(adata, path, overwrite=True)


def test_overwriting(counts, suffix, tmp_path, load):
    path = tmp_path / f"out{suffix}"
    cs.write(counts, path)
    stale = cs.read_lazy(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        cs.write(counts, path)
    cs.write(counts[::-1], path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert (counts.X[::-1] != load(path).X).nnz == 0
    assert cs.read_lazy(path).X.name != stale.X.name
    with pytest.raises(OSError, match="changed since it was opened"):
        stale.X.compute()


@pytest.mark.parametrize("earlier", [False, True])
def test_interrupted_write(counts, earlier, suffix, tmp_path, save, monkeypatch, contents):
    def interrupt(place):
        if place[0] == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(tasks, "_SPARSE_WINDOW", 150 * 100)
    path = save(counts, tmp_path / f"out{suffix}") if earlier else tmp_path / f"out{suffix}"
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        cs.write(with_hook(counts, interrupt), path, overwrite=True)
    assert contents(tmp_path) == before


def test_failed_swap_brings_the_earlier_store_back(counts, tmp_path, save, monkeypatch, contents):
    def rename(source, target):
        if source.name == "draft":
            raise KeyboardInterrupt
        os.rename(source, target)  # noqa: PTH104

    path = save(counts, tmp_path / "out.zarr")
    before = contents(tmp_path)
    monkeypatch.setattr(type(path), "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        cs.write(counts[:10], path, overwrite=True)
    assert contents(tmp_path) == before


def test_killed_write(counts, tmp_path, save):
    path = save(counts, tmp_path / "out.h5ad")
    before = path.read_bytes()
    script = """
import os, sys, anndata, dask.array, countsplit
ones = dask.array.ones((100, 10), chunks=10)
dying = ones.map_blocks(lambda chunk: os._exit(9), meta=ones._meta)
countsplit.write(anndata.AnnData(dying), sys.argv[1], overwrite=True)
"""
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_bytes() == before


def test_bad_paths(counts, tmp_path, contents):
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr" / "thesis.txt").write_text("mine")
    h5py.File(tmp_path / "other.h5", "w").close()
    before = contents(tmp_path)
    for name, message in {"a.csv": "format", "none/a.zarr": "not exist", "notes.zarr": "other files"}.items():
        with pytest.raises((ValueError, OSError), match=message):
            cs.write(counts, tmp_path / name, overwrite=True)
    for name, message in {"a.h5ad": "not exist", "notes.zarr": "neither", "other.h5": "no AnnData"}.items():
        with pytest.raises((ValueError, OSError), match=message):
            cs.read_lazy(tmp_path / name)
    assert contents(tmp_path) == before


def test_anndata_can_write_lazy_folds(counts, suffix, tmp_path, save, load, dense, expected):
    adata = cs.read_lazy(save(counts, tmp_path / "in.h5ad"))
    cs.pp.split(adata)
    written = load(save(adata, tmp_path / f"out{suffix}"))
    for name in ("train", "test"):
        np.testing.assert_equal(dense(written.layers[name]), expected[name])


def test_anndata_can_add_lazy_folds_to_their_backed_file(counts, tmp_path, save, load, dense, expected):
    adata = ad.read_h5ad(path := save(counts, tmp_path / "in.h5ad"), backed="r+")
    cs.pp.split(adata)
    adata.write_h5ad()
    adata.file.close()
    np.testing.assert_equal(dense(load(path).layers["train"]), expected["train"])
    assert (load(path).X != counts.X).nnz == 0


def test_folds_of_a_replaced_backed_file_are_refused(counts, tmp_path, save):
    adata = ad.read_h5ad(path := save(counts, tmp_path / "in.h5ad"), backed="r")
    cs.pp.split(adata, theta=5)
    cs.write(counts[::-1], path, overwrite=True)
    with pytest.raises(OSError, match="changed since it was opened"):
        cs.tl.cluster(adata)


def test_hdf5_cannot_truncate_our_source(counts, tmp_path, save, dense):
    adata = cs.read_lazy(path := save(counts, tmp_path / "in.h5ad"))
    with pytest.raises(OSError, match="already open"):
        counts.write_h5ad(path)
    np.testing.assert_equal(dense(adata.X), dense(counts.X))


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning", "ignore:Moving element")
def test_real_files_read_as_anndata_reads_them(real_data, dense):
    for path in sorted(real_data.rglob("*.h5ad")):
        ours, theirs = cs.read_lazy(path), ad.read_h5ad(path)
        pd.testing.assert_frame_equal(ours.obs, theirs.obs)
        for mine, reference in ((ours, theirs), (ours.raw, theirs.raw)):
            if reference is not None and reference.X is not None:
                pd.testing.assert_frame_equal(mine.var, reference.var)
                np.testing.assert_equal(dense(mine.X[:200]), dense(reference.X[:200]))
