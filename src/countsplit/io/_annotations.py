"""Writing all of an AnnData but its matrices of cells by genes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData
from anndata.io import write_elem

from countsplit._blocks import in_memory
from countsplit.io._drafts import Run

_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def write_annotations(root: Any, adata: AnnData, run: Run) -> None:
    """Make `root` an AnnData that lacks only `X`, the layers and `raw.X`."""
    places = [(adata, slot, slot) for slot in _SLOTS]
    if adata.raw is not None:
        places += [(adata.raw, slot, f"raw/{slot}") for slot in ("var", "varm")]
    run(_write_frame, root, adata.raw is not None)
    # anndata 0.12 reads such strings, which later releases write by default, but writes them only if asked.
    with anndata.settings.override(allow_write_nullable_strings=True):
        for owner, slot, name in places:
            run(_write_slot, root, name, in_memory(getattr(owner, slot)))


def require_name(key: Any, mapping: str) -> None:
    """Refuse a key that a store would take for a path."""
    if not isinstance(key, str) or "/" in key or key in ("", ".", ".."):
        raise ValueError(f"{mapping}[{key!r}] cannot be saved. Give it a name that is text without '/'.")


def parent_and_key(root: Any, name: str) -> tuple[Any, str]:
    """Take a name such as `raw/X` apart, since anndata refuses a key with a slash."""
    parent, _, key = name.rpartition("/")
    return root[parent] if parent else root, key


def _write_frame(root: Any, has_raw: bool) -> None:
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    write_elem(root, "layers", {})
    if has_raw:
        root.create_group("raw").attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})


def _write_slot(root: Any, name: str, value: Any) -> None:
    entry = "adata." + name.replace("/", ".")
    if isinstance(value, pd.DataFrame):
        # As anndata's writers do, but they change the user's table.
        with _blaming(entry):
            AnnData().strings_to_categoricals(value := value.copy())
    _write_entry(*parent_and_key(root, name), value, entry)


def _write_entry(group: Any, key: str, value: Any, entry: str) -> None:
    if isinstance(value, Mapping):
        write_elem(group, key, {})
        inner = group[key]
        for name, part in value.items():
            require_name(name, entry)
            _write_entry(inner, name, part, f"{entry}[{name!r}]")
    elif isinstance(value, pd.DataFrame):
        _write_table(group, key, value, entry)
    else:
        with _blaming(entry, "Convert it to text, numbers or an array of one type, or delete it."):
            write_elem(group, key, value)


def _write_table(group: Any, key: str, table: pd.DataFrame, entry: str) -> None:
    def write(part: pd.DataFrame) -> None:
        write_elem(group, key, _without_reserved_name(part))

    try:
        with _blaming(entry):
            write(table)
    except ValueError:
        # anndata's error has no field for the column, so look for a part that fails alone.
        with _blaming(f"{entry}.index", "Give it one level of text, and a name that is text or None."):
            write(table.iloc[:, :0])
        for place, name in enumerate(table.columns):
            require_name(name, entry)
            with _blaming(f"{entry}[{name!r}]", "Convert it, as by .astype(str), or rename or delete it."):
                write(table.iloc[:, [place]])
        raise


def _without_reserved_name(table: pd.DataFrame) -> pd.DataFrame:
    """Rename the column `_index` of objects from Seurat: the format keeps that name for the row names."""
    if "_index" not in table.columns:
        return table
    name = "index"
    while name in (*table.columns, table.index.name):
        name += "_"
    return table.rename(columns={"_index": name})


@contextmanager
def _blaming(entry: str, remedy: str = "Rename or delete some of its columns.") -> Iterator[None]:
    """Name the entry in whatever anndata, h5py or zarr raise about a value."""
    try:
        yield
    except Exception as error:
        # HDF5 also raises OSError about values, but without a number from the system.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(f"{entry} cannot be saved ({cause}). {remedy}") from error
