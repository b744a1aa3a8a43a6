"""When one write fails, zarr leaves the others running, and they would bring a removed folder back."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import zarr
from zarr.storage import LocalStore

from countsplit.io._drafts.failure import FirstFailure


@contextmanager
def create(path: Path, failure: FirstFailure) -> Iterator[Any]:
    """Yield the root of a new zarr store, and consolidate its metadata at the end."""

    class Store(LocalStore):
        async def set(self, key: str, value: Any) -> None:
            with failure.held_back():
                if not failure.error:
                    await super().set(key, value)

        async def set_if_not_exists(self, key: str, value: Any) -> None:
            with failure.held_back():
                await super().set_if_not_exists(key, value)

    store = Store(path)
    # In format 3, newer releases of zarr give structured arrays a type that zarr 3.1 cannot read.
    yield zarr.create_group(store, zarr_format=getattr(anndata.settings, "zarr_write_format", 2))
    if failure.error:
        return
    with warnings.catch_warnings():
        # A notice about the future of format 3, which asks nothing of our caller.
        warnings.filterwarnings("ignore", "Consolidated metadata is")
        zarr.consolidate_metadata(store)
