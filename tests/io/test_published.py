"""Files as pipelines write them and people publish them."""

from collections import Counter

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

import countsplit as cs
from countsplit.io import _limits

TABLE = cs.datasets.simulate(60, 120, depth=600).to_df().astype(int).copy()
CELLS, GENES, IDS = list(TABLE.index), list(TABLE.columns), [f"id{gene}" for gene in range(120)]
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_is_the_table(adata):
    pd.testing.assert_frame_equal(
        adata.to_df(), TABLE, check_dtype=False, check_index_type=False, check_column_type=False
    )


def save(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if ".mtx" in name:
            mmwrite(path, sparse.coo_array(np.asarray(content)))
        else:
            separator, has_header = ("," if ".csv" in name else "\t"), isinstance(content, dict)
            pd.DataFrame(content).to_csv(path, sep=separator, header=has_header, index=False)
    return folder


def triplet(pattern, table=TABLE):
    lists = {"features": list(zip(table.columns, table.columns, strict=True)), "barcodes": list(table.index)}
    return {pattern.format("matrix") + ".mtx": table.T} | {
        pattern.format(k) + ".tsv.gz": v for k, v in lists.items()
    }


KB = {
    "cells_x_genes.barcodes.txt": CELLS,
    "cells_x_genes.genes.txt": IDS,
    "cells_x_genes.genes.names.txt": GENES,
}
LAYOUTS = {
    "kb": {f"counts_unfiltered/{k}": v for k, v in (KB | {"cells_x_genes.mtx": TABLE}).items()},
    "kb, nascent": KB | {"cells_x_genes.total.mtx": TABLE, "cells_x_genes.mature.mtx": TABLE // 2},
    "alevin-fry": {
        "alevin/quants_mat.mtx": np.hstack([TABLE // 2, TABLE // 4, TABLE - TABLE // 2 - TABLE // 4]),
        "alevin/quants_mat_rows.txt": CELLS,
        "alevin/quants_mat_cols.txt": [gene + end for end in ("", "-U", "-A") for gene in GENES],
    },
    "Parse": {
        "all-sample/DGE_filtered/count_matrix.mtx": TABLE,
        "all-sample/DGE_filtered/all_genes.csv": {"gene_id": IDS, "gene_name": GENES},
        "all-sample/DGE_filtered/cell_metadata.csv": {"bc_wells": CELLS, "sample": "a"},
        "all-sample/DGE_unfiltered/count_matrix.mtx": TABLE[:5],
    },
    "STARsolo": triplet("Solo.out/Gene/filtered/{}") | triplet("Solo.out/Gene/raw/{}", TABLE[:5]),
    "Cell Ranger multi": triplet("outs/per_sample_outs/a/count/sample_filtered_feature_bc_matrix/{}"),
    "GEO, suffix": triplet("GSM1_{}_liver"),
    "GEO, points": triplet("GSM1_count.{}"),
    "GEO, free names": {"GSM1_raw_Counts.mtx": TABLE.T, "GSM1_barcodes.tsv": CELLS, "genes.txt": GENES},
    "GEO, kinds second": triplet("{}") | {"features.tsv.gz": [(gene, "Gene Expression") for gene in GENES]},
    "biotypes": triplet("{}") | {"features.tsv.gz": list(zip(IDS, GENES, ["lncRNA", "x"] * 60, strict=True))},
    "Xenium": triplet("cell_feature_matrix/{}") | {"cells.csv": CELLS},
    "turned": triplet("{}") | {"matrix.mtx": TABLE},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    assert_is_the_table(cs.read(save(tmp_path, LAYOUTS[layout])))


def test_kbs_loom_keeps_its_names():
    with h5py.File("adata.loom", "w") as file:
        file["matrix"], file["col_attrs/barcode"] = TABLE.T.to_numpy(), np.array(CELLS, "S")
        file["row_attrs/gene_id"], file["row_attrs/gene_name"] = np.array(IDS, "S"), np.array(GENES, "S")
    assert_is_the_table(cs.read("adata.loom"))


def test_names_from_seurat_are_restored():
    adata = ad.AnnData(TABLE)
    adata.raw = ad.AnnData(TABLE.to_numpy(), var={"names": GENES})
    adata.write_h5ad("seurat.h5ad")
    with h5py.File("seurat.h5ad", "r+") as file:
        var = file["raw/var"]
        var.move("_index", "numbers")
        var.move("names", "_index")
        var.attrs.update({"_index": "numbers", "column-order": ["_index"]})
    assert_is_the_table(read := cs.read("seurat.h5ad", raw=True))
    assert list(read.var) == []


@pytest.mark.parametrize("name", ["counts.csv", "counts.h5ad"])
def test_the_counts_tell_which_way_round_a_file_is(name):
    write = (
        (lambda table: table.to_csv(name)) if ".csv" in name else (lambda t: ad.AnnData(t).write_h5ad(name))
    )
    write(TABLE)
    assert_is_the_table(cs.read(name))
    write(TABLE.T)
    with pytest.raises(ValueError, match=r"its rows look like genes.*genes_in_rows=False"):
        cs.read(name)
    assert_is_the_table(cs.read(name, genes_in_rows=True))
    assert cs.read(name, genes_in_rows=False, min_genes=0).shape == TABLE.T.shape


def test_a_table_whose_cells_spread_as_its_genes_do_is_asked_about():
    pd.DataFrame(RNG.poisson(np.outer(*RNG.lognormal(1, 1.2, (2, 200))))).add_prefix("g").to_csv("plate.csv")
    with pytest.raises(ValueError, match="unclear which way round"):
        cs.read("plate.csv")


def before(table, **columns):
    return pd.concat([pd.DataFrame(columns, table.index), table], axis=1)


def noisy(names, table=TABLE):
    return pd.concat([table, pd.DataFrame(RNG.poisson(5, (60, len(names))), table.index, names)], axis=1)


# Cells in rows, and a word of the note.
STRAYS = {
    "Length": (before(TABLE.T, Chr="chr1;chr1", Start="5;90", Strand="+", Length=900).T, "Length"),
    "htseq": (noisy(["__no_feature", "__ambiguous"]), "__no_feature"),
    "STAR": (noisy(["N_unmapped"]), "N_unmapped"),
    "probes": (noisy(["Blank-1", "NegControlProbe_00002", "NegPrb3"]), "3 control probes"),
    "antibodies": (noisy(["CD3:SK7|CD3E|AHS0033|pAbO"]), "antibodies"),
    "annotations": (
        before(TABLE, nCount_RNA=TABLE.sum(axis=1), seurat_clusters=RNG.integers(9, size=60)),
        "nCount",
    ),
    "any number": (before(TABLE, run=RNG.integers(1, 3, 60), well=range(60)), "'run', 'well'"),
    "total of genes": (TABLE.assign(everything=TABLE.sum(axis=1)), "everything"),
    "total of cells": (TABLE.T.assign(pooled=TABLE.sum()).T, "pooled"),
}


@pytest.mark.parametrize(
    ("kind", "genes_in_rows"),
    [(kind, turned) for kind in STRAYS for turned in (None, True) if turned or kind != "Length"],
)
def test_what_is_no_gene_or_cell_is_left_out_aloud(caplog, kind, genes_in_rows):
    table, word = STRAYS[kind]
    (table.T if genes_in_rows else table).to_csv("counts.tsv", sep="\t")
    assert_is_the_table(cs.read("counts.tsv", genes_in_rows=genes_in_rows))
    assert word in caplog.text


def test_annotations_of_cells_are_kept_and_comments_skipped(tmp_path):
    table = before(TABLE, tissue="liver", score=RNG.random(60), cluster=np.arange(60) % 3)
    (tmp_path / "a.csv").write_text(f"#DGE,VERSION:1.1\n## BD Rhapsody ##\n{table.to_csv()}")
    assert_is_the_table(adata := cs.read("a.csv"))
    assert (adata.obs["cluster"].sum(), set(adata.obs["tissue"])) == (60, {"liver"})
    before(TABLE, fov=np.arange(60) // 30, cell_ID=np.arange(60) % 30).to_csv("b.csv", index=False)
    assert (cs.read("b.csv").shape, cs.read("b.csv").obs_names[31]) == ((58, 120), "1_3")
    TABLE.T.reset_index(names="gene").to_csv("c.csv")
    assert_is_the_table(cs.read("c.csv", genes_in_rows=True))


def test_kinds_of_features_are_told_from_biotypes():
    adata = ad.AnnData(noisy(["CD3", "CD4"]))
    for kinds, n_genes in (
        (["Gene Expression", "Antibody Capture"], 120),
        (["protein_coding", "lncRNA"], 122),
    ):
        adata.var["feature_type"] = np.repeat(kinds, [120, 2])
        adata.write_h5ad("counts.h5ad")
        assert cs.read("counts.h5ad").n_vars == n_genes


def test_unfiltered_droplets_are_refused_with_a_threshold_that_works(tmp_path):
    empty = pd.DataFrame(RNG.poisson(TABLE.mean() / 100, (2000, 120)), columns=GENES).rename(index=str)
    save(tmp_path, triplet("{}", pd.concat([TABLE, empty])))
    with pytest.raises(ValueError, match="looks unfiltered") as error:
        cs.read(tmp_path)
    threshold = int(str(error.value).split("min_genes=")[1].partition(";")[0])
    assert_is_the_table(cs.read(tmp_path, min_genes=threshold))
    assert cs.read(tmp_path, min_genes=0).n_obs == 2060


def test_unsorted_indices_keep_their_values():
    turned = sparse.csr_matrix(TABLE.to_numpy()[:, ::-1].astype(np.float64))
    unsorted = sparse.csr_matrix((turned.data, 119 - turned.indices, turned.indptr))
    ad.AnnData(unsorted, obs=TABLE[[]], var=TABLE.T[[]]).write_h5ad("a.h5ad")
    assert_is_the_table(cs.read("a.h5ad"))


def test_raw_counts_have_the_size_limit_too(monkeypatch):
    adata = ad.AnnData(TABLE)
    adata.raw = adata
    adata[:, :3].copy().write_h5ad("a.h5ad")
    monkeypatch.setattr(_limits, "MAX_GENES", 100)
    with pytest.raises(ValueError, match="120 genes, over the limit"):
        cs.read("a.h5ad")


@pytest.fixture
def study(tmp_path):
    return save(
        tmp_path / "GSE1",
        triplet("GSM1_ill_{}", TABLE[:20]) | triplet("GSM2_well_{}", TABLE[10:].iloc[:, :-1]),
    )


@pytest.mark.parametrize(
    "text",
    [
        "sample,condition,age\nGSM2_well,ctrl,30\nGSM1_ill,stim,41\n",
        "\ufeffaccession; condition; age\r\nGSM1; stim; 41\r\nGSM2; ctrl; 30\r\nGSM3; ctrl; 5\r\n;;\r\n",
        "Samples of 2026\n\ncondition\tage\tid\nstim\t41\till\nctrl\t30\twell\n",
    ],
)
def test_samples_get_their_metadata(study, tmp_path, caplog, text):
    (tmp_path / "samples.csv").write_text(text, "utf-8")
    adata = cs.read(study, "samples.csv")
    assert Counter(map(tuple, adata.obs.to_numpy())) == {
        ("GSM1_ill", "stim", 41): 20,
        ("GSM2_well", "ctrl", 30): 50,
    }
    np.testing.assert_array_equal(adata.X.toarray(), pd.concat([TABLE[:20], TABLE[10:]]).iloc[:, :-1])
    assert adata.obs_names.is_unique
    assert "1 genes that not all inputs have" in caplog.text


def test_samples_are_named_after_their_runs_and_cells_can_have_metadata(tmp_path):
    runs = [save(tmp_path / run, triplet("outs/filtered_feature_bc_matrix/{}")) for run in ("left", "right")]
    assert list(cs.read(runs).obs["sample"].cat.categories) == ["left", "right"]
    kinds = pd.DataFrame({"kind": [f"kind {cell}" for cell in CELLS]}, CELLS)[::-1]
    assert cs.read(runs[0], kinds).obs["kind"]["cell_7"] == "kind cell_7"


def test_row_numbers_name_no_samples_and_identifiers_join_genes(tmp_path):
    for name, order in (("GSM1_day_1", [0, 1]), ("GSM2_day_2", [1, 0])):
        genes = [*order, *range(2, 120)]
        features = [(IDS[gene], "twin" if gene < 2 else GENES[gene]) for gene in genes]
        save(tmp_path / "all" / name, triplet("{}", TABLE.iloc[:, genes]) | {"features.tsv.gz": features})
    (tmp_path / "samples.csv").write_text('"","geo","day"\n"1","GSM2","second"\n"2","GSM1","first"\n')
    adata = cs.read("all", "samples.csv")
    assert list(adata.obs["day"].iloc[[0, -1]]) == ["first", "second"]
    assert (adata.X[:60] != adata.X[60:]).nnz == 0


def test_bad_studies_name_the_cause(study):
    with pytest.raises(ValueError, match=r"does not name each sample once .'GSM1_ill', 'GSM2_well'"):
        cs.read(study, pd.DataFrame({"sample": ["GSM1_ill", "other"], "condition": ["a", "b"]}))
    with pytest.raises(ValueError, match="same name"):
        cs.read([study / "GSM1_ill_matrix.mtx"] * 2)
    TABLE.add_prefix("other ").to_csv("other.csv")
    with pytest.raises(ValueError, match="share only 0 genes"):
        cs.read([study / "GSM1_ill_matrix.mtx", "other.csv"])


DEPTHS = TABLE.sum(axis=1).to_numpy()[:, None]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.log1p(TABLE), "logarithms"),
        (1e4 * TABLE / DEPTHS, "normalised"),
        (np.log2(1 + 1e4 * TABLE / DEPTHS).round(3), "logarithms"),
        ((TABLE - TABLE.mean()) / (TABLE.std() + 1), "scaled"),
        ((TABLE * 37).map(lambda value: value if value < 1000 else value / 1000), "thousands"),
    ],
)
def test_only_estimated_counts_are_rounded(unchanged, values, cause):
    adata = ad.AnnData(values.astype(float), layers={"counts": TABLE})
    with unchanged(adata), pytest.raises(ValueError, match=f"{cause}.*layer='counts'"):
        cs.pp.round_counts(adata, clip_negative=True)
    with pytest.raises(ValueError, match="layer='counts'") as error:
        cs.pp.split(adata)
    assert cause == "scaled" or "round_counts" not in str(error.value)
