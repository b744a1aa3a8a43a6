"""New h5ad files and zarr stores that can be closed and removed after a full disk or Ctrl-C."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

from countsplit.io._drafts.failure import FirstFailure

# Calls a function that writes, with its arguments, and raises if a write was lost.
Run = Callable[..., Any]


@contextmanager
def open_draft(path: Path, suffix: str) -> Iterator[tuple[Any, Run]]:
    """Yield the root group, and the function through which all writes to it must go."""
    if suffix == ".h5ad":
        from countsplit.io._drafts.h5ad import create
    else:
        from countsplit.io._drafts.zarr import create

    failure, opened = FirstFailure(), ExitStack()
    # Signals reach only the main thread, so Ctrl-C cannot break off a write on this one.
    with ThreadPoolExecutor(1) as writer:

        def run(function: Callable[..., Any], *arguments: Any) -> Any:
            step = writer.submit(copy_context().run, function, *arguments)
            step.exception()
            # An error of the step may be only the consequence of a lost write.
            failure.check()
            return step.result()

        try:
            yield run(opened.enter_context, create(path, failure)), run
            run(opened.close)
        except BaseException as error:
            failure.record(error)
            writer.submit(opened.close)
            raise
