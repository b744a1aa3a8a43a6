from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.checks import check_count
from countsplit._logging import logger, some_names
from countsplit._parallel import threads
from countsplit._store.inputs import read_matrix, x_or_none
from countsplit.io._errors import InputError
from countsplit.io._filter import Margins, require_filtered
from countsplit.io._folders import files_in, sample_name
from countsplit.io._formats import format_of, naming, read_file, restore_names
from countsplit.io._limits import check_size
from countsplit.io._orientation import ASK, require_cells_in_rows, rows_are_genes
from countsplit.io._samples import add_metadata, join_samples, name_alike, read_metadata
from countsplit.io._strays import without_other_features, without_table_strays

AnyPath = str | PathLike[str]


def read(
    paths: AnyPath | Sequence[AnyPath],
    metadata: AnyPath | pd.DataFrame | None = None,
    *,
    genes_in_rows: bool | None = None,
    genome: str | None = None,
    layer: str | None = None,
    raw: bool = False,
    min_genes: int = 1,
    min_cells: int = 0,
    lazy: bool = False,
) -> AnnData:
    """Read the counts of one or more samples, as the command line does.

    What is not a gene or not a cell is left out, and the logger ``"countsplit"`` says so. :doc:`/files` lists
    the formats. Whether the values are counts is left to the functions that use them.

    Parameters
    ----------
    paths
        Files, or the folders that pipelines write. With `metadata`, a folder may hold several samples.
    metadata
        A table with a row for each sample or cell, whose first column names them.
    genes_in_rows
        For a table, h5ad or zarr, whether each row is a gene. By default rows are cells, and an error asks if
        their names or counts suggest otherwise.
    genome
        Keep one genome of a 10x ``.h5`` file.
    layer, raw
        Where the counts are, if not in ``X``. With `raw`, ``.raw`` takes the place of ``X`` and the layers.
    min_genes, min_cells
        Keep the cells with this many genes, and then the genes found in this many cells. If most barcodes are
        then still empty droplets, an error names a better threshold, unless `min_genes` is 0.
    lazy
        Leave the counts of h5ad or zarr on disk, as :func:`~countsplit.read_lazy` does.

    Returns
    -------
    Cells by genes, with unique names. With several samples or `metadata`, ``obs["sample"]`` names each cell's
    file; or ``obs["input"]`` does, if the files have samples of their own.

    Examples
    --------
    >>> import tempfile
    >>> import countsplit as cs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in ("ill", "well"):
    ...         cs.write(cs.datasets.simulate(50, 200), f"{folder}/{name}.h5ad")
    ...     adata = cs.read([f"{folder}/ill.h5ad", f"{folder}/well.h5ad"])
    >>> adata.obs["sample"].value_counts().to_dict()
    {'ill': 50, 'well': 50}
    """
    check_count("min_genes", min_genes, least=0)
    check_count("min_cells", min_cells, least=0)
    if raw and layer is not None:
        raise ValueError("raw=True and layer= name two places for the counts. Leave out one.")
    given = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    files = _name_files(given, several_in_folder=metadata is not None)
    source = (
        metadata if metadata is None or isinstance(metadata, pd.DataFrame) else Path(metadata).expanduser()
    )
    if source is not None:
        with naming(source):
            table = read_metadata(source)
    samples, n_cells, names_by_id = {}, pd.Series(dtype=float), dict[str, str]()
    for name, file in files.items():
        with naming(file), threads(None):
            adata = _read_genes(file, genes_in_rows, genome, raw=raw, lazy=lazy)
        if len(files) > 1:
            name_alike(adata, names_by_id)
        matrix = x_or_none(adata) if layer is None else read_matrix(adata, layer)
        with naming(file), threads(None):
            margins = None if matrix is None else Margins.of(matrix, min_genes)
            samples[name] = adata if margins is None else _keep_cells(adata, margins, min_genes)
        detected = np.full(adata.n_vars, np.inf) if margins is None else margins.n_cells
        n_cells = n_cells.add(pd.Series(detected, adata.var_names), fill_value=0)
    if len(samples) > 1 or source is not None:
        adata, sample_key = join_samples(samples)
    else:
        (adata,) = samples.values()
    if source is not None:
        with naming(source):
            add_metadata(adata, table, sample_key)
    genes = (n_cells[adata.var_names] >= min_cells).to_numpy()
    _report_filter(genes, "genes", f"min_cells={min_cells}")
    return adata if genes.all() else adata[:, genes].copy()


def _name_files(paths: Sequence[Path], *, several_in_folder: bool) -> dict[str, Path]:
    files = []
    for path in paths:
        with naming(path):
            found = files_in(path, several=several_in_folder)
            if len(found) > 1 and not several_in_folder:
                raise InputError(
                    f"it holds {len(found)} matrices. Give one of them, such as {found[0]}, or pass "
                    f"metadata= with a row for each of {some_names(list(map(sample_name, found)))}."
                )
        files += found
    if not files:
        raise ValueError("paths is empty. Give at least one file or folder.")
    names = list(map(sample_name, files))
    if len(set(names)) < len(names):
        names = [sample_name(file.absolute().parent / "matrix.mtx") for file in files]
    if len(set(names)) < len(names):
        raise ValueError(
            f"Some inputs have the same name: {some_names(files)}. Give each once, or rename them."
        )
    return dict(zip(names, files, strict=True))


def _read_genes(
    file: Path, genes_in_rows: bool | None, genome: str | None, *, raw: bool, lazy: bool
) -> AnnData:
    """Return cells by genes, and nothing else."""
    kind = format_of(file)
    if genes_in_rows and kind not in ("table", "h5ad", "zarr"):
        raise InputError("its format fixes the orientation. Leave out genes_in_rows=True.")
    adata = read_file(file, kind, genome=genome, lazy=lazy)
    for table in (adata.obs, adata.var, *([] if adata.raw is None else [adata.raw.var])):
        restore_names(table)
    if raw and adata.raw is None:
        raise InputError("it has no .raw. Leave out raw=True.")
    adata = adata.raw.to_adata() if raw else adata
    if 0 in adata.shape:
        raise InputError(f"it has {adata.n_obs} cells and {adata.n_vars} genes. Check how it was saved.")
    adata = without_table_strays(adata) if kind == "table" else adata
    if kind in ("table", "h5ad", "zarr"):
        adata = _with_cells_in_rows(adata, genes_in_rows, is_table=kind == "table")
    check_size(adata.n_obs, adata.n_vars, 0)
    logger.info(f"Read {adata.n_obs:,} cells and {adata.n_vars:,} genes from {file}.")
    for axis, subject in (("obs", "cell"), ("var", "gene")):
        if n_repeats := getattr(adata, axis).index.duplicated().sum():
            getattr(adata, f"{axis}_names_make_unique")()
            logger.warning(f"Numbered {n_repeats:,} repeated {subject} names, to make them unique.")
    return without_other_features(adata)


def _with_cells_in_rows(adata: AnnData, genes_in_rows: bool | None, *, is_table: bool) -> AnnData:
    by_names, matrix = rows_are_genes(adata.obs_names, adata.var_names), x_or_none(adata)
    if genes_in_rows and by_names is False:
        raise InputError("by their names, its columns are genes. Leave out genes_in_rows=True.")
    if genes_in_rows is None and by_names:
        raise InputError(f"by their names, its rows are genes. {ASK}")
    # No genome has so many genes, and a pass over so many cells takes time.
    if genes_in_rows is None and by_names is None and matrix is not None and adata.n_obs < 200_000:
        margins = Margins.of(matrix, 0)
        require_cells_in_rows(margins.cell_totals, margins.gene_totals, is_table=is_table)
    if not genes_in_rows:
        return adata
    turned = adata.T
    turned.X = turned.X.tocsr() if hasattr(turned.X, "tocsr") else turned.X
    return turned


def _keep_cells(adata: AnnData, margins: Margins, min_genes: int) -> AnnData:
    cells = margins.n_genes >= min_genes
    if min_genes:
        require_filtered(margins.cell_totals[cells], margins.n_genes[cells])
    _report_filter(cells, "cells", f"min_genes={min_genes}")
    return adata if cells.all() else adata[cells].copy()


def _report_filter(kept: np.ndarray, subject: str, rule: str) -> None:
    if not kept.any():
        raise InputError(f"no {subject} are left by {rule}. Lower it, or check that the input holds counts.")
    if not kept.all():
        logger.warning(f"Left out {np.count_nonzero(~kept):,} {subject} by {rule}.")
