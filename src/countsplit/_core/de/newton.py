"""Maximum likelihood by Newton's method, for all genes together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from countsplit._kernels.symmetric import invert_roots, solve_each

# The longest change of a log mean in each step. Far above the data the NB likelihood is almost linear, and a
# full step would overshoot.
STEP_LIMITS = 2.0 * 0.95 ** np.arange(30)
# On the squared length of the last step in standard errors; the error left after it is far smaller.
TOLERANCE = 1e-4


class Step(NamedTuple):
    """A full Newton step, for each gene."""

    change: np.ndarray  # genes by parameters
    squared_length: np.ndarray  # the change times the gradient
    reach: np.ndarray  # the largest change of a log mean


def maximise(
    step_at: Callable[[np.ndarray, np.ndarray], Step], start: np.ndarray, genes: np.ndarray
) -> np.ndarray:
    """Move the parameters of `genes` from `start` to the maximum, by `step_at(parameters, genes)`."""
    parameters, held, active = start.copy(), np.arange(len(genes)), np.ones(len(genes), bool)
    for limit in STEP_LIMITS:
        if not active.any():
            break
        # Picking genes out of a table costs as much as a step for them.
        if active.mean() < 0.5:
            held, active = held[active], active[active]
        step = step_at(parameters[held], genes[held])
        parameters[held] += step.change * (active * limit / np.maximum(step.reach, limit))[:, None]
        active &= step.squared_length > TOLERANCE
    return parameters


def solve(information: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve a symmetric system for each gene, with a ridge in case it is singular."""
    solutions = np.array(right.mT, float, order="C")
    solve_each(np.ascontiguousarray(information, float), solutions)
    return solutions.mT


def invert(information: np.ndarray) -> np.ndarray:
    """Return each gene's covariance."""
    return solve(information, np.broadcast_to(np.eye(information.shape[1]), information.shape))


def inverse_roots(information: np.ndarray) -> np.ndarray:
    """Return for each gene the upper triangle R for which R' information R is the identity."""
    roots = np.zeros(information.shape)
    invert_roots(np.ascontiguousarray(information, float), roots)
    return roots.mT


def gene_batches(genes: np.ndarray, n_columns: int) -> list[np.ndarray]:
    """Cut `genes` so that their information matrices stay small, however wide the design."""
    return np.array_split(genes, 1 + len(genes) * n_columns**2 // 2**24)
