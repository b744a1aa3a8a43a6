"""A picture like a UMAP, in a small part of the time that umap-learn takes to compile."""

import numpy as np

from countsplit._core.latent.neighbors import nearest_neighbors
from countsplit._kernels.layout import relax

# More would not show on a page.
_MOST_CELLS, _CELLS_PER_CLUSTER = 10_000, 50
_N_NEIGHBORS, _N_ROUNDS = 15, 500


def quick_layout(points: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return two coordinates for a sample of cells that has some of each label, and NaN for the others."""
    chances = np.maximum(_MOST_CELLS / len(points), _CELLS_PER_CLUSTER / np.bincount(labels + 1)[labels + 1])
    sampled = (rng.random(len(points)) < chances) & np.isfinite(points).all(axis=1)
    own, layout = np.asarray(points[sampled], np.float32), np.full((len(points), 2), np.nan)
    places = np.array(4 * own[:, :2] / max(own[:, 0].std(), 1e-9), float)
    relax(
        places,
        nearest_neighbors(own, _N_NEIGHBORS, rng),
        _N_ROUNDS,
        rng.integers(2**63, size=1, dtype=np.uint64),
    )
    layout[sampled] = places
    return layout
