"""Size factors under which most genes have one level in all programs.

The test's own centring would compare a program with all others, whose genes are all slightly lower in it and
pull the centre down. Between two programs, few genes differ, and those clearly and both ways.
"""

import numpy as np

from countsplit._core.de.anchors import find_anchors
from countsplit._core.de.data import HeldOut
from countsplit._core.de.design import Design
from countsplit._core.de.guards.composition import overall_errors, shared_effects
from countsplit._core.de.likelihood import make_likelihood
from countsplit._core.de.newton import invert
from countsplit._core.size_factors import normalize
from countsplit._core.split import Split


def aligned_sizes(split: Split, design: Design, n_programs: int) -> np.ndarray:
    """Shift the test fold's size factors by what most genes share between each program and the first."""
    (matrix, cells), basis = design, np.eye(design.matrix.shape[1])
    groups = np.where(cells, 0, -1)
    sizes = normalize(split.test.by_cell, groups=groups).sizes
    data = HeldOut.of(split, groups, sizes, leak_guard=False)
    likelihood = make_likelihood(data, matrix, find_anchors(matrix, cells & (sizes > 0)))
    start = np.log(np.maximum(data.norm.means, 1e-12))[:, None] * basis[:n_programs].sum(axis=0)
    genes, pairs = np.flatnonzero(data.norm.totals), basis[1:n_programs] - basis[0]
    fit = likelihood.fit(start, basis)
    information = likelihood.derivatives(fit[genes], genes, basis, expected=True)[1]
    errors = np.full((len(fit), len(pairs)), np.inf)
    errors[genes] = np.sqrt(np.abs((pairs @ invert(information) * pairs).sum(axis=2)))
    usages = matrix[:, 1:n_programs]
    errors = overall_errors(errors, data.norm, data.dispersions)
    shifts = usages @ shared_effects(fit @ pairs.T, errors, np.ptp(usages[cells], axis=0))
    return sizes * np.exp(shifts - shifts[cells].mean())
