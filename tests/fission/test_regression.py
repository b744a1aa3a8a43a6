import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import special, stats
from sklearn.linear_model import Lasso

from countsplit import fission


def top_three(X, f):
    return np.argsort(-np.abs((f - f.mean()) @ X))[:3]


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 8)), columns=[*"abcdefg", "$h^$"])
    linear = 0.5 + X["b"] - X["e"]
    return X, {
        "gaussian": linear + rng.normal(size=300),
        "poisson": rng.poisson(np.exp(linear)),
        "logistic": rng.random(300) < special.expit(2 * linear),
    }


@pytest.mark.parametrize(
    ("n", "draw", "options", "runs"),
    [
        (25, lambda rng, n: rng.normal(size=n), {"sigma": 1}, 300),
        (25, lambda rng, n: rng.normal(size=n), {}, 600),
        (300, lambda rng, n: rng.poisson(2, n), {"family": "poisson"}, 150),
        (300, lambda rng, n: rng.negative_binomial(1, 0.2, n), {"family": "poisson", "theta": 1}, 150),
        (300, lambda rng, n: rng.random(n) < 0.5, {"family": "logistic"}, 150),
    ],
    ids=["known sigma", "estimated sigma", "poisson", "overdispersed", "logistic"],
)
def test_coverage_on_pure_noise(n, draw, options, runs):
    rng = np.random.default_rng(0)
    fits = (
        fission.regression(rng.normal(size=(n, 20)), draw(rng, n), select=top_three, rng=0, **options)
        for _ in range(runs)
    )
    covered = np.mean([fit.pvalues.iloc[1:] > 0.1 for fit in fits])
    assert covered == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / runs / 2))


def test_linear_fit_matches_statsmodels(data):
    X, y = data[0], data[1]["gaussian"]
    result = fission.regression(X, y, select=lambda X, f: ["e", "b"], tau=0.5, rng=0)
    full = sm.OLS(y, sm.add_constant(X)).fit()
    oracle = sm.OLS(result.parts.g, sm.add_constant(X[["b", "e"]])).fit()
    pd.testing.assert_series_equal(result.params, oracle.params)
    np.testing.assert_allclose(result.cov_params(), 5 * full.scale * oracle.normalized_cov_params)
    np.testing.assert_allclose(
        result.conf_int().T, stats.t(full.df_resid, result.params, result.bse).interval(0.95)
    )


def test_correlated_noise(data):
    X, y = data[0], data[1]["gaussian"]
    covariance = 0.6 ** np.abs(np.subtract.outer(range(300), range(300)))
    result = fission.regression(
        X, y, select=lambda X, f: [1, 4], covariance=covariance, intercept=False, rng=0
    )
    solver = np.linalg.pinv(X[["b", "e"]])
    np.testing.assert_allclose(result.cov_params(), 2 * solver @ covariance @ solver.T)


@pytest.mark.parametrize("family", ["poisson", "logistic"])
def test_glm_matches_statsmodels_and_the_jackknife(family, data):
    X, y = data[0], data[1][family]
    result = fission.regression(X, y, family=family, select=lambda X, f: X.columns.isin(["b", "e"]), rng=0)
    f, g = result.parts
    model, offset = {
        "poisson": (sm.families.Poisson(), np.full(300, np.log(0.5))),
        "logistic": (sm.families.Binomial(), (2 * f - 1) * np.log(4)),
    }[family]
    oracle = sm.GLM(g, sm.add_constant(X[["b", "e"]]), model, offset).fit()
    np.testing.assert_allclose(result.params, oracle.params, rtol=1e-6)
    # HC3 is the sum of squared one-step changes from leaving out each observation.
    changes = oracle.get_influence().d_params
    np.testing.assert_allclose(result.cov_params(), changes.T @ changes, rtol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "logistic"])
def test_lasso_finds_the_signal_in_any_units(family, data):
    X, y = data[0], data[1][family]
    result = fission.regression(X, y, family=family, rng=0)
    assert (result.pvalues[["b", "e"]] < 1e-3).all()
    rescaled = fission.regression(X * np.logspace(-6, 6, 8), y, family=family, rng=0)
    np.testing.assert_allclose(rescaled.pvalues, result.pvalues, atol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "logistic"])
def test_lasso_path_matches_statsmodels(family, data):
    X, y = data[0].to_numpy(), np.asarray(data[1][family], dtype=float)
    model = fission._glm.find_model(family)[1]
    ours = fission._selection._path(X, y, model, np.geomspace(2, 0.05, 30), True)[-1]
    oracle = sm.GLM(y, sm.add_constant(X), model).fit_regularized(alpha=np.r_[0, np.full(8, 0.05)])
    np.testing.assert_allclose(ours, oracle.params, atol=0.01)


def test_lasso_copes_with_duplicate_and_constant_columns(data):
    X = data[0].assign(again=data[0]["b"], one=1.0)
    names = set(fission.regression(X, data[1]["gaussian"], rng=0).params.index)
    assert len(names & {"b", "again"}) == 1
    assert "one" not in names


def test_rules_get_copies_of_f_alone(data):
    X, y = data[0], data[1]["gaussian"]

    def careless(table, f):
        chosen = Lasso(0.3).fit(table, f).coef_ != 0
        table.iloc[:], f[:] = 0, 0
        return chosen

    result = fission.regression(X, y, select=careless, rng=0)
    pd.testing.assert_series_equal(result.params, fission.regression(X, y, select=Lasso(0.3), rng=0).params)
    assert list(result.params.index) == ["const", "b", "e"]


@pytest.mark.parametrize("chosen", [[], [1, 7]])
def test_summary_and_plot(chosen, data):
    result = fission.regression(data[0], data[1]["gaussian"], select=lambda X, f: chosen, sigma=1, rng=0)
    assert len(result.conf_int()) == (3 if chosen else 0)
    assert ("P>|z|" if chosen else "No column was selected") in result.summary()
    ax = result.plot(ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert len(ax.get_yticklabels()) == len(chosen)


def test_errors_name_the_cause(data):
    X, y = data[0], data[1]["gaussian"]
    first = {"select": lambda X, f: [0]}
    marker = X.assign(a=(np.arange(300) < 5) * 1.0)
    for arguments, options, message in [
        ((X[:9], y[:9]), {}, "Pass sigma="),
        ((X, y[:9]), {}, "300 rows but y has 9"),
        ((X, y[::-1]), {}, "different row labels"),
        ((X.assign(a=1.0), y), first, "rank-deficient"),
        ((X, y), {"select": lambda X, f: ["z"]}, "names of columns"),
        ((X, y), {"family": "poisson"}, "whole number"),
        ((X, y), {"sigma": 1, "covariance": np.eye(300)}, "either sigma or covariance"),
        ((X, y), {"flip": 0.1}, "does not apply"),
        ((X, X["a"] > 0), {"family": "logistic", **first}, "Separation"),
        ((marker, (y > 0) | (marker["a"] > 0)), {"family": "logistic", **first}, "Separation"),
        ((marker, 9 * (1 - marker["a"])), {"family": "poisson", **first}, "Separation"),
    ]:
        with pytest.raises(ValueError, match=message):
            fission.regression(*arguments, **options)
