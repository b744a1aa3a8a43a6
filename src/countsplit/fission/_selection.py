"""Choosing columns from the part f."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy

from countsplit._core import seeds
from countsplit._core.seeds import Rng, as_seed
from countsplit.fission._glm import find_model
from countsplit.fission._inference import as_vector, check_same_rows
from countsplit.thinning._inputs import as_floats

_N_PENALTIES = 30
_MAX_REWEIGHTS = 10


def as_design(X: Any) -> np.ndarray:
    """Return the covariates as a matrix of floats."""
    design = as_floats(X, "X")
    if design.ndim != 2 or not design.size:
        raise ValueError(f"X must be a matrix of observations by covariates, not of shape {design.shape}.")
    return design


def _path(X: np.ndarray, f: np.ndarray, model: Any, penalties: np.ndarray, intercept: bool) -> np.ndarray:
    """Return one row of (intercept, coefficients) per penalty, by reweighted least squares."""
    from sklearn.linear_model import lasso_path

    if model is None:
        centre, level = (X.mean(axis=0), f.mean()) if intercept else (np.zeros(X.shape[1]), 0.0)
        slopes = lasso_path(X - centre, f - level, alphas=penalties)[1].T
        return np.column_stack([level - slopes @ centre, slopes])

    level = model.link((f.sum() + 0.5) / (len(f) + 1)) if intercept else 0.0
    slopes, path = np.zeros(X.shape[1]), []
    for penalty in penalties:
        for _ in range(_MAX_REWEIGHTS):
            linear = level + X @ slopes
            mean = _mean(model, linear)
            # Raising the weight of a far-off point damps the Newton step without moving the optimum.
            weights = np.maximum(model.variance(mean), np.abs(f - mean) / 4 + 1e-10)
            working = linear + (f - mean) / weights
            centre, middle = (weights @ X / weights.sum(), weights @ working / weights.sum())
            centre, middle, root = centre * intercept, middle * intercept, np.sqrt(weights)
            scaled = np.asfortranarray(root[:, None] * (X - centre))
            options = {"alphas": [penalty], "coef_init": slopes, "precompute": False, "check_input": False}
            slopes = lasso_path(scaled, root * (working - middle), **options)[1][:, 0].copy()
            level = middle - centre @ slopes
            if np.abs(level + X @ slopes - linear).max() < 0.1:
                break
        path.append([level, *slopes])
    return np.array(path)


def _mean(model: Any, linear: np.ndarray) -> np.ndarray:
    return model.link.inverse(np.clip(linear, -30, 30))


def _loss(model: Any, f: np.ndarray, linear: np.ndarray) -> np.ndarray:
    if model is None:
        return np.square(f - linear.T).sum(axis=1)
    return np.array([model.deviance(f, _mean(model, column)) for column in linear.T])


def _identifiable(X: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Keep a full-rank subset of the active columns, since the lasso may spread over duplicates."""
    active = np.flatnonzero(slopes)
    if not active.size:
        return active
    triangle, order = scipy.linalg.qr(X[:, active], mode="r", pivoting=True)
    diagonal = np.abs(np.diag(triangle))
    return np.sort(active[order[: np.count_nonzero(diagonal > 1e-7 * diagonal[0])]])


def lasso(
    X: Any, f: Any, *, family: str = "gaussian", n_folds: int = 5, intercept: bool = True, rng: Rng = None
) -> np.ndarray:
    """Select columns by the lasso on standardised columns, at the smallest cross-validated deviance.

    Parameters
    ----------
    X
        Observations by covariates.
    f
        The response to select with.
    family
        "gaussian", "poisson" or "logistic".
    n_folds
        The number of cross-validation folds, which are sets of rows.
    intercept
        Whether the model has an unpenalised intercept.
    rng
        A seed or a generator, for the assignment of rows to folds. By default it is drawn afresh.

    Returns
    -------
    The positions of the selected columns, which are linearly independent.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> lasso(X, 3 * X[:, 2], rng=0).tolist()
    [2]
    """
    from sklearn.exceptions import ConvergenceWarning

    _, model, support = find_model(family)
    design, response = as_design(X), as_vector(f, "f", support)
    check_same_rows(X, f, "X", "f")
    if not 2 <= n_folds <= len(design):
        raise ValueError(
            f"The lasso needs 2 or more folds and a row for each; got {n_folds} for {len(design)} rows."
        )
    if intercept:
        design = (design - design.mean(axis=0)) * (np.ptp(design, axis=0) > 0)
    scale = np.sqrt(np.square(design).mean(axis=0))
    design = design / np.where(scale > 0, scale, 1)
    null = response.mean() if intercept else 0.0 if model is None else model.link.inverse(0.0)
    largest = np.abs(design.T @ (response - null)).max() / len(design)
    if largest == 0 or (intercept and np.ptp(response) == 0):
        return np.empty(0, dtype=int)
    penalties = largest * np.geomspace(1 + 1e-6, 0.01, _N_PENALTIES)

    fold = seeds.generator(as_seed(rng)).permutation(len(design)) % n_folds
    loss = np.zeros(_N_PENALTIES)
    with warnings.catch_warnings():
        # Inference is valid for any selection, so a loosely converged fit does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for k in range(n_folds):
            path = _path(design[fold != k], response[fold != k], model, penalties, intercept)
            loss += _loss(model, response[fold == k], path[:, 0] + design[fold == k] @ path[:, 1:].T)
        slopes = _path(design, response, model, penalties[: loss.argmin() + 1], intercept)[-1, 1:]
    return _identifiable(design, slopes)


def apply_rule(select: Any, X: Any, f: np.ndarray) -> np.ndarray:
    """Run a user's function or scikit-learn estimator on copies, and return sorted column positions."""
    table = X.copy() if isinstance(X, pd.DataFrame) else np.array(X)
    if hasattr(select, "fit"):
        from sklearn.base import clone

        fitted = clone(select).fit(table, f.copy())
        chosen = fitted.get_support() if hasattr(fitted, "get_support") else np.ravel(fitted.coef_) != 0
    elif callable(select):
        chosen = select(table, f.copy())
    else:
        raise TypeError("select must be 'lasso', a function of (X, f), or a scikit-learn estimator.")
    names = X.columns if isinstance(X, pd.DataFrame) else None
    return as_positions(chosen, np.shape(X)[1], "select", names)


def as_positions(chosen: Any, size: int, rule: str, names: pd.Index | None = None) -> np.ndarray:
    """Read what a user's rule returned: a boolean mask, positions or names."""
    chosen = np.atleast_1d(np.asarray(list(chosen) if isinstance(chosen, set) else chosen)).ravel()
    if chosen.dtype == bool and len(chosen) == size:
        return np.flatnonzero(chosen)
    if names is not None and names.is_unique and chosen.dtype.kind in "OU":
        chosen = names.get_indexer(chosen)
    if chosen.size and (chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= size):
        raise ValueError(
            f"{rule} must return a boolean mask of length {size}, or positions from 0 to {size - 1}"
            f"{'' if names is None else ', or names of columns'}."
        )
    return np.unique(chosen).astype(int)
