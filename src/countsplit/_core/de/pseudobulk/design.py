"""Whether a hypothesis is tested within or between samples, and whether they replicate it."""

from typing import NamedTuple

import numpy as np

from countsplit._core.arithmetic import group_sums

MIN_SAMPLES = 3
# Only for a single tested column is so small a design known to be calibrated.
_MIN_PAIRS = 2
# Pairing discards what lies between samples, so it must keep this share of a hypothesis's information.
_PAIRED_SHARE = 0.2
_TOLERANCE = 1e-9


class TooFewSamplesError(ValueError):
    """A comparison is not replicated across samples."""


class SampleDesign(NamedTuple):
    """A design for the masked `cells`, whose last `n_tested` coefficients are zero under the null."""

    cells: np.ndarray
    samples: np.ndarray
    columns: np.ndarray
    n_tested: int
    paired: bool  # each sample has an intercept of its own, which `columns` leave out


def plan_samples(
    design: np.ndarray, cells: np.ndarray, samples: np.ndarray, hypothesis: np.ndarray
) -> SampleDesign:
    """Compare within samples if enough of them allow it, and otherwise between them."""
    from scipy.linalg import null_space

    samples = np.unique(samples[cells], return_inverse=True)[1]
    free = _span(design[cells] @ null_space(hypothesis), _TOLERANCE**2)
    tested = design[cells] @ np.linalg.pinv(hypothesis)

    def within(values: np.ndarray) -> np.ndarray:
        n_cells = np.bincount(samples)
        return values - (group_sums(values, samples, len(n_cells)) / n_cells[:, None])[samples]

    between, free_within = _span(_remainder(tested, free), 0), _span(within(free), _TOLERANCE)
    kept = _span(_remainder(within(between), free_within), _PAIRED_SHARE)
    n_pairs = _n_replicates(free_within, kept, samples) if kept.shape == tested.shape else 0
    # Two pairs leave one degree of freedom, so further samples that have one side only are worth more.
    by_samples = n_pairs < MIN_SAMPLES and _n_replicates(free, between, samples) >= MIN_SAMPLES
    if by_samples:
        columns = np.hstack([free * np.sqrt(len(samples)), tested])
    elif n_pairs >= (_MIN_PAIRS if len(hypothesis) == 1 else MIN_SAMPLES):
        columns = np.hstack([free_within * np.sqrt(len(samples)), within(tested)])
    else:
        raise TooFewSamplesError
    return SampleDesign(cells, samples, columns, len(hypothesis), paired=not by_samples)


def _span(columns: np.ndarray, threshold: float) -> np.ndarray:
    """Return an orthonormal basis of the directions whose sum of squares exceeds the threshold."""
    basis, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, lengths**2 > threshold]


def _remainder(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return columns - basis @ (basis.T @ columns)


def _n_replicates(free: np.ndarray, tested: np.ndarray, samples: np.ndarray) -> int:
    """Count the samples that bear on the tested columns; none if any one of them could not be left out."""
    basis, n_informative = np.hstack([free, tested]), 0
    for rows in np.split(basis[np.argsort(samples)], np.cumsum(np.bincount(samples))[:-1]):
        leverages, directions = np.linalg.eigh(rows.T @ rows)
        if np.any(directions[free.shape[1] :, leverages > 1 - _TOLERANCE] ** 2 > _TOLERANCE):
            return 0
        n_informative += np.square(rows[:, free.shape[1] :]).sum() > _TOLERANCE
    return n_informative
