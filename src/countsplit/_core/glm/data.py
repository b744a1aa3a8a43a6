"""What goes into a test, and what comes out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from countsplit._blocks import Rows
from countsplit._core.depth import Depth

# A side without counts is reported as if it had this many, which keeps its fold change finite.
PSEUDOCOUNT = 0.5
# Genes with fewer test counts get conservative p-values, and have no say in what is learnt across genes.
MIN_TOTAL = 20
# The normal deviate of p = 0.05.
CRITICAL = 1.959963984540054


@dataclass(frozen=True)
class HeldOut:
    """The test fold with its size factors and working dispersions.

    The train fold only ever weakens a result, by the part of it that a leak between folds could explain.
    """

    test: Rows
    train: Rows | None
    depth: Depth
    dispersions: np.ndarray

    @classmethod
    def of(cls, test: Rows, train: Rows | None, depth: Depth, dispersions: np.ndarray) -> "HeldOut":
        """Scale cells of extreme depth down, with their size factors."""
        scaled = replace(depth, sizes=depth.sizes * depth.scales, scales=np.ones(len(depth.scales)))
        return cls(test.scaled(depth.scales), train and train.scaled(depth.scales), scaled, dispersions)

    def with_depth(self, depth: Depth) -> "HeldOut":
        """Return the same folds with other size factors."""
        return replace(self, depth=depth)

    def among(self, groups: np.ndarray) -> "HeldOut":
        """Count each gene's total in these groups only, for a comparison that leaves the others out."""
        return self.with_depth(replace(self.depth, group_totals=self.depth.group_totals[groups]))


class Estimates(NamedTuple):
    """One comparison, for every gene, on the natural log scale."""

    effects: np.ndarray
    errors: np.ndarray
    scores: np.ndarray  # the signed normal deviate of the p-value, which keeps ranks where that underflows
    pvalues: np.ndarray
    unbounded: np.ndarray  # one side has no counts, so the effect is a finite stand-in
    skew: np.ndarray | float = 0.0  # the growth of the log information with the effect
