"""Removing batch shifts from an embedding."""

import numpy as np

from countsplit._core.arithmetic import group_sums
from countsplit._core.kmeans import kmeans
from countsplit._core.strata import distinct_rows

_N_ROUNDS = 4
# Cells' worth of belief that a state shifts like its batch as a whole.
_PRIOR_CELLS = 5.0


def align_batches(points: np.ndarray, batches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Subtract each batch's shift, measured within cell states so that batches may differ in composition."""
    batches = distinct_rows(batches)
    n_batches = batches.max() + 1
    n_states = int(np.clip(len(points) // (40 * n_batches), 1, 16))
    aligned = points - _shifts(points, batches, np.zeros_like(batches), 1)[1]
    for done in range(_N_ROUNDS):
        states = kmeans(aligned, n_states, rng, n_starts=1)
        whole, by_state = _shifts(points, batches, states, n_states)
        aligned = points - (whole if done < _N_ROUNDS - 2 else by_state)
    return aligned


def _shifts(
    points: np.ndarray, batches: np.ndarray, states: np.ndarray, n_states: int
) -> tuple[np.ndarray, ...]:
    """Return each cell's shift under the model state + batch, and with a shrunken interaction."""
    n_batches = batches.max() + 1
    pairs = states * n_batches + batches
    sizes = np.bincount(pairs, minlength=n_states * n_batches)[:, None]
    means = group_sums(points, pairs, len(sizes)) / np.maximum(sizes, 1)
    by_batch = np.tile(np.eye(n_batches), (n_states, 1))
    design = np.hstack([np.repeat(np.eye(n_states), n_batches, axis=0), by_batch])
    effects = np.linalg.lstsq(design * np.sqrt(sizes), means * np.sqrt(sizes))[0]
    whole = by_batch @ effects[n_states:]
    interaction = (means - design @ effects) * sizes / (sizes + _PRIOR_CELLS)
    return whole.astype(np.float32)[pairs], (whole + interaction).astype(np.float32)[pairs]
