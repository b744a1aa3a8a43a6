"""Where the package says what it did to the user's data."""

import logging
from collections.abc import Sequence

logger = logging.getLogger("countsplit")


def some_names(names: Sequence[object], most: int = 6) -> str:
    """List the first few."""
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(repr(str(name)) for name in list(names)[:most]) + more
