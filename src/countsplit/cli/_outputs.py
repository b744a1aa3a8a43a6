"""The files of a run, which appear together or not at all."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from anndata import AnnData
from scipy import sparse

from countsplit import get
from countsplit._files import is_zarr, overlaps, workspace
from countsplit._report.findings import Findings
from countsplit._report.page import write_page
from countsplit._store.marker_table import COLUMNS
from countsplit.io import write
from countsplit.io._errors import InputError

RESULT, MARKERS, CONDITIONS, REPORT = NAMES = ("result.h5ad", "markers.csv", "conditions.csv", "report.html")


def check_folder(folder: Path, inputs: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse before the work starts a folder that could not, or must not, take the results."""
    for path in (folder / name for name in NAMES):
        if any((own.is_file() or is_zarr(own)) and overlaps(path.resolve(), own.resolve()) for own in inputs):
            raise InputError(f"Writing {path} would change the input. Choose another folder with -o.")
        if path.is_dir():
            raise InputError(f"{path} is a folder. Move it, or choose another folder with -o.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another folder with -o, or add --overwrite.")
    try:
        _workspace_near(folder).cleanup()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder with -o."
        ) from error


def check_savable(adata: AnnData, folder: Path) -> None:
    """Find out before the work starts whether the input can be written again, and has room."""
    with _workspace_near(folder) as hidden:
        matrices = [adata.X, *(adata.layers[name] for name in adata.layers if name is not None)]
        n_bytes = sum(
            matrix.data.nbytes + matrix.indices.nbytes for matrix in matrices if sparse.issparse(matrix)
        )
        if (free := shutil.disk_usage(hidden).free) < n_bytes:
            raise InputError(
                f"The counts alone need {n_bytes / 1e6:,.1f} MB, and the disk has {free / 1e6:,.1f} MB free. "
                "Make room, or choose another disk with -o."
            )
        write(AnnData(obs=adata.obs, var=adata.var, uns=dict(adata.uns)), Path(hidden, RESULT))


def _workspace_near(folder: Path) -> TemporaryDirectory[str]:
    """Stay on the file system of `folder`, where a rename is atomic, without creating it yet."""
    nearest = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    return workspace(nearest)


def save(
    adata: AnnData,
    findings: Findings,
    folder: Path,
    inputs: Sequence[Path],
    *,
    title: str,
    basis: str | None,
    notes: Sequence[str],
    overwrite: bool,
) -> list[str]:
    """Write all files out of sight, move them into `folder`, and return their names."""
    with _workspace_near(folder) as hidden:
        drafts = Path(hidden, "new")
        drafts.mkdir()
        write_page(adata, findings, drafts / REPORT, basis=basis, title=title, notes=notes)
        keys = {MARKERS: findings.tests[0].key if findings.tests else None}
        keys |= {CONDITIONS: findings.conditions.key} if findings.conditions else {}
        for name, key in keys.items():
            _gene_table(adata, key, findings.gene_symbols).to_csv(
                drafts / name, index=False, float_format="%.7g", lineterminator="\r\n"
            )
        write(adata, drafts / RESULT)
        written = [name for name in NAMES if (drafts / name).exists()]
        # Another run may have finished in the meantime.
        check_folder(folder, inputs, overwrite=overwrite)
        if folder.exists():
            _exchange(drafts, folder, Path(hidden))
        else:
            folder.resolve().parent.mkdir(parents=True, exist_ok=True)
            drafts.rename(folder.resolve())
    return written


def _exchange(drafts: Path, folder: Path, aside: Path) -> None:
    """Move earlier results out before new ones go in, so that two runs never mix. A failure undoes it."""
    moves = [(folder / name, aside / name) for name in NAMES if (folder / name).exists()]
    moves += [(drafts / name, folder / name) for name in NAMES if (drafts / name).exists()]
    begun = []
    try:
        for origin, target in moves:
            begun.append((origin, target))
            origin.replace(target)
    except BaseException:
        for origin, target in reversed(begun):
            if not origin.exists():
                target.replace(origin)
        raise


def _gene_table(adata: AnnData, key: str | None, gene_symbols: str | None) -> pd.DataFrame:
    if key is None:
        return pd.DataFrame(columns=["group", *COLUMNS])
    table = get.results(adata, key=key, gene_symbols=gene_symbols)
    table = table[table["mean_group"] + table["mean_reference"] > 0].copy()
    # Spreadsheets run a cell that starts with one of these signs as a formula.
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].astype(str).str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)
    return table
