"""HDF5 cannot close a file after a failed write, and then crashes the process. So it never sees one."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from countsplit.io._drafts.failure import FirstFailure

# HDF5 reads its own records back. Larger writes are values, which it does not.
_LARGEST_RECORD = 2**16


class _File(io.FileIO):
    def __init__(self, path: Path, failure: FirstFailure) -> None:
        super().__init__(path, "x+")
        self.failure = failure
        self.unwritten: list[tuple[int, bytes]] = []

    def write(self, buffer: Any) -> int:
        rest = whole = memoryview(buffer).cast("B")
        start = self.tell()
        with self.failure.held_back():
            # The system may take only a part, and h5py does not look at the count.
            while rest and not self.failure.error:
                rest = rest[super().write(rest) :]
        if rest and len(whole) <= _LARGEST_RECORD:
            self.unwritten.append((start, bytes(whole)))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        view[:] = self.read(len(view)).ljust(len(view), b"\0")
        for place, record in self.unwritten:
            low, high = max(start, place), min(start + len(view), place + len(record))
            if low < high:
                view[low - start : high - start] = record[low - place : high - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        with self.failure.held_back():
            return super().truncate(size)
        return 0


@contextmanager
def create(path: Path, failure: FirstFailure) -> Iterator[Any]:
    """Yield the root of a new HDF5 file."""
    with _File(path, failure) as file, h5py.File(file, "w", rdcc_nbytes=0) as root:
        yield root
