import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from anndata import AnnData
from anndata.io import write_elem

from countsplit._blocks import as_matrix, in_memory, is_lazy, is_on_disk
from countsplit._blocks.sources import annotations_of, require_apart, source_paths
from countsplit._files import is_zarr, require_free, workspace
from countsplit._parallel import progress, threads
from countsplit._store.inputs import x_or_none
from countsplit._store.slots import require_anndata
from countsplit.io._annotations import parent_and_key, require_name, write_annotations
from countsplit.io._drafts import Run, open_draft
from countsplit.io._sinks import open_sink


def write(
    adata: AnnData, path: str | PathLike[str], *, overwrite: bool = False, n_jobs: int | None = None
) -> None:
    """Save an AnnData as h5ad or zarr, streaming lazy counts and folds in one pass.

    The result appears under its name only once it is complete. Lazy sparse matrices are stored as CSR. The
    object goes on reading from its old source; :func:`~countsplit.read_lazy` opens the new one. A column
    named ``_index``, which the formats reserve, is saved as ``index``.

    Parameters
    ----------
    adata
        Any AnnData: in memory, backed, or with dask arrays.
    path
        A name that ends in ``.h5ad`` or ``.zarr``. A store that `adata` reads from is always refused.
    overwrite
        Replace an earlier result of that name.
    n_jobs
        Number of threads; all cores by default.

    Raises
    ------
    ValueError
        If an annotation cannot be saved. The message names it.
    OSError
        If the disk is full. Nothing is left behind.

    Examples
    --------
    >>> import tempfile
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 200, chunks=100)
    >>> cs.pp.split(adata)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cs.write(adata, f"{folder}/split.zarr")
    ...     "train" in cs.read_lazy(f"{folder}/split.zarr").layers
    True
    """
    require_anndata(adata)
    suffix, target = Path(path).suffix.lower(), Path(path).expanduser().resolve()
    if suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"Cannot tell the format of {str(path)!r}. End the name in .h5ad or .zarr.")
    matrices = _matrices(adata)
    backing = [Path(adata.filename).resolve()] if adata.isbacked else []
    require_apart(target, [*backing, *source_paths([matrices, *annotations_of(adata)])])
    _require_replaceable(target, overwrite=overwrite)
    with threads(n_jobs), _naming_lack_of_room(target), workspace(target.parent) as folder:
        draft = Path(folder, "draft")
        with open_draft(draft, suffix) as (root, run):
            write_annotations(root, adata, run)
            _write_matrices(root, matrices, run)
        _require_replaceable(target, overwrite=overwrite)
        _move_into_place(draft, target)


def _matrices(adata: AnnData) -> dict[str, Any]:
    """Return the matrices of cells by genes, by their names in the store."""
    found = {"X": x_or_none(adata)}
    for name in filter(None, adata.layers):
        require_name(name, "adata.layers")
        found[f"layers/{name}"] = adata.layers[name]
    found["raw/X"] = None if adata.raw is None else adata.raw.X
    return {name: as_matrix(m) if is_on_disk(m) else m for name, m in found.items() if m is not None}


def _require_replaceable(target: Path, *, overwrite: bool) -> None:
    require_free(target, overwrite=overwrite)
    if target.is_dir() and not is_zarr(target) and any(target.iterdir()):
        raise FileExistsError(
            f"{target} is a folder with other files, not a zarr store. Choose another path."
        )


@contextmanager
def _naming_lack_of_room(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"{error.strerror}. Make room or raise the limit, or choose a path on another disk"
        raise OSError(error.errno, message, str(target)) from None


def _write_matrices(root: Any, matrices: Mapping[str, Any], run: Run) -> None:
    lazy = {name: matrix for name, matrix in matrices.items() if is_lazy(matrix) and 0 not in matrix.shape}
    for name in matrices.keys() - lazy.keys():
        run(write_elem, *parent_and_key(root, name), in_memory(matrices[name]))
    if not lazy:
        return
    from countsplit._blocks.dask.tasks import stream_rows

    runs, results = stream_rows(list(lazy.values()))
    sinks = {}
    for pieces, rows in zip(progress(results, len(runs), "writing"), runs, strict=True):
        for (name, matrix), piece in zip(lazy.items(), pieces, strict=True):
            if name not in sinks:
                sinks[name] = run(open_sink, root, name, matrix, piece)
            run(sinks[name].append, rows, piece)


def _move_into_place(draft: Path, target: Path) -> None:
    if not target.exists() or (target.is_file() and draft.is_file()):
        draft.replace(target)
        return
    # No rename replaces a folder, so the earlier store steps aside, and comes back after any failure.
    earlier = draft.with_name("earlier")
    try:
        target.rename(earlier)
        draft.rename(target)
    finally:
        if not target.exists():
            earlier.rename(target)
