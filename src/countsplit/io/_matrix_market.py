"""Read a Matrix Market file with the lists of cells and genes beside it, in any tool's layout."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.io import mminfo, mmread

from countsplit._logging import logger
from countsplit.io._errors import InputError
from countsplit.io._limits import check_size


class _Layout(NamedTuple):
    """The word that marks the matrix, and those that take its place in the names of the two lists."""

    matrix: str
    cells: tuple[str, ...]
    genes: tuple[str, ...]
    genes_in_rows: bool = False
    has_header: bool = False


# The first that matches counts. GEO adds text before and after these words.
_LAYOUTS = {
    "kb-python": _Layout(
        r"cells_x_genes(\.total)?(?=$|[^.])", ("cells_x_genes.barcodes",), ("cells_x_genes.genes",)
    ),
    "alevin-fry": _Layout("quants_mat", ("quants_mat_rows",), ("quants_mat_cols",)),
    "Parse": _Layout("count_matrix|DGE", ("cell_metadata",), ("all_genes", "genes"), has_header=True),
    "Cell Ranger, STARsolo": _Layout(
        "matrix|counts", ("barcodes",), ("features", "genes"), genes_in_rows=True
    ),
}
_GENES = "Gene Expression"
_LIST_SUFFIXES = [table + gz for table in (".tsv", ".txt", ".csv") for gz in (".gz", "")]
_GENE_COLUMNS = {0: "gene_ids", 2: "feature_types", "gene_id": "gene_ids"}


def matrix_stem(file: Path) -> str:
    """Return the name of a matrix without its suffixes."""
    return re.sub(r"(?i)\.mtx(\.gz)?$", "", file.name)


def is_known(file: Path) -> bool:
    """Tell the main matrix of a layout from its others, such as that of unspliced counts."""
    return any(re.search(layout.matrix, matrix_stem(file), re.IGNORECASE) for layout in _LAYOUTS.values())


def without_layout(file: Path) -> str:
    """Return what a matrix's name says beyond its layout, which is usually the sample."""
    words = "|".join(layout.matrix for layout in _LAYOUTS.values())
    return re.sub(rf"(?i)[-_.]?({words})", "", matrix_stem(file)).strip("-_.")


def read_matrix_market(file: Path) -> AnnData:
    """Read a matrix as cells by genes."""
    n_rows, n_columns, n_stored, *_ = mminfo(file)
    check_size(max(n_rows, n_columns), min(n_rows, n_columns), n_stored)
    layout, cell_file, gene_file = _find_lists(file)
    cells, genes = (_read_list(path, has_header=layout.has_header) for path in (cell_file, gene_file))
    shape = (len(genes), len(cells)) if layout.genes_in_rows else (len(cells), len(genes))
    # A matrix that was saved again from another language is often turned.
    if (n_rows, n_columns) not in (shape, shape[::-1]):
        raise InputError(
            f"{gene_file.name} lists {len(genes):,} genes and {cell_file.name} {len(cells):,} cells, but the "
            f"matrix is {n_rows:,} by {n_columns:,}. Use files of the same run, without added header lines."
        )
    counts = mmread(file, spmatrix=False)
    counts = counts.T if layout.genes_in_rows == ((n_rows, n_columns) == shape) else counts
    ids = genes.iloc[:, 0]
    if 1 in genes and (genes[1] == _GENES).any():
        genes = genes.set_axis([0, *range(2, genes.shape[1] + 1)], axis=1)
    # Other tools put a biotype or a chromosome where Cell Ranger has the kind of feature.
    genes = genes.drop(columns=[2] if 2 in genes and not genes[2].isin([_GENES, "mRNA"]).any() else [])
    if (symbols := gene_file.with_name(gene_file.name.replace(".genes", ".genes.names"))) != gene_file:
        genes[1] = _read_list(symbols, has_header=False)[0] if symbols.exists() else ids
    names = genes.get("gene_name", genes.get(1, ids)).replace("", None).fillna(ids)
    var = genes.rename(columns=_GENE_COLUMNS).filter(["gene_ids", "feature_types", "genome"])
    obs = cells.iloc[:, 1:] if layout.has_header else cells[[]]
    adata = AnnData(
        sparse.csr_matrix(counts), obs=obs.set_axis(list(cells.iloc[:, 0])), var=var.set_axis(list(names))
    )
    return _add_up_splicing(adata)


def _find_lists(file: Path) -> tuple[_Layout, Path, Path]:
    stem = matrix_stem(file)
    for layout in _LAYOUTS.values():
        for word in re.finditer(layout.matrix, stem, re.IGNORECASE):
            start, end = stem[: word.start()], stem[word.end() :]
            paths = [
                (file.with_name(start + name + end + suffix) for name in names for suffix in _LIST_SUFFIXES)
                for names in (layout.cells, layout.genes)
            ]
            cells, genes = (next(filter(Path.exists, own), None) for own in paths)
            if cells and genes:
                return layout, cells, genes
    return layout, _only_list(file, layout.cells), _only_list(file, layout.genes)


def _only_list(matrix: Path, words: tuple[str, ...]) -> Path:
    """Find a list under a freer name: the only one whose other words the matrix has too."""
    own, pattern = set(re.split(r"[-_.]", matrix.name.lower())), re.compile("|".join(words))
    lists = {
        file.name.removesuffix(".gz"): file
        for file in matrix.parent.iterdir()
        if (name := file.name.lower()).endswith(tuple(_LIST_SUFFIXES))
        and pattern.search(name)
        and set(re.split(r"[-_.]", pattern.sub("", name))) <= own | {"", "tsv", "txt", "csv", "gz"}
    }
    if len(lists) != 1:
        start = without_layout(matrix) + "_" if is_known(matrix) and without_layout(matrix) else ""
        raise InputError(f"{start}{words[0]}.tsv is missing. Put it beside {matrix.name}.")
    return lists.popitem()[1]


def _read_list(file: Path, *, has_header: bool) -> pd.DataFrame:
    separator = "," if ".csv" in file.suffixes else "\t"
    if has_header:
        return pd.read_csv(file, sep=separator, converters={0: str, "gene_name": str})
    return pd.read_csv(file, sep=separator, header=None, dtype=str, na_filter=False)


def _add_up_splicing(adata: AnnData) -> AnnData:
    """Join the spliced, unspliced and ambiguous columns that alevin-fry gives each gene."""
    names, third = adata.var_names, adata.n_vars // 3
    if not third or list(names) != [name + end for end in ("", "-U", "-A") for name in names[:third]]:
        return adata
    logger.warning("Added up each gene's spliced, unspliced and ambiguous counts.")
    counts = adata.X[:, :third] + adata.X[:, third : 2 * third] + adata.X[:, 2 * third :]
    return AnnData(counts, obs=adata.obs, var=adata.var[:third].copy())
