import gzip

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

import countsplit as cs
from countsplit.io import _limits

COUNTS = np.array([[0, 1, 2, 0], [3, 0, 0, 1500], [0, 0, 4, 5]])
CELLS, GENES = ["c1", "c 2", "03"], ["NA", "001", "1e5", "TGF-β"]
TABLE = pd.DataFrame(COUNTS, CELLS, GENES)
CSV = TABLE.to_csv(lineterminator="\n")


def assert_is_the_example(adata):
    assert adata.X.format == "csr"
    assert adata.X.nnz == np.count_nonzero(COUNTS)
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS)
    assert (list(adata.obs_names), list(adata.var_names)) == (CELLS, GENES)


def assert_refused(path, cause, **options):
    with pytest.raises((ValueError, OSError), match=cause) as error:
        cs.read(path, **options)
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def write_10x_folder(folder, *, prefix="", gz="", legacy=False):
    kinds = [""] * 4 if legacy else ["\tGene Expression"] * 4
    features = "".join(f"0{i}\t{gene}{kinds[i]}\n" for i, gene in enumerate(GENES))
    write(folder / f"{prefix}{'genes' if legacy else 'features'}.tsv{gz}", features)
    write(folder / f"{prefix}barcodes.tsv{gz}", "\n".join(CELLS))
    with (gzip.open if gz else open)(folder / f"{prefix}matrix.mtx{gz}", "wb") as file:
        mmwrite(file, sparse.coo_array(COUNTS.T))


def write_10x_h5(path, barcodes_by_group):
    counts, names = sparse.csr_array(COUNTS.astype(np.int32)), [b"A", b"A", b"B", b"C"]
    with h5py.File(path, "w") as file:
        for name, barcodes in barcodes_by_group.items():
            items = {"data": counts.data, "indices": counts.indices, "indptr": counts.indptr}
            items |= {"shape": [4, 3], "barcodes": barcodes}
            if name == "matrix":
                items |= {"features/id": names, "features/name": names}
                items["features/genome"] = [b"hg", b"hg", b"mm", b""]
                items["features/feature_type"] = [b"Gene Expression"] * 3 + [b"Antibody Capture"]
            else:
                items |= {"genes": names, "gene_names": names}
            for key, values in items.items():
                file[f"{name}/{key}"] = np.array(values)
    return path


def write_loom(path):
    with h5py.File(path, "w") as file:
        file["matrix"], file["layers/spliced"] = COUNTS.T, COUNTS.T // 2
        file["col_attrs/CellID"] = np.array(CELLS, dtype=h5py.string_dtype())
        file["col_attrs/batch"], file["col_attrs/position"] = [[1], [1], [2]], np.ones((3, 2))
        file["row_attrs/Gene"] = np.array([gene.encode("ascii", "xmlcharrefreplace") for gene in GENES])


def write_any(path):
    adata = ad.AnnData(sparse.csr_matrix(COUNTS), obs=TABLE[[]], var=TABLE.T[[]])
    writers = {
        ".h5ad": adata.write_h5ad,
        ".zarr": adata.write_zarr,
        ".loom": write_loom,
        ".h5": lambda path: write_10x_h5(path, {"matrix": [b"a", b"b", b"c"]}),
        "": write_10x_folder,
    }
    writers.get(path.suffix, lambda path: write(path, CSV))(path)
    return path


TABLES = {
    "plain.csv": CSV,
    "zipped.tsv.gz": TABLE.to_csv(sep="\t", index_label="cell"),
    "floats.CSV": TABLE.astype(float).to_csv(),
    "r.tsv": TABLE.to_csv(sep="\t", index_label=False),
    "r.txt": TABLE.to_csv(sep=" ", index_label=False, quoting=2),
    "excel.csv": "\ufeff" + TABLE.to_csv(sep=";", lineterminator="\r\n") + ";;;;\r\n",
    "titled.csv": "My counts,,,,\n\n" + CSV.replace("\n", ",\n\n"),
    "spaced.csv": CSV.replace(",", ", "),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, name):
    assert_is_the_example(cs.read(write(tmp_path / name, TABLES[name])))


def test_genes_in_rows(tmp_path):
    path = write(tmp_path / "r.csv", TABLE.T.to_csv(index_label=False))
    assert_is_the_example(cs.read(path, genes_in_rows=True))


@pytest.mark.parametrize(
    ("cells", "genes"),
    [
        (["AAACCTGAGCTAGT-1", "AAACCTGAGCTAGC-1", "AAACCTGAGCTAGG-1"], GENES),
        (CELLS, [f"ENSMUSG{gene:011}" for gene in range(4)]),
        (CELLS, ["Actb", "Gapdh", "Malat1", "B2m"]),
    ],
)
def test_the_wrong_orientation_is_noticed(tmp_path, cells, genes):
    table = pd.DataFrame(COUNTS, cells, genes)
    assert_refused(
        write(tmp_path / "genes.csv", table.T.to_csv()), "its rows are genes. Pass genes_in_rows=True"
    )
    assert_refused(write(tmp_path / "cells.csv", table.to_csv()), "Leave out", genes_in_rows=True)
    assert list(cs.read(tmp_path / "cells.csv").var_names) == genes


def test_umi_tools_list(tmp_path):
    path = write(tmp_path / "counts.tsv.gz", "gene\tcell\tcount\nNA\ta\t3\nNA\tb\t1\nLYZ\tb\t2\n")
    assert cs.read(path).to_df().to_dict() == {"NA": {"a": 3, "b": 1}, "LYZ": {"a": 0, "b": 2}}


def test_large_counts_stay_exact(tmp_path):
    adata = cs.read(write(tmp_path / "reads.csv", f",A,B\nc,1,{2**24 + 1}\n"))
    assert adata.to_df().to_dict() == {"A": {"c": 1}, "B": {"c": 2**24 + 1}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no columns"),
        (",A,B\n", "no counts"),
        (",A,B\nc,1,2\nd,1\n", "line 3 has 1 values"),
        (",A,B\nc,,2\n", "line 2 has '' in column 'A'"),
        (",A,B\nc,1,NA\n", "line 2 has 'NA' in column 'B'"),
        (',A,B\nc,1,"1,500"\n', "'1,500'"),
        (";A;B\nc;1;1.500\n", "line 2 has 1.500"),
        ("c,0,0,1\nd,1,2,3\n", "column names"),
        ("A,B\n0,1\n0,2\n", "row names"),
        ("A,B,name\n10,1,c\n7,2,d\n", "Put the names first"),
        (",A,B\nc,1,2\n,1,2\n", "row 2 .* no name"),
        ("\tA\tB\nc\t1\t1.000\n", "line 2 has 1.000"),
        (",A,B\nkind,x,y\nc,1,2\nd,1,2\n", "line 2 has 'x'"),
        ("gene,cell,count\nA,c,1\nA,c,2\n", "twice"),
        ("gene,cell,count\nA,c\n", "line 2"),
        ("gene,cell,count\n", "no counts"),
    ],
)
def test_bad_tables(tmp_path, text, cause):
    assert_refused(write(tmp_path / "bad.csv", text), cause)


def test_other_encodings_are_named(tmp_path):
    (tmp_path / "wide.csv").write_text(CSV, encoding="utf-16")
    assert_refused(tmp_path / "wide.csv", "UTF-8")


@pytest.mark.filterwarnings("ignore:Writing zarr v2 data")
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr", "a.loom"])
def test_containers(tmp_path, name):
    assert_is_the_example(cs.read(write_any(tmp_path / name)))


def test_loom_keeps_layers_and_attributes(tmp_path):
    adata = cs.read(write_any(tmp_path / "a.loom"))
    np.testing.assert_array_equal(adata.layers["spliced"].toarray(), COUNTS // 2)
    assert adata.obs.to_dict("list") == {"batch": [1, 1, 2]}


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("gz", ["", ".gz"])
@pytest.mark.parametrize("prefix", ["", "GSM1_"])
def test_10x_folders(tmp_path, legacy, gz, prefix):
    write_10x_folder(tmp_path, prefix=prefix, gz=gz, legacy=legacy)
    adata = cs.read(tmp_path)
    assert_is_the_example(adata)
    assert list(adata.var["gene_ids"]) == ["00", "01", "02", "03"]


def test_the_filtered_matrix_of_a_run_is_found(tmp_path):
    write_10x_folder(tmp_path / "outs" / "filtered_feature_bc_matrix")
    write(tmp_path / "outs" / "raw_feature_bc_matrix" / "matrix.mtx", "")
    assert_is_the_example(cs.read(tmp_path))


def test_bad_10x_folders(tmp_path):
    assert_refused(tmp_path, "no matrix.mtx")
    for prefix in ("a_", "b_"):
        write_10x_folder(tmp_path, prefix=prefix)
    assert_refused(tmp_path, "2 matrices.*a_matrix.mtx")
    assert_is_the_example(cs.read(tmp_path / "a_matrix.mtx"))
    write(tmp_path / "a_barcodes.tsv", "c1\n")
    assert_refused(tmp_path / "a_matrix.mtx", "a_barcodes.tsv 1 cells, but the matrix is 4 by 3")
    (tmp_path / "b_features.tsv").unlink()
    assert_refused(tmp_path / "b_matrix.mtx", "b_features.tsv is missing")


def test_10x_h5_keeps_the_genes(tmp_path):
    path = write_any(tmp_path / "a.h5")
    adata = cs.read(path)
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS[:, :3])
    assert list(adata.var_names) == ["A", "A-1", "B"]
    assert list(cs.read(path, genome="mm").var_names) == ["B"]
    assert_refused(path, r"one of \['hg', 'mm'\]", genome="rat")


def test_old_10x_h5_with_two_genomes(tmp_path):
    path = write_10x_h5(tmp_path / "a.h5", {"hg": [b"a", b"b", b"c"], "mm": [b"a", b"b", b"c"]})
    adata = cs.read(path)
    np.testing.assert_array_equal(adata.X.toarray(), np.hstack([COUNTS, COUNTS]))
    assert list(adata.var["genome"]) == ["hg"] * 4 + ["mm"] * 4
    write_10x_h5(path, {"hg": [b"a", b"b", b"c"], "mm": [b"d", b"e", b"f"]})
    assert_refused(path, "different cells. Pass genome=")
    assert list(cs.read(path, genome="mm").obs_names) == ["d", "e", "f"]


@pytest.mark.parametrize("name", ["a.h5ad", "a.h5", "a.loom", "a.csv.gz"])
def test_cut_files(tmp_path, name):
    path = write_any(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_refused(path, "cut short")


def test_wrong_paths_and_options(tmp_path):
    assert_refused(tmp_path / "absent.h5ad", "no such file")
    assert_refused(write(tmp_path / "counts.xyz", ""), "format is unknown")
    assert_refused(write(tmp_path / "seurat.RDS", ""), "write10xCounts")
    assert_refused(write(tmp_path / "GSE1_RAW.tar", ""), "tar -xf")
    assert_refused(write_any(tmp_path / "a.loom").rename(tmp_path / "a.h5ad"), "no AnnData")
    assert_refused(write_any(tmp_path / "a.h5ad").rename(tmp_path / "a.h5"), "no 10x count matrix")
    assert_refused(write_any(tmp_path / "a.h5ad").rename(tmp_path / "a.loom"), "no loom matrix")
    assert_refused(write_any(tmp_path / "b.loom"), "Leave out genes_in_rows", genes_in_rows=True)
    assert_refused(write_any(tmp_path / "a.csv"), "Leave out genome=", genome="hg")


@pytest.mark.filterwarnings("ignore:Writing zarr v2 data")
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr", "a.loom", "a.h5", "a.csv", "folder"])
def test_every_format_has_a_size_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(_limits, "MAX_CELLS", 2)
    assert_refused(write_any(tmp_path / name), "over the limit of 2")


@pytest.mark.parametrize(
    "limit", ["MAX_GENES", "MAX_STORED_VALUES", "MAX_TABLE_BYTES", "MAX_LINE_CHARACTERS"]
)
def test_table_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(_limits, limit, 3)
    assert_refused(write_any(tmp_path / "a.csv"), "over the limit of 3")


def test_a_declared_size_is_refused_before_reading(tmp_path):
    write(tmp_path / "matrix.mtx", f"%%MatrixMarket matrix coordinate integer general\n9 {10**12} 1\n1 1 1\n")
    assert_refused(tmp_path, "over the limit")


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("10x/1.2.0/filtered_gene_bc_matrices", (12, 343)),
        ("10x/1.2.0/multiple_genomes.h5", (12, 686)),
        ("10x/int-ids", (5, 6)),
        ("10x/visium_1.0.0/filtered_feature_bc_matrix.h5", (100, 100)),
        ("h5ad/anndata_0.7.0.h5ad", (30, 20)),
        ("h5ad/no_X.h5ad", (10, 20)),
        ("h5ad/pancreas_100obs_preprocessed.h5ad", (100, 200)),
        ("loom/mpfc-starmap.loom", (3704, 158)),
        ("loom/retina.loom", (25, 1316)),
        ("text/umi_tools.tsv.gz", (2, 13)),
    ],
)
def test_real_files(real_data, name, shape):
    assert cs.read(real_data / "formats" / name, min_genes=0).shape == shape


def test_real_folder_and_h5_agree(real_data):
    folder = real_data / "formats/10x/3.0.0/filtered_feature_bc_matrix"
    from_folder, from_h5 = cs.read(folder), cs.read(folder.with_suffix(".h5"))
    pd.testing.assert_frame_equal(from_folder.to_df(), from_h5.to_df(), check_dtype=False)
