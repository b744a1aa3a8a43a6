"""Read loom files, for which anndata 0.14 has no reader."""

import html
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countsplit.io._errors import InputError
from countsplit.io._limits import check_size

_BLOCK_VALUES = 2**24
_CELL_NAMES = ("CellID", "obs_names", "cell_names", "barcode")
_GENE_NAMES = ("Gene", "var_names", "gene_names", "gene_name", "Accession", "gene_id", "target_name")


def read_loom(path: Path) -> AnnData:
    """Read the main matrix as X, the layers, and the attributes that have one value per cell or gene."""
    with h5py.File(path) as file:
        if not isinstance(file.get("matrix"), h5py.Dataset):
            raise InputError("it holds no loom matrix. Export it again, or give it the suffix of its format.")
        n_genes, n_cells = file["matrix"].shape
        check_size(n_cells, n_genes, 0)
        return AnnData(
            _read_matrix(file["matrix"]),
            obs=_read_attributes(file.get("col_attrs", {}), n_cells, _CELL_NAMES),
            var=_read_attributes(file.get("row_attrs", {}), n_genes, _GENE_NAMES),
            layers={name: _read_matrix(layer) for name, layer in file.get("layers", {}).items()},
        )


def _read_matrix(dataset: h5py.Dataset) -> sparse.csr_matrix:
    """Transpose the dense genes by cells on disk into CSR, some cells at a time."""
    n_genes, n_cells = dataset.shape
    step = max(_BLOCK_VALUES // max(n_genes, 1), 1)
    blocks = (dataset[:, start : start + step].T for start in range(0, max(n_cells, 1), step))
    return sparse.vstack([sparse.csr_matrix(block) for block in blocks], format="csr")


def _read_attributes(group: h5py.Group, length: int, name_keys: tuple[str, ...]) -> pd.DataFrame:
    columns = {}
    for key, dataset in group.items():
        if dataset.shape not in ((length,), (length, 1)):
            continue
        values = dataset[:].ravel()
        if h5py.check_string_dtype(dataset.dtype):
            # Loom 2 stores text as fixed-width ASCII with XML escapes; loom 3 as UTF-8.
            unescape = html.unescape if dataset.dtype.kind == "S" else str
            values = [unescape(value.decode()) for value in values]
        columns[key] = values
    # kb leaves the names empty where it knows only the identifiers.
    usable = (key for key in name_keys if key in columns and np.mean(np.array(columns[key], str) != "") > 0.5)
    names = next(map(columns.pop, usable), range(length))
    return pd.DataFrame(columns, index=[str(name) for name in names])
