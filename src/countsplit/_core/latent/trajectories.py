"""From an embedding to an order of the cells."""

import numpy as np

from countsplit._core.arithmetic import ratio


def above_noise(points: np.ndarray) -> np.ndarray:
    """Order the axes anew, since the first may have been a batch, and shrink each by its share of noise.

    A trajectory has few dimensions. The many others would make neighbours of cells far apart in time.
    """
    centred = points - points.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    variances, axes = variances[::-1], axes[:, ::-1]
    noise = max(np.median(variances), 0) if len(variances) >= 10 else 0
    signal = np.maximum(1 - ratio(np.full_like(variances, noise), variances), 0)
    # The sign of an eigenvector is arbitrary, and may differ between builds of LAPACK.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    return (centred @ (axes * signs * signal)).astype(np.float32)


def straight_times(points: np.ndarray, start: int | None) -> np.ndarray:
    """Return times from 0 to 1: the distance from the cell `start`, or without one the first axis.

    Lineages leave a root in several directions, so no single axis can start there.
    """
    if start is None:
        times = points[:, 0].astype(float)
    else:
        squares = np.square(points - points[start], dtype=float).sum(axis=1)
        # Noise adds to every squared distance, and would set the root apart from the cells just like it.
        noise = np.sort(squares)[:2][-1]
        times = np.sqrt(np.maximum(squares - noise, 0))
    return (times - times.min()) / max(np.ptp(times), 1e-300)
