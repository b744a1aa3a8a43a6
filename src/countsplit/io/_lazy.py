from os import PathLike
from pathlib import Path
from typing import Any

import h5py
from anndata import AnnData, read_h5ad
from anndata.io import read_elem

from countsplit._files import is_zarr

ANNOTATIONS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def read_lazy(path: str | PathLike[str]) -> AnnData:
    """Open an h5ad file or a zarr store, leaving the counts on disk.

    The store must stay as it is while the object is in use. Needs the ``dask`` extra.

    Parameters
    ----------
    path
        An h5ad file or a zarr folder. The workers of a cluster must see it under the same absolute path.

    Returns
    -------
    An AnnData whose ``X``, ``layers`` and ``raw.X`` are dask arrays. All else is in memory.

    Examples
    --------
    >>> import tempfile
    >>> import countsplit as cs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cs.write(cs.datasets.simulate(300, 200), f"{folder}/counts.zarr")
    ...     adata = cs.read_lazy(f"{folder}/counts.zarr")
    ...     cs.pp.split(adata)
    ...     adata.layers["train"].compute().shape
    (300, 200)
    """
    from countsplit._blocks.dask.disk import open_element

    path = Path(path).expanduser().resolve()
    root = _open_store(path)
    if "obs" not in root or "var" not in root:
        raise ValueError(
            f"{path} holds no AnnData. Read it with its own reader, and save that with cs.write."
        )
    if isinstance(root, h5py.File) and "encoding-type" not in root.attrs:
        slots, raw = _annotations_of_old_file(path)
    else:
        slots = {name: read_elem(root[name]) for name in ANNOTATIONS if name in root}
        raw = {name: read_elem(root[f"raw/{name}"]) for name in ("var", "varm") if f"raw/{name}" in root}
    if raw:
        slots["raw"] = raw | {"X": open_element(path, root["raw/X" if "raw/X" in root else "raw.X"])}
    layers = root.get("layers", {})
    has_x = "X" in root and root["X"].attrs.get("encoding-type") != "null"
    return AnnData(
        open_element(path, root["X"]) if has_x else None,
        layers={name: open_element(path, layers[name]) for name in layers},
        **slots,
    )


def _open_store(path: Path) -> Any:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if is_zarr(path):
        import zarr

        # Consolidated metadata can predate elements that were added later.
        return zarr.open_group(path, mode="r", use_consolidated=False)
    if path.is_file() and h5py.is_hdf5(path):
        return h5py.File(path, "r", rdcc_nbytes=0)
    raise ValueError(
        f"{path} is neither an h5ad file nor a zarr store. Read it with scanpy, and save that with cs.write."
    )


def _annotations_of_old_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Before anndata 0.8, elements did not name their encoding; only the reader of whole files knows them."""
    old = read_h5ad(path, backed="r")
    old.file.close()
    slots = {name: getattr(old, name) for name in ANNOTATIONS}
    return slots, {} if old.raw is None else {"var": old.raw.var, "varm": dict(old.raw.varm)}
