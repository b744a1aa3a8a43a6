"""Testing whether a gene is higher where one program takes the place of the others.

Usages are shares of a cell, so they hold no depth, and one can only rise as others fall. All of them enter
one model, in which a gene's log mean is the usages times its level in each program. A program is tested
against the mean level of the others. Alone in a model, it would get the genes of any program that it
goes with.
"""

from collections.abc import Sequence

import numpy as np

from countsplit._core import de
from countsplit._core.arithmetic import group_sums
from countsplit._core.de.design import Design, require_full_rank
from countsplit._core.programs.alignment import aligned_sizes
from countsplit._core.split import Split
from countsplit._core.strata import similar_rows

# On stimulated blood cells, 4, 8 and 16 keep 82%, 87% and 92% of the discoveries of single cells, in 32%, 43%
# and 57% of the time.
_POOLS_PER_PROGRAM = 8
# Within what the likelihood tabulates.
_CELLS_PER_POOL, _MOST_POOLS = 12, 200


def test_programs(
    split: Split, design: Design, hypotheses: Sequence[np.ndarray], samples: np.ndarray | None
) -> list[de.Estimates]:
    """Test every gene of the test fold against each program."""
    sizes, has_train = aligned_sizes(split, design, len(hypotheses)), split.train is not split.test
    return de.test(split, design, hypotheses, samples, sizes=sizes, leak_guard=has_train)[1]


def usage_design(usages: np.ndarray, nuisance: np.ndarray) -> Design | None:
    """Return the model, or None if it is singular. The usages sum to 1, and so stand for the intercept.

    Cells of like usage get their mean usage, which lets the test tabulate the counts once and for all.
    """
    cells, n_programs = ~np.isnan(usages[:, 0]), usages.shape[1]
    n_pools = max(
        min(_POOLS_PER_PROGRAM * n_programs, cells.sum() // _CELLS_PER_POOL, _MOST_POOLS), 2 * n_programs
    )
    pools = similar_rows(usages[cells], n_pools - 1, n_pools)
    matrix = np.hstack([np.zeros_like(usages), nuisance])
    matrix[cells, :n_programs] = (
        group_sums(usages[cells], pools, pools.max() + 1) / np.bincount(pools)[:, None]
    )[pools]
    try:
        require_full_rank(matrix[cells], [""] * matrix.shape[1])
    except ValueError:
        return None
    return Design(matrix, cells)


def against_others(usages: np.ndarray, n_columns: int) -> list[np.ndarray]:
    """Return a hypothesis for each program, in which the others weigh as much as they are used."""
    own = np.eye(usages.shape[1], n_columns)
    others = np.nanmean(usages, axis=0) @ own * (1 - own)
    return list((own - others / others.sum(axis=1, keepdims=True))[:, None])
