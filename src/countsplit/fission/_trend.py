"""Confidence bands for a trend whose knots were chosen from the data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from countsplit._core.seeds import Rng, as_seed
from countsplit._plotting import axes
from countsplit.fission._bands import simulated_critical_value, spline_basis, tube_critical_value
from countsplit.fission._decomposition import Fission, gaussian, inflations
from countsplit.fission._inference import SIGMA, as_vector, check_same_rows, per_observation, quantile
from countsplit.fission._selection import as_positions
from countsplit.fission._trend_filter import TrendFit, TrendProblem, check_points
from countsplit.thinning._draws import keyed_generator
from countsplit.thinning._family import NON_NEGATIVE, POSITIVE, UNIT, Known, Support
from countsplit.thinning._inputs import Labels, as_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ANYTHING = Support("a number", lambda x: True)
_INVERSE_VARIANCE = Known("inverse_variance", "one over the variance of the noise", NON_NEGATIVE)
# Fifteen penalties for every four decades.
_PENALTY_RATIO = 1e-4 ** (1 / 14)
_MAX_PENALTIES = 150


@dataclass(frozen=True, eq=False)
class TrendResult:
    """A trend with bands that are valid given its knots.

    Attributes
    ----------
    table
        One row per point used, sorted by `x` and indexed like the input: `x`, `y`, `sigma`, `fit`, `se`,
        the pointwise band `ci_low` and `ci_high`, and the uniform band `band_low` and `band_high`.
    knots
        The values of `x` at which a new piece starts.
    order, alpha
        The degree of the pieces, and one minus the level of both bands.
    penalty
        The penalty that chose the knots; NaN if a user's rule did.
    critical_value
        The half-width of the uniform band, in standard errors.
    parts
        The `f` and `g` that were used, in the order of `table`.
    """

    table: pd.DataFrame = field(repr=False)
    knots: np.ndarray
    order: int
    alpha: float
    penalty: float
    critical_value: float
    parts: Fission = field(repr=False)
    _basis: np.ndarray = field(repr=False)

    def project(self, mean: Any) -> np.ndarray:
        """Return what the bands aim to cover, if the true mean at the rows of `table` is `mean`."""
        sigma = self.table["sigma"].to_numpy()
        return sigma * (self._basis @ (self._basis.T @ (as_vector(mean, "mean") / sigma)))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the data, the fit and both bands, and return the axes."""
        ax, level = axes(ax), f"{100 * (1 - self.alpha):g}%"
        shared: dict[str, Any] = {"data": self.table, "color": "C0", "linewidth": 0}
        ax.plot(self.table["x"], self.table["y"], ".", color="0.6", markersize=2, label="data", zorder=0)
        ax.fill_between("x", "band_low", "band_high", alpha=0.25, label=f"{level} uniform band", **shared)
        ax.fill_between("x", "ci_low", "ci_high", alpha=0.5, label=f"{level} pointwise band", **shared)
        ax.plot(self.table["x"], self.table["fit"], color="navy", linewidth=0.8, label="fit")
        ax.set(xlabel="x", ylabel="y", title=f"Trend of order {self.order} with {len(self.knots)} knots")
        ax.legend(frameon=False)
        return ax


def estimate_sigma(x: np.ndarray, y: np.ndarray) -> float:
    """Estimate constant noise from each point's distance to the line through its neighbours."""
    share = np.diff(x)[1:] / (x[2:] - x[:-2])
    residuals = share * y[:-2] + (1 - share) * y[2:] - y[1:-1]
    sigma = float(np.sqrt(np.mean(residuals**2 / (1 + share**2 + (1 - share) ** 2))))
    if sigma <= 1e-13 * np.abs(y).max():
        raise ValueError("y lies on a straight line, so its noise cannot be estimated. Pass sigma=.")
    return sigma


def minimise_sure(x: np.ndarray, f: np.ndarray, sigma: np.ndarray, order: int) -> TrendFit:
    """Return the trend filter with the smallest unbiased estimate of risk; `sigma` is the noise of `f`."""
    problem = TrendProblem(x, f, sigma**-2, order)
    penalty, fits, risks = 1.01 * problem.largest_penalty(), [], []
    for _ in range(_MAX_PENALTIES):
        fit = problem.solve(penalty)
        df = len(fit.knots) + order + 1
        fits.append(fit)
        risks.append(np.square((f - fit.fitted) / sigma).sum() + 2 * df)
        # The risk is at least 2 df, which grows as the penalty falls, so no later fit can win.
        if 2 * df >= min(risks) or df == len(x):
            break
        penalty *= _PENALTY_RATIO
    return fits[int(np.argmin(risks))]


def _points(x: Any, y: Any, sigma: Any, inverse_variance: Any, order: int) -> pd.DataFrame:
    """Return the usable points in order, with their noise."""
    if sigma is not None and inverse_variance is not None:
        raise ValueError("Pass either sigma or inverse_variance, not both.")
    columns = {"x": as_vector(x, "x"), "y": as_vector(y, "y", _ANYTHING)}
    check_same_rows(x, y, "x")
    table = pd.DataFrame(columns, index=next(iter(Labels.of(y).axes), None))
    weights = per_observation(_INVERSE_VARIANCE, 1 if inverse_variance is None else inverse_variance, y)
    as_vector(np.where(weights > 0, columns["y"], 0), "y")
    table["sigma"] = per_observation(SIGMA, 1 if sigma is None else sigma, y) / np.sqrt(
        weights + (weights == 0)
    )
    table = table[weights > 0].sort_values("x")
    check_points(table["x"].to_numpy(), order)
    if sigma is None and inverse_variance is None:
        table["sigma"] = estimate_sigma(table["x"].to_numpy(), table["y"].to_numpy())
    return table


def trend(
    x: Any,
    y: Any,
    *,
    order: int = 1,
    sigma: Any = None,
    inverse_variance: Any = None,
    penalty: float | None = None,
    select: Callable[[np.ndarray, np.ndarray], Any] | None = None,
    tau: float = 1.0,
    alpha: float = 0.05,
    band: Literal["tube", "simulated"] = "tube",
    rng: Rng = None,
) -> TrendResult:
    """Choose knots by trend filtering one part of the data, and fit a trend with bands to the other.

    The bands cover the projection of the true mean on the splines with the chosen knots.

    Parameters
    ----------
    x, y
        Distinct points, in any order and at any spacing, and values with independent Gaussian noise.
    order
        The degree of the pieces: 0 for steps, 1 for lines, and so on.
    sigma, inverse_variance
        The noise, as a number or one value per point. Points of zero inverse variance are dropped. With
        neither, a constant sigma is estimated from second differences, and coverage is approximate.
    penalty
        The penalty of :func:`trend_filter`, with weights `1 / sigma^2`. By default it minimises SURE on `f`.
    select
        In place of trend filtering, a function of the sorted `(x, f)` that returns :attr:`TrendFit.knots`.
    tau
        The size of the noise added for selection. Small values find more detail but widen the bands.
    alpha
        One minus the level of the bands.
    band
        How the uniform band is calibrated. "tube" is deterministic and slightly conservative.
    rng
        A seed or a generator. By default every call draws afresh.

    Returns
    -------
    The fit and its bands in `table`, with `plot()`.

    Examples
    --------
    >>> x = np.arange(100.0)
    >>> y = np.abs(x - 50) + np.random.default_rng(0).normal(size=100)
    >>> result = trend(x, y, sigma=1, rng=0)
    >>> bool(np.abs(result.knots - 50).min() <= 2)
    True
    """
    if band not in ("tube", "simulated"):
        raise ValueError(f"band must be 'tube' or 'simulated', not {band!r}.")
    if select is not None and penalty is not None:
        raise ValueError("Pass either penalty or select, not both.")
    alpha, seed, (f_inflation, g_inflation) = as_number(alpha, "alpha", UNIT), as_seed(rng), inflations(tau)
    table = _points(x, y, sigma, inverse_variance, order)
    x, y, sigma = table.to_numpy().T
    parts = gaussian(y, variance=sigma**2, tau=tau, rng=seed)

    if select is not None:
        knots, penalty = as_positions(select(x.copy(), parts.f.copy()), len(x) - order - 1, "select"), np.nan
    else:
        if penalty is None:
            chosen = minimise_sure(x, parts.f, np.sqrt(f_inflation) * sigma, order)
            penalty = chosen.penalty * f_inflation
        else:
            chosen = TrendProblem(x, parts.f, sigma**-2, order).solve(as_number(penalty, "penalty", POSITIVE))
        knots = chosen.knots
        if not chosen.gap < 1e-3:
            warnings.warn(
                f"Rounding limits trend filtering of order {order} on these points (relative duality gap "
                f"{chosen.gap:.1g}). The bands are valid, but a lower order may place the knots better.",
                RuntimeWarning,
                stacklevel=2,
            )

    basis = spline_basis(x, knots, order, sigma)
    if band == "tube":
        critical = tube_critical_value(basis, alpha)
    else:
        critical = simulated_critical_value(basis, alpha, keyed_generator(seed, knots))
    fit = sigma * (basis @ (basis.T @ (parts.g / sigma)))
    se = np.sqrt(g_inflation) * sigma * np.linalg.norm(basis, axis=1)
    pointwise, uniform = quantile(alpha) * se, critical * se
    table = table.assign(
        fit=fit,
        se=se,
        ci_low=fit - pointwise,
        ci_high=fit + pointwise,
        band_low=fit - uniform,
        band_high=fit + uniform,
    )
    return TrendResult(table, x[knots + order // 2 + 1], order, alpha, penalty, critical, parts, basis)
