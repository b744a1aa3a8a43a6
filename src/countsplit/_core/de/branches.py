"""The tests of tradeSeq (Van den Berge et al. 2020), on splines that share their trunk."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from countsplit._core.de.data import Estimates
from countsplit._core.de.design import Design, adjusting_columns, require_full_rank
from countsplit._core.de.gene_holdout import N_PANELS, GenePanels
from countsplit._core.de.unbounded import occupied_range
from countsplit._core.latent.lineages import Tree, place_by_regression
from countsplit._core.latent.prediction import signal_scores
from countsplit._core.seeds import generator
from countsplit._core.strata import distinct_rows

TreeTest = Literal["association", "end vs start", "pattern", "ends"]
TREE_TESTS: tuple[TreeTest, ...] = get_args(TreeTest)
# In no direction may the splines be known less well than from this many cells.
_FEWEST_CELLS = 0.2
# A start or an end is this share of its branch's cells. At the very tip, a curve is hardly known.
_END_SHARE = 0.25


def supported_splines(tree: Tree, stations: np.ndarray, df: int) -> np.ndarray:
    """Return the richest splines, up to `df`, that the cells determine. A path may have empty stretches."""
    for basis in map(tree.splines, range(df, 0, -1)):
        if _is_determined(basis, stations):
            return basis
    raise ValueError(
        "A part of the tree has no cells, so these are separate types and no trajectory. Keep the cells of "
        "one process, lower n_lineages, or compare clusters with cs.tl.rank_genes_groups."
    )


def _is_determined(basis: np.ndarray, stations: np.ndarray) -> bool:
    n_cells = np.bincount(stations, minlength=len(basis))
    return np.linalg.eigvalsh(basis.T * n_cells @ basis)[0] >= _FEWEST_CELLS


def empty_share(tree: Tree, stations: np.ndarray) -> float:
    """Return the largest share of a lineage's stations that have hardly any cells."""
    n_cells = np.bincount(stations, minlength=len(tree.places))
    return max(np.mean(n_cells[path] < n_cells[path].mean() / 20) for path in tree.paths)


def within_counts(result: Estimates, curves: np.ndarray, stations: np.ndarray) -> Estimates:
    """Cut effects down to the range that the counts can show. `curves` are log means, as stations by genes.

    Where a gene has no counts, its curve runs off, and a contrast of several points with it.
    """
    used, n_cells = np.unique(stations, return_counts=True)
    curves = np.nan_to_num(curves[used])
    log_expected = curves + np.log(n_cells)[:, None]
    bound = occupied_range(curves, log_expected, np.exp(logsumexp(log_expected, axis=0).clip(max=50)))
    return result._replace(effects=np.clip(result.effects, -bound, bound))


def tree_design(basis: np.ndarray, stations: np.ndarray, covariates: Sequence[pd.Series]) -> Design:
    """Return the splines, and then centred covariates, so that the curves are those of the average cell."""
    table = adjusting_columns(covariates, len(stations))
    matrix = np.column_stack([basis[stations], table.to_numpy(float)])
    require_full_rank(matrix[stations >= 0], ["the curves"] * basis.shape[1] + list(table))
    return Design(matrix, stations >= 0)


def held_out_designs(
    panels: GenePanels,
    design: Design,
    basis: np.ndarray,
    stations: np.ndarray,
    covariates: Sequence[pd.Series],
) -> list[Design | None]:
    """Return each panel's design, with the cells placed on the tree by the genes of the other panels."""
    others = [panels.panels != panel for panel in range(N_PANELS)]
    factors = [column.cat.codes for column in covariates if not pd.api.types.is_numeric_dtype(column)]
    batches = distinct_rows(np.column_stack([np.zeros(len(stations)), *factors]))
    designs: list[Design | None] = []
    for panel, scores in enumerate(
        signal_scores(panels.counts.by_cell, panels.norm, batches, panels.seed, others)
    ):
        placed = place_by_regression(basis, stations, scores, batches, generator(panels.seed, 11, panel))
        matrix = np.column_stack([basis[placed], design.matrix[:, basis.shape[1] :]])
        fits = _is_determined(basis, placed) and np.linalg.matrix_rank(matrix.T @ matrix) == matrix.shape[1]
        designs.append(design._replace(matrix=matrix) if fits else None)
    return designs


def tree_hypotheses(
    tree: Tree, basis: np.ndarray, stations: np.ndarray, kinds: Collection[str], n_columns: int
) -> dict[str, np.ndarray]:
    """Return the hypotheses of these kinds by name, for a design of `n_columns` that begins with `basis`."""
    from scipy.linalg import orth

    basis, n_cells = (
        np.pad(basis, ((0, 0), (0, n_columns - basis.shape[1]))),
        np.bincount(stations, minlength=len(basis)),
    )
    curves = [basis[path] for path in tree.paths]
    pairs = list(combinations(range(len(curves)), 2))

    def outermost(inwards: np.ndarray) -> np.ndarray:
        """Average the splines over the first cells of these stations."""
        passed = np.cumsum(n_cells[inwards] + 1e-9)
        weights = np.diff(np.minimum(passed / passed[-1] / _END_SHARE, 1), prepend=0)
        return weights[None] @ basis[inwards]

    starts = [outermost(tree.branches[own[0]]) for own in tree.lineages]
    ends = [outermost(tree.branches[own[-1]][:0:-1]) for own in tree.lineages]

    def pattern(first: int, second: int) -> np.ndarray:
        """Compare at equal shares of the way from the fork, as often as the simpler branch has splines."""
        fork = len(np.intersect1d(tree.paths[first], tree.paths[second])) - 1
        sides = curves[first][fork:], curves[second][fork:]
        size = min((side.max(axis=0) > 1e-9).sum() for side in sides) - 1
        one, other = (side[np.linspace(0, len(side) - 1, size + 1)[1:].round().astype(int)] for side in sides)
        return one - other

    by_kind = {
        "association": {f"{place}": orth((curve - curve[0]).T).T for place, curve in enumerate(curves)},
        "end vs start": {f"{place}": end - starts[place] for place, end in enumerate(ends)},
        "pattern": {f"{a} vs {b}": pattern(a, b) for a, b in pairs},
        "ends": {f"{a} vs {b}": ends[a] - ends[b] for a, b in pairs},
    }
    return {f"{kind}: {name}": rows for kind in kinds for name, rows in by_kind[kind].items()}
