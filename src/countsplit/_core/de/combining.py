"""Stronger claims from plain tests: a change beyond a threshold, or in every comparison."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from countsplit._core.arithmetic import ratio
from countsplit._core.de.data import CRITICAL, Estimates
from countsplit._core.de.intervals import limits
from countsplit._core.de.pvalues import as_deviates


def scores_beyond(result: Estimates, threshold: float) -> np.ndarray:
    """Return signed deviates for the null that an effect lies within the threshold.

    The error is the one that the interval has towards zero, and no result is stronger than the plain one.
    """
    if not threshold:
        return result.scores
    size, (low, high) = np.abs(result.effects), limits(result)
    error = np.where(result.effects < 0, high - result.effects, result.effects - low) / CRITICAL
    tails = np.logaddexp(*(log_ndtr(ratio(side - size, error)) for side in (threshold, -threshold)))
    return np.copysign(np.minimum(as_deviates(np.minimum(tails, 0)), np.abs(result.scores)), result.scores)


def mirrored(result: Estimates) -> Estimates:
    """Exchange the two sides."""
    return result._replace(effects=-result.effects, scores=-result.scores, skew=-result.skew)


def weakest(results: Sequence[Estimates], deciding: Sequence[bool], threshold: float) -> Estimates:
    """Return each gene's least significant `deciding` result, with p = 1 where any directions disagree.

    The claim is that all of them differ in one direction, so the largest p-value needs no adjustment.
    """
    if len(results) == 1:
        return results[0]
    scores = np.array([scores_beyond(result, threshold) for result in results])
    table = np.array([np.broadcast_arrays(*result) for result in results])
    sizes = np.where(np.array(deciding)[:, None] | (not any(deciding)), np.abs(scores), np.inf)
    chosen = Estimates(*table[sizes.argmin(axis=0), :, np.arange(scores.shape[1])].T)
    rising = ~np.signbit(scores)
    agree = rising.all(axis=0) | ~rising.any(axis=0)
    return chosen._replace(scores=chosen.scores * agree, unbounded=chosen.unbounded > 0)
