"""Reading files as people publish them, and writing objects whose counts need not fit in memory."""

from countsplit.io._lazy import read_lazy
from countsplit.io._read import read
from countsplit.io._write import write

__all__ = ["read", "read_lazy", "write"]
