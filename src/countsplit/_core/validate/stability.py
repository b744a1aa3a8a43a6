"""Repeating a split, matching its clusters to the reported ones, and combining their tests."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtr

from countsplit._core.de import Estimates, GroupComparison, compare_groups
from countsplit._core.de.adjustment import adjust_pvalues
from countsplit._core.seeds import generator
from countsplit._core.split import Split
from countsplit._core.validate.agreement import confusion_matrix, jaccard_matrix
from countsplit._parallel import progress

# Above this overlap a cluster has at most one match; below it, Hennig (2008) calls the cluster dissolved.
RECOVERED = 0.5

T = TypeVar("T")


class Match(NamedTuple):
    """One repeat against the reported clusters."""

    ari: float
    n_clusters: int
    partners: np.ndarray  # for each reported cluster, the closest one of the repeat
    jaccard: np.ndarray
    stayed: np.ndarray  # for each cell, whether it is in the partner of its reported cluster
    votes: np.ndarray  # for each cell, the reported cluster that most of its new cluster comes from


def repeat_splits(
    split: Split,
    reported: np.ndarray,
    cluster: Callable[[Split, int], np.ndarray],
    n_repeats: int,
    seed: int,
    covariates: Sequence[pd.Series] | None,
) -> tuple[list[Match], list[np.ndarray]]:
    """Split and `cluster` again. Return the matches and, unless `covariates` is None, their tests."""

    def compare(repeat: Split, own_seed: int) -> tuple[Match, np.ndarray | None]:
        labels = cluster(repeat, own_seed)
        match = match_clusters(reported, labels)
        return match, None if covariates is None else _test_partners(repeat, labels, match, covariates)

    matches, tests = zip(*new_splits(split, n_repeats, seed, compare), strict=True)
    return list(matches), [test for test in tests if test is not None]


def new_splits(split: Split, n_repeats: int, seed: int, function: Callable[[Split, int], T]) -> list[T]:
    """Call a function on each new split and its seed. One pair of folds exists at a time."""
    whole, seeds = split.whole(), generator(seed, 5).integers(2**63, size=n_repeats).tolist()
    return [
        function(Split.draw(whole, split.shares, split.theta, own), own)
        for own in progress(seeds, n_repeats, "repeating")
    ]


def as_test_table(results: Sequence[Estimates]) -> np.ndarray:
    """Return scores, log2 fold changes and adjusted p-values, each as tests by genes."""
    scores, effects, pvalues = np.stack([(r.scores, r.effects, r.pvalues) for r in results], axis=1)
    return np.array([scores, effects / np.log(2), adjust_pvalues(pvalues)])


def _test_partners(
    split: Split, labels: np.ndarray, match: Match, covariates: Sequence[pd.Series]
) -> np.ndarray:
    """Return scores, log2 fold changes and adjusted p-values by reported cluster, if recovered."""
    table = np.full((3, len(match.partners), len(split.working_theta)), np.nan, np.float32)
    recovered = match.jaccard > RECOVERED
    if match.n_clusters > 1 and recovered.any():
        names, partners = list(map(str, range(match.n_clusters))), match.partners[recovered].tolist()
        results = compare_groups(split, GroupComparison("repeat", labels, names, partners, None, covariates))
        table[:, recovered] = as_test_table(results)
    return table


def match_clusters(reported: np.ndarray, repeated: np.ndarray) -> Match:
    """Pair each reported cluster with the one that it overlaps most. Label -1 is no cluster."""
    from sklearn.metrics import adjusted_rand_score

    # Cells that only the repeat leaves out count against the overlap, from a column of their own.
    shape = (reported.max() + 1, max(repeated.max(), 0) + 2)
    confusion = confusion_matrix(reported, repeated + 1, shape)
    overlap = jaccard_matrix(confusion)[:, 1:]
    partners, labelled = overlap.argmax(axis=1), reported >= 0
    ari = float(adjusted_rand_score(reported[labelled], repeated[labelled]))
    votes = np.where(repeated >= 0, confusion.argmax(axis=0)[repeated + 1], -1).astype(np.int32)
    stayed = partners[reported] == repeated
    return Match(ari, int(repeated.max()) + 1, partners, overlap.max(axis=1), stayed, votes)


def consensus(reported: np.ndarray, matches: Sequence[Match]) -> np.ndarray:
    """Return the label that each cell gets most often, counting the reported one, which also wins a tie."""
    votes = np.array([reported, *(match.votes for match in matches)])
    support = np.array([(votes == own).sum(axis=0) * (own >= 0) for own in votes])
    return np.where(reported >= 0, votes[support.argmax(axis=0), np.arange(len(reported))], -1)


def combine_scores(scores: np.ndarray, n_clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-value, and its sign, for a difference in one direction in most repeats.

    `scores` is repeats by genes: normal deviates, or zero where the cluster was not recovered. The reported
    clusters have seen the test counts of every repeat, so a partner may have been picked for its noise, and
    each p-value is multiplied by the number of clusters on offer. The k-th smallest of n p-values, times
    n / k, is then valid under any dependence (Rüger 1978).
    """
    n_repeats = len(scores)
    majority = n_repeats // 2 + 1
    tails = [2 * ndtr(sign * scores) * n_clusters[:, None] for sign in (-1, 1)]
    up, down = (np.partition(tail, majority - 1, axis=0)[majority - 1] for tail in tails)
    return np.minimum(np.minimum(up, down) * n_repeats / majority, 1), np.where(up <= down, 1, -1)
