"""Procedures that control the false discovery rate: BH, AdaPT and STAR."""

from typing import Any

import numpy as np
import scipy
from scipy import sparse

from countsplit._core import seeds
from countsplit.fission._inference import as_vector, check_same_rows
from countsplit.thinning._family import UNIT, Support
from countsplit.thinning._inputs import as_floats, as_number

_PROBABILITY = Support("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
_N_NEIGHBOURS = 80
_N_DIRECTIONS = 24
_DECIMALS = 12


def _read(p: Any, fdr: float) -> tuple[np.ndarray, float]:
    return as_vector(p, "p", _PROBABILITY), as_number(fdr, "fdr", UNIT)


def _folded(p: np.ndarray) -> np.ndarray:
    """Return min(p, 1 - p), rounded so that its last bits cannot tell 0.05 from 0.95."""
    return np.minimum(p, 1 - p).round(_DECIMALS)


def _large(p: np.ndarray) -> np.ndarray:
    """Mark the p-values that stand in for false rejections. One half is no evidence, so it is among them."""
    return p.round(_DECIMALS) >= 0.5


def as_covariates(covariates: Any, p: Any, p_name: str = "p") -> np.ndarray:
    """Return one row of covariates per hypothesis."""
    values = np.atleast_1d(as_floats(covariates, "covariates"))
    check_same_rows(covariates if np.ndim(covariates) else values, p, "covariates", p_name)
    return values.reshape(len(values), -1)


def _standardise(covariates: np.ndarray) -> np.ndarray:
    scale = covariates.std(axis=0)
    return (covariates - covariates.mean(axis=0)) / np.where(scale > 0, scale, 1)


class _LocalFdr:
    """A two-group model of masked p-values, whose parameters vary smoothly with the covariates.

    It uses only min(p, 1 - p) until a value is revealed, so no score can depend on a masked side.
    """

    def __init__(self, p: np.ndarray, points: np.ndarray) -> None:
        self._seen = np.clip(_folded(p), 1e-15, None)
        self._share, self._strength, self._iterations = np.full(len(p), 0.1), np.full(len(p), 2.0), 10

        # Hypotheses with equal covariates share a site, so that all of them count as neighbours.
        sites, site, self._sizes = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        self._site = site.ravel()
        k = int(np.clip(np.ceil(_N_NEIGHBOURS * len(sites) / len(p)), 1, len(sites)))
        distances, neighbours = scipy.spatial.KDTree(sites).query(sites, np.arange(1, k + 1))
        weights = np.exp(-3 * np.square(distances / np.maximum(distances[:, -1:], 1e-300)))
        self._kernel = sparse.csr_array((weights.ravel(), neighbours.ravel(), np.arange(len(sites) + 1) * k))
        self._mass = self._kernel @ self._sizes

    def _smooth(self, values: np.ndarray) -> np.ndarray:
        return (self._kernel @ np.bincount(self._site, values) / self._mass)[self._site]

    def refit(self, p: np.ndarray, masked: np.ndarray) -> np.ndarray:
        """Reveal the p-values outside `masked`, run EM, and return each local false discovery rate."""
        seen = np.where(masked, self._seen, np.clip(p, 1e-15, 1 - 1e-15))
        log_seen, log_mirror = np.log(seen), np.log1p(-seen)
        share, strength = self._share, self._strength
        for _ in range(self._iterations):
            direct = np.exp((1 / strength - 1) * log_seen) / strength
            mirrored = masked * np.exp((1 / strength - 1) * log_mirror) / strength
            density = direct + mirrored
            signal = share * density / (share * density + (1 + masked) * (1 - share))
            surprise = -(direct * log_seen + mirrored * log_mirror) / density
            local = self._smooth(signal)
            share = np.clip(local, 0.01, 0.99)
            strength = np.maximum(self._smooth(signal * surprise) / local, 1.01)
        self._share, self._strength, self._iterations = share, strength, 3
        direct = np.exp((1 / strength - 1) * log_seen) / strength
        return (1 - share + share / strength) / (1 - share + share * direct)


def bh(p: Any, *, fdr: float = 0.1) -> np.ndarray:
    """Reject by the procedure of Benjamini and Hochberg.

    Parameters
    ----------
    p
        Independent p-values.
    fdr
        The false discovery rate to control.

    Returns
    -------
    A mask of the rejected hypotheses.

    Examples
    --------
    >>> bh([0.001, 0.8, 0.03]).tolist()
    [True, False, True]
    """
    values, fdr = _read(p, fdr)
    return scipy.stats.false_discovery_control(values) <= fdr


def adapt(p: Any, covariates: Any, *, fdr: float = 0.1) -> np.ndarray:
    """Reject by AdaPT, which learns from covariates where the signals are.

    Parameters
    ----------
    p, fdr
        As for :func:`bh`.
    covariates
        One value or row per hypothesis, independent of the null p-values.

    Returns
    -------
    A mask of the rejected hypotheses.

    Examples
    --------
    >>> p = np.r_[np.full(50, 1e-4), np.random.default_rng(0).random(450)]
    >>> bool(adapt(p, np.arange(500))[:50].all())
    True
    """
    values, fdr = _read(p, fdr)
    model = _LocalFdr(values, _standardise(as_covariates(covariates, p)))
    masked = _folded(values) <= 0.45
    while masked.any():
        members = np.flatnonzero(masked)
        scores = model.refit(values, masked)
        queue = members[np.argsort(-scores[members])]
        # Tied hypotheses leave together: their order in the input may follow the masked side.
        cuts = np.flatnonzero(np.diff(scores[queue], prepend=np.inf, append=-np.inf))
        # Entry i counts what is left once the first i of the queue are removed.
        large = np.cumsum(_large(values[queue[::-1]]))[::-1]
        small = np.arange(len(queue), 0, -1) - large
        batch = cuts[cuts >= max(len(queue) // 10, 1)][0]
        cuts = cuts[cuts < batch]
        stops = cuts[1 + large[cuts] <= fdr * np.maximum(small[cuts], 1)]
        masked[queue[: stops[0] if stops.size else batch]] = False
        if stops.size:
            break
    return masked & ~_large(values)


def _directions(dimension: int) -> np.ndarray:
    if dimension == 2:
        angles = 2 * np.pi * np.arange(_N_DIRECTIONS) / _N_DIRECTIONS
        return np.column_stack([np.cos(angles), np.sin(angles)])
    oblique = seeds.generator().standard_normal((_N_DIRECTIONS * (dimension > 2), dimension))
    return np.vstack([np.eye(dimension), -np.eye(dimension), oblique])


def star(p: Any, covariates: Any, *, fdr: float = 0.1) -> np.ndarray:
    """Reject a convex region of the covariates by STAR, which peels off its least promising edges.

    Parameters
    ----------
    p, covariates, fdr
        As for :func:`adapt`.

    Returns
    -------
    A mask of the rejected hypotheses.

    Examples
    --------
    >>> p = np.r_[np.full(50, 1e-4), np.random.default_rng(0).random(450)]
    >>> bool(star(p, np.arange(500))[:50].all())
    True
    """
    values, fdr = _read(p, fdr)
    points = _standardise(as_covariates(covariates, p))
    model = _LocalFdr(values, points)
    # Rounding keeps points that tie along a direction tied.
    heights = (_directions(points.shape[1]) @ points.T).round(10)
    masked, large, step = np.ones(len(values), dtype=bool), _large(values), 0
    while (size := int(masked.sum())) and 2 * (1 + large[masked].sum()) > fdr * (1 + size):
        if step % 10 == 0:
            scores = model.refit(values, masked)
        members, cut = np.flatnonzero(masked), size - max(size // 50, 1)
        slices = heights >= np.partition(heights, cut, axis=1)[:, cut, None]
        worst = slices[np.argmax(slices @ scores[members] / slices.sum(axis=1))]
        masked[members[worst]] = False
        heights, step = heights.compress(~worst, axis=1), step + 1
    return masked
