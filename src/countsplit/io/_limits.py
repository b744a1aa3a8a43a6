"""The largest input that is read."""

from countsplit.io._errors import InputError

MAX_CELLS = 50_000_000
MAX_GENES = 5_000_000
MAX_CLUSTERS = 2_000
MAX_STORED_VALUES = 20_000_000_000
MAX_TABLE_BYTES = 50_000_000_000
MAX_LINE_CHARACTERS = 100_000_000


def check_size(n_cells: int, n_genes: int, n_stored: int) -> None:
    """Refuse a matrix beyond the limits; called with the sizes that a file declares, before reading it."""
    for size, limit, unit in (
        (n_cells, MAX_CELLS, "cells"),
        (n_genes, MAX_GENES, "genes"),
        (n_stored, MAX_STORED_VALUES, "stored values"),
    ):
        if size > limit:
            raise InputError(f"it has {size:,} {unit}, over the limit of {limit:,}. Give a subset.")
