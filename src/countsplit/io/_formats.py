"""Read one file or store, whatever its format."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import pandas as pd

from countsplit._files import is_zarr
from countsplit.io._errors import InputError
from countsplit.io._lazy import read_lazy
from countsplit.io._limits import check_size
from countsplit.io._loom import read_loom
from countsplit.io._matrix_market import read_matrix_market
from countsplit.io._table import read_table
from countsplit.io._tenx import read_10x_h5

_FORMATS = {".h5ad": "h5ad", ".loom": "loom", ".h5": "10x .h5", ".mtx": "matrix", ".mtx.gz": "matrix"}
_FORMATS |= {table + gz: "table" for table in (".csv", ".tsv", ".tab", ".txt") for gz in ("", ".gz")}
_REMEDIES = {
    (".rds", ".rds.gz", ".rda", ".rdata", ".rdata.gz", ".robj", ".qs", ".h5seurat"): (
        "it is an object of R. There, save its counts with DropletUtils::write10xCounts('folder', counts), "
        "and give that folder."
    ),
    (
        ".tar",
        ".tar.gz",
        ".tgz",
        ".tar.bz2",
        ".zip",
    ): "it is an archive. Unpack it with tar -xf or unzip first.",
    (".h5ad.gz", ".h5.gz", ".loom.gz"): "it is compressed. Unpack it with gunzip first.",
    (".xlsx", ".xls"): "it is a workbook. Save the sheet with the counts as 'CSV UTF-8'.",
    (".h5mu",): "it holds several modalities. Save the RNA one as .h5ad.",
    ("",): "its format is unknown. Give an .h5ad, .loom, 10x .h5, .mtx, .csv or .tsv file, or a folder.",
}


@contextmanager
def naming(source: Path | pd.DataFrame) -> Iterator[None]:
    """Turn whatever goes wrong into one line that names the file, the cause and the remedy."""
    path = source if isinstance(source, Path) else "the metadata"
    if isinstance(path, Path) and not path.exists():
        raise FileNotFoundError(f"Cannot read {path}: there is no such file or folder. Check the path.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*names are not unique|Suffix used")
            warnings.filterwarnings("ignore", category=ad.OldFormatWarning)
            warnings.filterwarnings("ignore", "Moving element from", FutureWarning)
            yield
    except InputError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    except MemoryError as error:
        raise ValueError(f"Cannot read {path}: it does not fit in memory. Give a subset.") from error
    except PermissionError as error:
        raise PermissionError(f"Cannot read {path}: permission denied. Ask for read access.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {path}: it is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except Exception as error:
        # On a damaged file the libraries raise anything, up to a bare Exception.
        cause = " ".join(str(error).split())[:200]
        raise ValueError(
            f"Cannot read {path} ({cause}). If it is damaged or cut short, copy or export it again."
        ) from error


def format_of(path: Path) -> str:
    """Name the format, by the suffix."""
    name = path.name.lower()
    if is_zarr(path):
        return "zarr"
    if kinds := [kind for suffix, kind in _FORMATS.items() if name.endswith(suffix)]:
        return kinds[0]
    raise InputError(next(remedy for suffixes, remedy in _REMEDIES.items() if name.endswith(suffixes)))


def read_file(path: Path, kind: str, *, genome: str | None, lazy: bool) -> ad.AnnData:
    """Return the object with the rows and columns of the file, and the names as it has them."""
    if genome is not None and kind != "10x .h5":
        raise InputError("only 10x .h5 files name their genomes. Leave out genome=.")
    if lazy and kind not in ("h5ad", "zarr"):
        raise InputError("only h5ad and zarr can stay on disk. Leave out lazy=True.")
    if lazy:
        return read_lazy(path)
    match kind:
        case "h5ad":
            with h5py.File(path) as file:
                _check_stored_anndata(file)
            return ad.read_h5ad(path)
        case "zarr":
            import zarr

            _check_stored_anndata(zarr.open_group(path, mode="r"))
            return ad.read_zarr(path)
        case "10x .h5":
            return read_10x_h5(path, genome=genome)
        case "matrix":
            return read_matrix_market(path)
        case "loom":
            return read_loom(path)
        case _:
            return read_table(path)


def restore_names(table: pd.DataFrame) -> None:
    """Seurat's converters leave names in a column, `_index`, which anndata cannot save."""
    if "_index" in table:
        names = table.pop("_index").astype(str)
        if table.index.astype(str).str.isdigit().all():
            table.index = pd.Index(list(names))
        elif list(names) != list(table.index):
            table["original_index"] = names


def _check_stored_anndata(group: Any) -> None:
    if "mod" in group:
        raise InputError("it holds several modalities. Save the RNA one as .h5ad.")
    if "obs" not in group or "var" not in group:
        raise InputError("it holds no AnnData. Save it from anndata, or give it the suffix of its format.")
    for key in ("X", "raw/X", "raw.X", *(f"layers/{name}" for name in group.get("layers", ()))):
        matrix = group.get(key)
        if matrix is None:
            continue
        if "shape" in matrix.attrs:
            n_cells, n_genes = matrix.attrs["shape"]
            check_size(n_cells, n_genes, matrix["data"].shape[0])
        elif len(getattr(matrix, "shape", None) or ()) == 2:
            n_cells, n_genes = matrix.shape
            check_size(n_cells, n_genes, n_cells * n_genes)
