"""Unbiased rounding of estimated counts."""

from itertools import pairwise
from typing import Any

import numpy as np

from countsplit._blocks import Block, Rows, as_matrix, divide, map_blocks
from countsplit._core.seeds import keys
from countsplit._kernels.random import position_uniforms

_FEWEST_TO_JUDGE = 200


class NotEstimatesError(ValueError):
    """Values are not on the scale of counts."""


def why_not_estimates(block: Block) -> str | None:
    """Name a sign that fractions were not made by sharing out or correcting counts, if there is one."""
    values = block.data[block.data != 0].astype(float)
    if (
        len(values) < _FEWEST_TO_JUDGE
        or not np.isfinite(values).all()
        or not (values % 1).any()
        or not np.ptp(values)
    ):
        return None
    if (values < 0).mean() > 0.5:
        return "it seems to be scaled"
    thousandths = values[values % 1 > 0] * 1000
    if (
        len(thousandths) < len(values) / 2
        and values.max() < 1000 <= thousandths.min()
        and np.abs(thousandths - thousandths.round()).max() < 0.05
    ):
        return "its points seem to mark thousands"
    totals = np.add.reduceat(np.append(block.data, 0), block.indptr[:-1])[np.diff(block.indptr) > 0]
    if len(totals) >= 10 and totals.std() < 0.002 * totals.mean():
        return "every cell has the same total, so it was normalised"
    # Undoing a logarithm turns a cell's values into whole multiples of the least.
    levels = (np.unique(block.data[low:high]).astype(float) for low, high in pairwise(block.indptr[:51]))
    rows = [row[row > 0] for row in levels if (row > 0).sum() > 3 and row[-1] < 50]
    for base in (np.e, 2, 10):
        multiples = [np.expm1(row[1:4] * np.log(base)) / np.expm1(row[0] * np.log(base)) for row in rows]
        if (
            sum((np.abs(own - own.round()) < 0.02).all() and own[0] > 1.5 for own in multiples)
            > len(rows) / 2
        ):
            return "it was normalised, and holds logarithms"
    # Estimated counts keep a long tail, and mostly many whole numbers too.
    if (
        (values % 1 > 0).mean() > 0.95
        and np.median(values) > 1.2
        and values.max() < min(25, 12 * np.median(values))
    ):
        return "it seems to hold logarithms"
    return None


def round_randomly(data: Any, seed: int, *, name: str, clip_negative: bool) -> Any:
    """Round each value up with the probability of its fractional part, in the container of `data`."""
    rows = Rows(as_matrix(data), repair=True)
    if 0 in rows.shape:
        raise ValueError(f"{name} has shape {rows.shape}, so there is nothing to round.")

    def survey(block: Block) -> tuple[float, float, int, str | None]:
        # Adding the bits of the values ignores their order, and so the container.
        bits = np.abs(block.data).view(np.uint64)
        return block.data.min(initial=0), block.data.max(initial=0), int(bits.sum()), why_not_estimates(block)

    lows, highs, digests, causes = zip(
        *map_blocks(survey, rows.as_stored(), task="checking values"), strict=True
    )
    if not np.isfinite([lows, highs]).all():
        raise ValueError(f"{name} has NaN or infinite values, which cannot be rounded. Replace them first.")
    if min(lows) < 0 and not clip_negative:
        raise ValueError(f"{name} has negative values. If they are few and small, pass clip_negative=True.")
    if causes.count(None) <= len(causes) / 2:
        cause = next(filter(None, causes))
        raise NotEstimatesError(f"{name} cannot be rounded to counts: {cause}. Use the raw counts.")
    key = keys(1, seed, sum(digests) % 2**64)[0]

    def draw(block: Block, transposed: bool) -> np.ndarray:
        uniforms = position_uniforms(block.start, block.indptr, block.indices, transposed, key)
        fractions, wholes = np.modf(np.maximum(block.data, 0))
        return wholes + (uniforms < fractions)

    return divide(rows, draw)[0]
