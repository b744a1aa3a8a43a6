"""NB regression of pseudobulks. Arrays are genes, samples, slots."""

from typing import NamedTuple

import numpy as np

from countsplit._core.arithmetic import ratio
from countsplit._core.de.newton import STEP_LIMITS, TOLERANCE, inverse_roots
from countsplit._core.de.pseudobulk.pooling import Units
from countsplit._kernels.pseudobulk import fit_genes


class Fit(NamedTuple):
    """The maximum of each gene's likelihood."""

    coefficients: np.ndarray
    means: np.ndarray
    log_likelihood: np.ndarray  # by sample


def fit_units(units: Units, dispersions: np.ndarray, offset: np.ndarray | float = 0.0) -> Fit:
    """Fit the coefficients, and if samples are paired an intercept for each."""
    counts, exposures, axes = units.counts, units.exposures * np.exp(offset), 2 if units.paired else (1, 2)
    start = (
        ratio(counts.sum(axis=axes, keepdims=True), exposures[None].sum(axis=axes, keepdims=True)) * exposures
    )
    means = np.ascontiguousarray(start)
    counts, dispersions, columns = (
        np.ascontiguousarray(part, float) for part in (counts, dispersions, units.columns)
    )
    coefficients = fit_genes(counts, means, dispersions, columns, units.paired, STEP_LIMITS, TOLERANCE)
    terms = counts * np.log(means + 1e-300) - (counts + 1 / dispersions) * np.log1p(dispersions * means)
    return Fit(coefficients, means, terms.sum(axis=2))


def _flat(columns: np.ndarray) -> np.ndarray:
    return columns.reshape(len(columns), columns.shape[1] * columns.shape[2], columns.shape[3])


def centred(units: Units, weights: np.ndarray) -> np.ndarray:
    """Return the columns for each gene, less the weighted mean of each sample if samples are paired."""
    if not units.paired:
        return units.columns[None]
    shares = ratio(weights, weights.sum(axis=2, keepdims=True))
    return units.columns - shares[:, :, None] @ units.columns


def whitened(units: Units, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of the weighted design, and the triangular map from it to coefficients."""
    columns = centred(units, weights) * np.sqrt(weights)[..., None]
    information = _flat(columns).mT @ _flat(columns)
    roots = inverse_roots(information)
    return (_flat(columns) @ roots).reshape(columns.shape), roots
