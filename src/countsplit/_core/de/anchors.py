"""A few rows of a design that stand for those of all cells.

Cells with equal rows share one anchor. Along a continuous column, each stratum of similar cells gets several,
at the nodes of its own Gauss quadrature, and a cell is shared among them by interpolation.
"""

from typing import NamedTuple

import numpy as np

from countsplit._core.arithmetic import group_members, group_sums, ratio
from countsplit._core.strata import distinct_rows, similar_rows

_MOST_STRATA, _N_CUTS = 256, 40
# In standard deviations of a column: how far the cells of a stratum may lie from the curve through its
# anchors, and along that curve from their mean, for each further anchor.
_OFF_CURVE, _ALONG_CURVE = 0.004, 0.15


class Anchors(NamedTuple):
    """Strata of cells, with -1 for those left out. Without `shares`, anchors do not describe the design."""

    strata: np.ndarray
    rows: np.ndarray  # strata by anchors by columns
    shares: np.ndarray | None  # cells by anchors; they add up to 1

    @property
    def is_discrete(self) -> bool:
        """Whether all cells of a stratum have the same row."""
        return self.shares is not None and self.shares.shape[1] == 1


def find_anchors(design: np.ndarray, cells: np.ndarray) -> Anchors:
    """Group the masked cells by their rows, with cuts along continuous columns."""
    values, strata = design[cells], np.full(len(design), -1)
    codes = distinct_rows(values)
    is_discrete = codes.max() < min(_MOST_STRATA, max(len(codes) // 8, design.shape[1]))
    if not is_discrete:
        n_cuts = min(_N_CUTS, max(len(codes) // 12, design.shape[1]))
        codes = similar_rows(values, n_cuts, _MOST_STRATA - n_cuts)
    strata[cells], n_strata = codes, codes.max() + 1
    centres = group_sums(values, codes, n_strata) / np.bincount(codes)[:, None]
    if is_discrete:
        return Anchors(strata, centres[:, None], np.ones((len(design), 1)))
    spread, members = values.std(axis=0), group_members(codes, n_strata)
    offsets = ratio(values - centres[codes], spread)
    for n_anchors in (2, 3):
        if offsets.std(axis=0).max() > _ALONG_CURVE * (n_anchors - 1):
            continue
        shares, rows = np.zeros((len(codes), n_anchors)), np.repeat(centres[:, None], n_anchors, axis=1)
        for stratum, own in enumerate(members):
            found = _quadrature_shares(offsets[own], n_anchors)
            shares[own, : found.shape[1]] = found
            rows[stratum, : found.shape[1]] = found.T @ values[own] / found.sum(axis=0)[:, None]
        missed = values - sum(shares[:, [anchor]] * rows[codes, anchor] for anchor in range(n_anchors))
        if ratio(missed.std(axis=0), spread).max() <= _OFF_CURVE:
            all_shares = np.zeros((len(design), n_anchors))
            all_shares[cells] = shares
            return Anchors(strata, rows, all_shares)
    return Anchors(strata, centres[:, None], None)


def _quadrature_shares(offsets: np.ndarray, n_anchors: int) -> np.ndarray:
    """Return the Lagrange polynomials of the Gauss nodes of the cells' main coordinate (Golub and Welsch)."""
    place = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    place /= max(place.std(), 1e-9)
    basis, lengths, _ = np.linalg.svd(np.vander(place, n_anchors), full_matrices=False)
    basis = basis[:, lengths > 1e-5 * lengths[0]]
    basis = basis @ np.linalg.eigh(basis.T * place @ basis)[1]
    return basis * basis.sum(axis=0)
