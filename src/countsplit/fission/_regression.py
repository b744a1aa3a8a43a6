"""Confidence intervals for regression coefficients after variable selection."""

from typing import Any

import numpy as np
import pandas as pd

from countsplit._core.seeds import Rng, as_seed
from countsplit.fission._conditional import conditional
from countsplit.fission._decomposition import gaussian, independent, inflations
from countsplit.fission._glm import find_model, fit_glm, projection, residual_variance
from countsplit.fission._inference import SIGMA, as_vector, check_same_rows, per_observation
from countsplit.fission._recipes import flip_offset
from countsplit.fission._regression_result import INTERCEPT, RegressionResult
from countsplit.fission._selection import apply_rule, as_design, lasso
from countsplit.thinning._family import UNIT
from countsplit.thinning._inputs import Labels, as_number

_OPTIONS = {
    "gaussian": ("sigma", "covariance", "tau"),
    "poisson": ("epsilon", "theta"),
    "logistic": ("flip",),
}


def regression(
    X: Any,
    y: Any,
    *,
    family: str = "gaussian",
    select: Any = "lasso",
    sigma: Any = None,
    covariance: Any = None,
    tau: float | None = None,
    epsilon: float | None = None,
    theta: Any = None,
    flip: float | None = None,
    intercept: bool = True,
    alpha: float = 0.05,
    rng: Rng = None,
) -> RegressionResult:
    """Select columns with one part of the response, and estimate their coefficients with the other.

    The intervals cover the coefficients of the selected model fitted to the mean of `y`. Those are the true
    coefficients if the selected model is right. Coverage is exact for Gaussian noise of known size, and
    otherwise asymptotic.

    Parameters
    ----------
    X
        Observations by covariates, treated as fixed. A DataFrame names the coefficients.
    y
        The response.
    family
        "gaussian", "poisson" or "logistic".
    select
        "lasso" (see :func:`lasso`); a function of `(X, f)` that returns a mask, positions or column names;
        or a scikit-learn estimator that gains `get_support` or `coef_` when fitted. It must not look at `y`.
    sigma, covariance
        Gaussian: the standard deviation of the noise (a number, or one per observation), or its covariance
        matrix. With neither, it is estimated from the model with all columns, which must then be right.
    tau
        Gaussian: the size of the noise added for selection, 1 by default. Small values favour selection.
    epsilon, theta
        Poisson: the share of each count used for selection, 0.5 by default; and, if the counts are
        overdispersed, their negative binomial size.
    flip
        Logistic: the probability of flipping each response for selection, 0.2 by default.
    intercept
        Whether to add an intercept, which is always kept.
    alpha
        One minus the level of the intervals.
    rng
        A seed or a generator. By default every call draws afresh; repeating it until a result appeals voids
        the guarantee.

    Returns
    -------
    The estimates, with `summary()`, `conf_int()` and `plot()`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 10))
    >>> result = regression(X, 2 * X[:, 3] + rng.normal(size=200), rng=rng)
    >>> bool(result.pvalues["x3"] < 1e-6)
    True
    """
    family, model, support = find_model(family)
    options = dict(sigma=sigma, covariance=covariance, tau=tau, epsilon=epsilon, theta=theta, flip=flip)  # noqa: C408
    for name, value in options.items():
        if value is not None and name not in _OPTIONS[family]:
            raise ValueError(f"{name} does not apply to family {family!r}, which takes {_OPTIONS[family]}.")
    if sigma is not None and covariance is not None:
        raise ValueError("Pass either sigma or covariance, not both.")
    candidates, response = as_design(X), as_vector(y, "y", support)
    check_same_rows(X, y, "X")
    alpha, seed = as_number(alpha, "alpha", UNIT), as_seed(rng)
    constant = np.ones((len(response), int(intercept)))

    tau, flip = 1.0 if tau is None else tau, 0.2 if flip is None else flip
    df, noise = np.inf, "HC3 sandwich"
    if family == "gaussian":
        variance, noise = None, "known noise"
        if sigma is not None:
            variance = per_observation(SIGMA, sigma, y) ** 2
        elif covariance is None:
            estimate, df = residual_variance(np.hstack([constant, candidates]), response)
            variance, noise = np.full(len(response), estimate), f"sigma = {estimate**0.5:.4g} on {df} df"
        else:
            covariance = np.asarray(
                Labels(Labels.of(y).axes[:1]).align(covariance, "covariance", square=True)
            )
        parts = gaussian(response, variance=variance, covariance=covariance, tau=tau, rng=seed)
    elif family == "poisson":
        epsilon = as_number(0.5 if epsilon is None else epsilon, "epsilon", UNIT)
        parts = independent(
            response, "nb", theta=np.inf if theta is None else theta, epsilon=epsilon, rng=seed
        )
        offset = np.full(len(response), np.log1p(-epsilon))
    else:
        parts = conditional(response, "bernoulli", flip=flip, rng=seed)
        offset = flip_offset(parts.f, flip)

    if isinstance(select, str) and select == "lasso":
        selected = lasso(candidates, parts.f, family=family, intercept=intercept, rng=seed)
    else:
        selected = apply_rule(select, X, parts.f)

    names = list(X.columns[selected]) if isinstance(X, pd.DataFrame) else [f"x{j}" for j in selected]
    design = np.hstack([constant, candidates[:, selected]])
    if not selected.size:
        params, spread = np.empty(0), np.empty((0, 0))
    elif family == "gaussian":
        solver = projection(design)
        weighted = solver * variance if covariance is None else solver @ covariance
        params, spread = solver @ parts.g, inflations(tau)[1] * weighted @ solver.T
    else:
        params, spread = fit_glm(design, parts.g, offset, model)
    index = [INTERCEPT, *names] if intercept and names else names
    return RegressionResult(
        pd.Series(params, index=index), selected, family, candidates.shape[1], alpha, df, noise, parts, spread
    )
