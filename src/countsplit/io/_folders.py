"""Which files of a folder hold the counts, and what their samples are called."""

import re
from pathlib import Path

from countsplit._files import is_zarr
from countsplit.io._errors import InputError
from countsplit.io._matrix_market import is_known, without_layout

# Where pipelines put their counts. The first that has any counts, so filtered cells win over all droplets.
_PLACES = (
    "*.mtx*",
    "filtered*/*.mtx*",
    "*_filtered*/*.mtx*",
    "filtered*/*/*.mtx*",
    "cell_feature_matrix/*.mtx*",
    "*filtered*.h5",
    "per_sample_outs/*/count/*filtered*/*.mtx*",
    "all-*/DGE_filtered/*.mtx*",
    "GeneFull*/filtered/*.mtx*",
    "Gene/filtered/*.mtx*",
    "alevin/*.mtx*",
    "counts_unfiltered/*.mtx*",
)
_WRAPPERS = ("", "outs/", "*Solo.out/", "af_quant/")
# Words that say what a file or folder is, and not whose.
_GENERIC = re.compile(
    r"(?i)[-_.]?((sample_)?(filtered|raw)_(feature|gene)_bc_matri\w+|cell_feature_matrix|(counts|DGE)_(un)?filtered|Solo\.out)"
    r"|^(outs|count|filtered|raw|Gene(Full\w*)?|alevin|af_quant|all-sample|all-well|adata)$"
)


def files_in(path: Path, *, several: bool) -> list[Path]:
    """Return the file or store itself, or the matrices in a folder; if `several`, also in its folders."""
    if files := _of_pipeline(path):
        return files
    inside = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    files = [file for entry in inside if entry.is_dir() for file in _of_pipeline(entry)]
    files += [entry for entry in inside if entry.suffix in (".h5ad", ".h5", ".loom")]
    if files and (several or len(files) > 1):
        return files
    example = next(iter([*files, *path.glob("*.mtx*"), *path.glob("*.*sv*")]), "an .h5ad file")
    raise InputError(f"it holds no matrix.mtx or zarr store. Give the counts themselves, such as {example}.")


def _of_pipeline(path: Path) -> list[Path]:
    if not path.is_dir() or is_zarr(path):
        return [path]
    # Before Cell Ranger 3, each genome had a folder of its own.
    places = (
        ["*/*.mtx*"]
        if path.name.endswith("gene_bc_matrices")
        else [a + b for a in _WRAPPERS for b in _PLACES]
    )
    for place in places:
        found = [
            file
            for file in path.glob(place)
            if not file.name.startswith(".") and (file.suffix == ".h5" or is_known(file))
        ]
        # A file and its unzipped copy are one matrix.
        if files := sorted({str(file).removesuffix(".gz"): file for file in found}.values()):
            return files
    return []


def sample_name(file: Path) -> str:
    """Name a sample after its file, or else after the nearest folder whose name says something."""
    own = without_layout(file) if ".mtx" in file.name else Path(file.name.removesuffix(".gz")).stem
    folders = [
        folder for folder in file.absolute().parents if not folder.parent.name.endswith("gene_bc_matrices")
    ]
    names = (_GENERIC.sub("", name).strip("-_.") for name in (own, *(folder.name for folder in folders)))
    return next(filter(None, names), file.name)
