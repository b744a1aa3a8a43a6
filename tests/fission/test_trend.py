import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats

from countsplit import fission


def difference_matrix(x, order):
    matrix = np.diff(np.eye(len(x)), axis=0)
    for j in range(1, order + 1):
        matrix = np.diff((j / (x[j:] - x[:-j]))[:, None] * matrix, axis=0)
    return matrix


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    x, sigma = np.cumsum(rng.uniform(0.1, 1, 60)), np.linspace(0.5, 2, 60)
    return x, 5 * np.sin(x / 3) + rng.normal(0, sigma), sigma


@pytest.mark.parametrize("order", range(5))
def test_solver_matches_bounded_least_squares_on_the_dual(order, series):
    x, y, sigma = series
    scaled = sigma[:, None] * difference_matrix(x, order).T
    dual = optimize.lsq_linear(scaled, y / sigma, bounds=(-2, 2), method="bvls", tol=1e-14, max_iter=2000).x
    fit = fission.trend_filter(x, y, penalty=2, order=order, weights=sigma**-2)
    np.testing.assert_allclose(fit.fitted, y - sigma * (scaled @ dual), atol=1e-4)
    np.testing.assert_array_equal(fit.knots, np.flatnonzero(np.abs(dual) > 2 - 1e-9))
    assert abs(fit.gap) < 1e-6


@pytest.mark.parametrize("order", range(4))
def test_refit_is_weighted_least_squares_on_the_knots(order, series):
    x, y, sigma = series
    knots = [5, 20, 21, 44]
    result = fission.trend(x, y, order=order, sigma=sigma, select=lambda x, f: knots, tau=0.5, rng=0)
    constraints = np.delete(difference_matrix(x, order), knots, axis=0)
    basis = np.linalg.svd(constraints)[2][len(constraints) :].T
    hat = basis @ np.linalg.pinv(basis / sigma[:, None]) / sigma
    np.testing.assert_allclose(result.table["fit"], hat @ result.parts.g, atol=1e-6)
    np.testing.assert_allclose(result.table["se"], np.sqrt(5 * hat**2 @ sigma**2), rtol=1e-6)


def test_coverage_when_the_knots_chase_noise(series):
    x, _, sigma = series
    rng, mean, pointwise, uniform = np.random.default_rng(0), np.sin(x), [], []
    for _ in range(200):
        result = fission.trend(x, rng.normal(mean, sigma), sigma=sigma, penalty=1, alpha=0.1, rng=0)
        target, table = result.project(mean), result.table
        pointwise.append(((table["ci_low"] < target) & (target < table["ci_high"])).mean())
        uniform.append(((table["band_low"] < target) & (target < table["band_high"])).all())
    assert np.mean(pointwise) == pytest.approx(0.9, abs=0.02)
    assert 0.85 < np.mean(uniform) < 0.98


def test_tube_is_just_above_the_simulated_value(series):
    x, y, sigma = series
    tube, simulated = (
        fission.trend(x, y, sigma=sigma, band=band, rng=0).critical_value for band in ("tube", "simulated")
    )
    assert stats.norm.isf(0.025) < simulated < tube + 0.03 < simulated + 0.25


def test_units_and_row_order_do_not_matter(series):
    x, y, sigma = series
    result = fission.trend(x, y, sigma=sigma, order=2, rng=0)
    backwards = fission.trend(1e9 + 1e4 * x[::-1], y[::-1], sigma=sigma[::-1], order=2, rng=0)
    np.testing.assert_allclose(backwards.table["fit"], result.table["fit"], atol=1e-6)
    assert list(backwards.table.index) == list(range(59, -1, -1))
    small = fission.trend_filter(x, 1e-17 * y, penalty=2e17, weights=1e34)
    np.testing.assert_array_equal(small.knots, fission.trend_filter(x, y, penalty=2).knots)


def test_reported_penalty_gives_the_same_knots(series):
    x, y, sigma = series
    result = fission.trend(x, y, sigma=sigma, rng=0)
    np.testing.assert_array_equal(
        fission.trend(x, y, sigma=sigma, penalty=result.penalty, rng=0).knots, result.knots
    )


@pytest.mark.parametrize("order", [3, 5])
def test_high_orders_on_long_uneven_series(order):
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(2000))
    mean = 3 * np.sin(30 * x)
    assert np.std(fission.trend(x, rng.normal(mean), sigma=1, order=order, rng=0).table["fit"] - mean) < 0.3


def test_sigma_is_estimated_on_uneven_points():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 100, 3000))
    result = fission.trend(x, 40 * x + rng.normal(0, 2, 3000), select=lambda x, f: [], rng=0)
    assert result.table["sigma"].iloc[0] == pytest.approx(2, rel=0.06)


def test_points_without_weight_are_dropped(series):
    x, y, sigma = series
    weights = sigma**-2
    y[7], weights[7] = np.nan, 0
    result = fission.trend(x, y, inverse_variance=weights, rng=0)
    assert list(result.table.index) == [i for i in range(60) if i != 7]
    assert len(result.plot(ax=Figure().subplots()).collections) == 2


def test_errors_name_the_cause(series):
    x, y, _ = series
    for arguments, options, message in [
        ((x.round(), y), {}, "repeated points"),
        ((x, np.r_[np.nan, y[1:]]), {}, r"y\[0\] is nan"),
        ((x[:3], y[:3]), {}, "at least 4 points"),
        ((x, y), {"order": -1}, "order must be"),
        ((x, y), {"sigma": 0}, "sigma.*positive"),
        ((x, y), {"sigma": 1, "inverse_variance": 1}, "not both"),
        ((x, 2 * x), {}, "Pass sigma="),
    ]:
        with pytest.raises(ValueError, match=message):
            fission.trend(*arguments, **options)


def test_stellar_spectrum(real_data):
    star = pd.read_csv(real_data / "sdss_star.csv")
    table = fission.trend(star["loglam"], star["flux"], inverse_variance=star["ivar"], rng=0).table
    assert len(table) == (star["ivar"] > 0).sum()
    assert np.mean(((table["y"] - table["fit"]) / table["sigma"]) ** 2) < 1.5
