"""Matrices on disk and in dask. Importing any part of this needs dask, or says how to get it."""

import os
from threading import Lock

from countsplit._blocks.dask.protection import protect_sources

try:
    import dask
    import dask.array as da
    import dask.threaded
except ImportError as error:
    raise ImportError(
        "Counts on disk need dask. Install countsplit's `dask` extra, or load them with adata.to_memory()."
    ) from error


def _forget_thread_pools() -> None:
    """Drop the pools that dask keeps: a forked child has none of their threads, and would wait for ever."""
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()
    dask.threaded.pools_lock = Lock()


# Here, because every lazy array of ours imports this package, also when it is unpickled.
protect_sources()
if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_thread_pools)

__all__ = ["da", "dask"]
