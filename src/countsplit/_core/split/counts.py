"""The one way in for counts: every value is checked before anything is computed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from countsplit._blocks import Block, Rows, as_matrix, for_many_passes, map_blocks
from countsplit._core.seeds import keys
from countsplit._core.split.rounding import why_not_estimates
from countsplit._kernels.storage import survey


class NotCountsError(ValueError):
    """A matrix holds values that cannot be counts."""


@dataclass(frozen=True)
class Counts:
    """A checked matrix of non-negative whole numbers."""

    rows: Rows
    digest: int
    largest: int

    @cached_property
    def by_cell(self) -> Rows:
        """The matrix in the form that statistics read."""
        return for_many_passes(self.rows)


def check_counts(data: Any, *, name: str) -> Counts:
    """Check a matrix of any container. `name` is what error messages call it."""
    matrix = as_matrix(data)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"{name} has shape {matrix.shape}. Pass a matrix with at least one row and column.")
    if matrix.dtype.kind not in "buif":
        raise NotCountsError(f"{name} has dtype {matrix.dtype}. Convert it to integers or floats.")
    narrow = matrix.dtype == np.float32 or matrix.dtype.itemsize <= 2
    rows = Rows(matrix, np.float32 if narrow else np.float64)
    disordered, largest, digest = _survey(rows, name)
    if disordered:
        rows = replace(rows, dtype=np.float64, repair=True)
        _, largest, digest = _survey(rows, name)
    if largest > _largest_exact(matrix.dtype):
        raise NotCountsError(
            f"{name} holds counts up to {largest}, more than {matrix.dtype} stores exactly. "
            "Convert it with .astype('int64')."
        )
    return Counts(replace(rows, dtype=np.float32 if largest <= 2**24 else np.float64), digest, largest)


def _largest_exact(dtype: np.dtype) -> int:
    if dtype.kind == "f":
        return 2 ** (np.finfo(dtype).nmant + 1)
    return 1 if dtype.kind == "b" else np.iinfo(dtype).max


def _survey(rows: Rows, name: str) -> tuple[bool, int, int]:
    stored = rows.as_stored()
    major_keys, minor_keys = (keys(size, axis) for axis, size in enumerate(rows.shape))
    if stored.transposed:
        major_keys, minor_keys = minor_keys, major_keys

    def check(block: Block) -> tuple[int, int, int] | str:
        invalid, disorders, largest, digest = survey(*block.arrays, major_keys[block.rows], minor_keys)
        return _fault(block) if invalid else (disorders, largest, int(digest))

    findings = []
    for finding in map_blocks(check, stored, task="checking counts"):
        if isinstance(finding, str):
            raise NotCountsError(f"{name} must hold raw counts, but has {finding}")
        findings.append(finding)
    disorders, largest, digests = zip(*findings, strict=True)
    return any(disorders), max(largest), sum(digests) % 2**64


def _fault(block: Block) -> str:
    """Say what is wrong, and its likely cause."""
    values = block.data
    if np.isnan(values).any():
        return "NaN values. They often come from an outer join of samples; set them to 0 if they mean none."
    if np.isinf(values).any() or values.max() > 2.0**53:
        return "infinite or absurdly large values, as a failed normalisation leaves. Use the raw counts."
    fractional = values[values != np.floor(values)]
    if values.min() < 0 and fractional.size:
        return (
            f"negative values such as {values.min():.4g}: it was probably scaled. Use the raw counts. "
            f"If these are counts less a background (CellBender), {_rounding_advice(', clip_negative=True')}"
        )
    if values.min() < 0:
        return (
            f"negative values such as {values.min():.0f}, as background removal (CellBender) can leave. "
            f"Use the uncorrected counts, or {_rounding_advice(', clip_negative=True')}"
        )
    if cause := why_not_estimates(block):
        return f"fractional values such as {fractional[0]!s}: {cause}. Use the raw counts."
    return (
        f"fractional values such as {fractional[0]!s}: it was probably normalised or log-transformed. "
        f"Use the raw counts. If these are estimated counts (SoupX, alevin), {_rounding_advice('')}"
    )


def _rounding_advice(options: str) -> str:
    return f"run cs.pp.round_counts(adata{options}) on them and then pass layer='rounded'."
