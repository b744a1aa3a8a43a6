"""Least squares on chosen knots, and the critical values of bands around it."""

import numpy as np
import scipy
from scipy import sparse

_N_SIMULATIONS = 10_000
_BATCH = 250


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of independent columns, which it may overwrite."""
    return scipy.linalg.qr(columns, mode="economic", overwrite_a=True)[0]


def spline_basis(x: np.ndarray, knots: np.ndarray, order: int, sigma: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the falling-factorial splines with these knots, divided by sigma."""
    x = 2 * (x - x[0]) / (x[-1] - x[0]) - 1
    basis = np.zeros((len(x), order + 1 + len(knots)), order="F")
    basis[:, : order + 1] = np.polynomial.legendre.legvander(x, order)
    for column, knot in enumerate(knots, order + 1):
        # Either side of the knot spans the same space. The shorter is further from a polynomial.
        side = slice(knot + order + 1, None) if x[knot] > 0 else slice(knot + 1)
        basis[side, column] = np.prod(x[side] - x[knot + 1 : knot + order + 1, None], axis=0)
    basis /= sigma[:, None]
    return orthonormal(basis)


def _directions(basis: np.ndarray) -> np.ndarray:
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def _angles(steps: np.ndarray) -> np.ndarray:
    """Return the angles between unit vectors that differ by these rows."""
    return 2 * np.arcsin(np.minimum(np.linalg.norm(steps, axis=1) / 2, 1))


def _tree_length(directions: np.ndarray, edges: np.ndarray) -> float:
    """Return the least total angle of a tree that joins all nodes, along the edges where it can."""
    n, batches = len(directions), np.split(edges, range(_BATCH, len(edges), _BATCH))
    angles = np.concatenate([_angles(directions[ends[:, 0]] - directions[ends[:, 1]]) for ends in batches])
    # SciPy reads 0 as no edge, and adding 1 to every edge keeps the same tree. 1.15 needs 32-bit indices.
    graph = sparse.csr_array((1 + angles, edges.T.astype(np.int32)), shape=(n, n))
    tree = scipy.sparse.csgraph.minimum_spanning_tree(graph)
    # Separate components have independent errors, so they lie at right angles.
    return (tree.data - 1).sum() + (n - 1 - tree.nnz) * np.pi / 2


def tube_critical_value(basis: np.ndarray, alpha: float, edges: np.ndarray | None = None) -> float:
    """Solve the tube equation, which bounds the chance that the band fails anywhere.

    A band that holds at one point and fails at another is crossed on a step between them. So the bound holds
    along any tree through the points: their sequence, or the shortest one among `edges`.
    """
    directions = _directions(basis)
    length = _angles(np.diff(directions, axis=0)).sum() if edges is None else _tree_length(directions, edges)
    return scipy.optimize.brentq(
        lambda c: length / np.pi * np.exp(-c * c / 2) + 2 * scipy.special.ndtr(-c) - alpha, 0, 40
    )


def simulated_critical_value(basis: np.ndarray, alpha: float, generator: np.random.Generator) -> float:
    """Simulate the quantile of the largest standardised error."""
    directions = _directions(basis)
    largest = [
        np.abs(generator.standard_normal((_BATCH, basis.shape[1])) @ directions.T).max(axis=1)
        for _ in range(_N_SIMULATIONS // _BATCH)
    ]
    return float(np.quantile(largest, 1 - alpha))
