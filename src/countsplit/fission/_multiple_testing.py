"""Confidence intervals for what a multiple testing procedure found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from countsplit._core.seeds import Rng
from countsplit._plotting import axes
from countsplit.fission._decomposition import Fission, gaussian, inflations
from countsplit.fission._fdr import adapt, as_covariates, bh, star
from countsplit.fission._inference import SIGMA, as_vector, per_observation, quantile
from countsplit.fission._selection import as_positions
from countsplit.thinning._inputs import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class MultipleTestingResult:
    """Rejections, and intervals that are valid given them.

    Attributes
    ----------
    rejected
        A mask of the rejected hypotheses.
    estimate, se, interval
        The average mean over the rejections, false ones included; its standard error; and its interval.
        All are NaN if nothing was rejected.
    alpha
        One minus the level of the intervals.
    table
        One row per hypothesis: `pvals` (from `f`), `rejected`, its own `estimate`, `ci_low` and `ci_high`.
    parts
        The `f` and `g` that were used.
    """

    rejected: np.ndarray = field(repr=False)
    estimate: float
    se: float
    interval: tuple[float, float]
    alpha: float
    table: pd.DataFrame = field(repr=False)
    parts: Fission = field(repr=False)
    _covariates: np.ndarray = field(repr=False)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the rejections over the first two covariates, or `f` against one, and return the axes."""
        ax, (low, high) = axes(ax), self.interval
        n_covariates = self._covariates.shape[1]
        across = self._covariates[:, 0] if n_covariates else np.arange(len(self.rejected))
        up = self._covariates[:, 1] if n_covariates > 1 else self.parts.f
        for mask, colour, label in (
            (~self.rejected, "0.8", "not rejected"),
            (self.rejected, "C3", "rejected"),
        ):
            ax.scatter(across[mask], up[mask], s=8, color=colour, linewidth=0, label=label)
        title = "No rejections"
        if self.rejected.any():
            title = (
                f"{self.rejected.sum()} rejections, mean {self.estimate:.2f}\n"
                f"{100 * (1 - self.alpha):g}% interval {low:.2f} to {high:.2f}"
            )
            if n_covariates < 2:
                ax.axhspan(low, high, color="C3", alpha=0.2, linewidth=0, label="interval for their mean")
        ax.set_xlabel("covariate 1" if n_covariates else "hypothesis")
        ax.set(ylabel="covariate 2" if n_covariates > 1 else "f", title=title)
        ax.legend(loc="upper right")
        return ax


def _reject(method: Any, p: np.ndarray, covariates: np.ndarray, fdr: float) -> np.ndarray:
    if callable(method):
        return np.isin(np.arange(len(p)), as_positions(method(p.copy()), len(p), "method"))
    name = str(method).lower()
    if name == "bh":
        return bh(p, fdr=fdr)
    if name not in ("adapt", "star"):
        raise ValueError(
            f"method must be 'bh', 'adapt', 'star' or a function of the p-values, not {method!r}."
        )
    if not covariates.size:
        raise ValueError(
            f"Method {method!r} needs covariates=, one row per hypothesis. Without any, use 'bh'."
        )
    return (adapt if name == "adapt" else star)(p, covariates, fdr=fdr)


def multiple_testing(
    y: Any,
    *,
    sigma: Any,
    method: str | Callable[[np.ndarray], Any] = "bh",
    covariates: Any = None,
    fdr: float = 0.1,
    tau: float = 0.3,
    alpha: float = 0.05,
    rng: Rng = None,
) -> MultipleTestingResult:
    """Test each mean for being positive with one part of the data, and estimate the finds with the other.

    Parameters
    ----------
    y
        Independent normal observations, one per hypothesis. Negate them to look for negative means.
    sigma
        Their standard deviation: a number, or one per hypothesis. It is 1 for z-scores.
    method
        "bh", "adapt", "star", or a function from the p-values to a mask or positions of rejections.
    covariates
        One value or row per hypothesis, which "adapt" and "star" need.
    fdr
        The false discovery rate to control.
    tau
        The size of the noise added for testing. Small values keep power but widen the intervals.
    alpha
        One minus the level of the intervals.
    rng
        A seed or a generator. By default every call draws afresh.

    Returns
    -------
    The rejections, an exact interval for their average mean, and `plot()`.

    Examples
    --------
    >>> y = np.random.default_rng(0).normal(size=1000) + 8 * (np.arange(1000) < 100)
    >>> bool(multiple_testing(y, sigma=1, rng=0).rejected[:100].all())
    True
    """
    values = as_vector(y, "y")
    sigma, critical, (f_inflation, g_inflation) = (
        per_observation(SIGMA, sigma, y),
        quantile(alpha),
        inflations(tau),
    )
    covariates = np.empty((len(values), 0)) if covariates is None else as_covariates(covariates, y, "y")
    parts = gaussian(values, variance=sigma**2, tau=tau, rng=rng)
    p = scipy.special.ndtr(-parts.f / (sigma * np.sqrt(f_inflation)))
    rejected = _reject(method, p, covariates, fdr)

    errors = np.sqrt(g_inflation) * sigma
    estimate = se = np.nan
    if rejected.any():
        estimate, se = (
            float(parts.g[rejected].mean()),
            float(np.linalg.norm(errors[rejected]) / rejected.sum()),
        )
    columns = {"pvals": p, "rejected": rejected, "estimate": parts.g}
    columns |= {"ci_low": parts.g - critical * errors, "ci_high": parts.g + critical * errors}
    table = pd.DataFrame(columns, index=next(iter(Labels.of(y).axes), None))
    interval = (estimate - critical * se, estimate + critical * se)
    return MultipleTestingResult(rejected, estimate, se, interval, alpha, table, parts, covariates)
