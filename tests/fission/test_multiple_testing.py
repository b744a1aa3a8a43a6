import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import spatial, stats
from statsmodels.stats.multitest import multipletests

from countsplit import fission

GRID = np.indices((25, 25)).reshape(2, -1).T - 12.0
MEAN = 2.5 * (np.hypot(*GRID.T) < 5)


def p_values(seed):
    return stats.norm.sf(np.random.default_rng(seed).normal(MEAN))


def test_bh_matches_statsmodels():
    np.testing.assert_array_equal(
        fission.bh(p_values(0), fdr=0.2), multipletests(p_values(0), 0.2, "fdr_bh")[0]
    )


@pytest.mark.parametrize(
    ("method", "runs", "least_power"), [("bh", 400, 0.4), ("adapt", 60, 0.8), ("star", 60, 0.9)]
)
def test_error_rates(method, runs, least_power):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(runs):
        result = fission.multiple_testing(
            rng.normal(MEAN), sigma=1, method=method, covariates=GRID, fdr=0.2, rng=0
        )
        found = MEAN[result.rejected]
        outcomes.append(
            [np.mean(found == 0), np.sum(found > 0), (result.estimate - found.mean()) / result.se]
        )
    false_share, true_finds, errors = np.transpose(outcomes)
    assert false_share.mean() < 0.2 + 2 * stats.sem(false_share)
    assert true_finds.mean() > least_power * np.count_nonzero(MEAN)
    assert stats.kstest(errors, "norm").pvalue > 1e-3


def test_scores_cannot_see_the_side_of_a_masked_p_value():
    p, masked = p_values(0), np.arange(625) % 3 > 0
    first, second = (
        fission._fdr._LocalFdr(values, GRID).refit(values, masked)
        for values in (p, np.where(masked, 1 - p, p))
    )
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_star_rejects_a_convex_region():
    rejected = fission.star(p_values(0), GRID, fdr=0.2)
    np.testing.assert_array_equal(spatial.Delaunay(GRID[rejected]).find_simplex(GRID) >= 0, rejected)


@pytest.mark.parametrize("procedure", [fission.adapt, fission.star])
@pytest.mark.parametrize("covariates", [MEAN > 0, np.c_[GRID, GRID[:, 0] ** 2]], ids=["two groups", "three"])
def test_other_covariates_beat_bh(procedure, covariates):
    samples = [np.r_[1, 0, p_values(seed)[2:]] for seed in range(10)]
    power = np.mean([procedure(p, covariates, fdr=0.2)[MEAN > 0] for p in samples])
    assert power > np.mean([fission.bh(p, fdr=0.2)[MEAN > 0] for p in samples])


@pytest.mark.parametrize("method", ["bh", "adapt", "star"])
def test_nothing_rejected(method):
    result = fission.multiple_testing(np.full(625, -1.0), sigma=1, method=method, covariates=GRID, rng=0)
    assert np.isnan(result.interval).all()
    assert result.plot(ax=Figure().subplots()).get_title() == "No rejections"


@pytest.mark.parametrize("procedure", [fission.adapt, fission.star])
@pytest.mark.parametrize("p", [0.5, np.nextafter(0.5, 0), 1])
def test_no_evidence_rejects_nothing(procedure, p):
    assert not procedure(np.full(200, p), np.arange(200)).any()


@pytest.mark.parametrize("procedure", [fission.adapt, fission.star])
@pytest.mark.parametrize(
    "support", [np.arange(0.05, 1, 0.1), [0.125, 0.375, 0.625, 0.875], np.arange(1, 21) / 20, [0.5, 1]]
)
def test_discrete_null_p_values_in_sorted_order(procedure, support):
    rng = np.random.default_rng(0)
    samples = [np.sort(rng.choice(support, 400))[::-1] for _ in range(30)]
    assert np.mean([procedure(p, rng.integers(2, size=400)).any() for p in samples]) <= 0.1


@pytest.mark.parametrize("procedure", [fission.adapt, fission.star])
def test_tied_p_values_are_found_in_any_order(procedure):
    p, order = np.ceil(100 * p_values(0)) / 100, np.random.default_rng(0).permutation(625)
    rejected = procedure(p, MEAN > 0, fdr=0.2)
    assert rejected[MEAN > 0].mean() > 0.8
    np.testing.assert_array_equal(procedure(p[order], MEAN[order] > 0, fdr=0.2), rejected[order])


def test_own_rule_and_unequal_noise():
    result = fission.multiple_testing([5.0, 0, 7], sigma=[3, 1, 4], method=lambda p: [0, 2], tau=1, rng=0)
    assert result.estimate == result.parts.g[[0, 2]].mean()
    assert result.interval == pytest.approx(stats.norm(result.estimate, 2**0.5 * 5 / 2).interval(0.95))
    assert result.plot(ax=Figure().subplots()).get_title().startswith("2 rejections")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "adapt"}, "needs covariates"),
        ({"method": "holm"}, "method must be"),
        ({"covariates": GRID[1:]}, "624 rows"),
        ({"fdr": 5}, "fdr.*between 0 and 1"),
        ({"tau": 0}, "tau.*positive"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fission.multiple_testing(MEAN, sigma=1, **options)
