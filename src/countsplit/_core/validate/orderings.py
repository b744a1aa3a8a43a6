"""How well an ordering of cells is reproduced by other counts, or after new splits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from countsplit._core import de
from countsplit._core.de.branches import tree_design
from countsplit._core.split import Split
from countsplit._core.subsample import sample_cells
from countsplit._core.validate.stability import RECOVERED, as_test_table, new_splits

_N_FOLDS, _N_CENTRES, _N_STEPS = 5, 60, 24


class Reordering(NamedTuple):
    """One repeat against the reported ordering."""

    correlation: float
    ranks: np.ndarray  # from 0 to 1, in the reported direction
    tests: np.ndarray | None


def as_ranks(times: np.ndarray) -> np.ndarray:
    """Return the share of cells that come before each; a missing time stays so."""
    ranks = pd.Series(times).rank().to_numpy()
    return (ranks - 0.5) / np.count_nonzero(~np.isnan(times))


def as_bins(times: np.ndarray, n_bins: int) -> np.ndarray:
    """Cut an ordering into equal parts, with -1 for a missing time."""
    return np.nan_to_num(np.floor(as_ranks(times) * n_bins), nan=-1).astype(np.int64)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation where both have a time, or 0 if either is constant there."""
    both = pd.DataFrame({"first": first, "second": second}).dropna()
    return float(both.corr("spearman").iloc[0, 1]) if both.nunique().min() > 1 else 0.0


def predict_times(points: np.ndarray, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Predict each cell's rank by a ridge regression that was fitted without it.

    Beside the components it has the distances to some cells, as time runs both ways from a root.
    """
    from sklearn.linear_model import RidgeCV
    from sklearn.metrics import euclidean_distances

    ranks, folds = as_ranks(times), rng.permutation(len(times)) % _N_FOLDS
    centres = points[rng.choice(len(points), min(_N_CENTRES, len(points)), replace=False)]
    features = np.hstack([points, euclidean_distances(points, centres)]) / max(points.std(), 1e-12)
    usable, predicted = sample_cells(len(times), rng) & ~np.isnan(times), np.empty(len(times))
    for fold in np.unique(folds):
        fitted = usable & (folds != fold)
        model = RidgeCV(np.logspace(0, 5, 6)).fit(features[fitted].astype(float), ranks[fitted])
        predicted[folds == fold] = model.predict(features[folds == fold])
    return predicted


def repeat_orderings(
    split: Split,
    reported: np.ndarray,
    order: Callable[[Split], np.ndarray],
    n_repeats: int,
    seed: int,
    covariates: Sequence[pd.Series] | None,
    *,
    rooted: bool,
) -> list[Reordering]:
    """Split and `order` again, and unless `covariates` is None, test each gene's trend.

    An ordering that is not `rooted` has no direction, and is turned to the reported one.
    """

    def compare(repeat: Split, _: int) -> Reordering:
        times = order(repeat)
        times = times if rooted or rank_correlation(reported, times) >= 0 else -times
        correlation, tests = rank_correlation(reported, times), None
        if covariates is not None:
            tests = np.full((3, 1, len(split.working_theta)), np.nan, np.float32)
            if correlation > RECOVERED:
                tests[:] = as_test_table(_test_trend(repeat, times, covariates))
        return Reordering(correlation, as_ranks(times).astype(np.float32), tests)

    return new_splits(split, n_repeats, seed, compare)


def _test_trend(split: Split, times: np.ndarray, covariates: Sequence[pd.Series]) -> list[de.Estimates]:
    steps = (np.arange(_N_STEPS) + 0.5) / _N_STEPS
    design = tree_design(np.column_stack([np.ones(_N_STEPS), steps]), as_bins(times, _N_STEPS), covariates)
    return de.test(split, design, [np.eye(design.matrix.shape[1])[1:2]])[1]
