"""Tests on all counts, of labels or orderings as predicted without the tested gene.

Genes are dealt into panels. Each panel is tested against a prediction from the others, which its own noise
did not shape. Nothing is thinned, so no theta need be right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from countsplit._blocks import is_lazy, of_columns
from countsplit._core.de.data import Estimates, undivided
from countsplit._core.de.design import Design
from countsplit._core.de.plan import Plan, Row, is_replicated
from countsplit._core.de.testing import test
from countsplit._core.latent.components import deal_genes
from countsplit._core.latent.prediction import Prediction, Recovery, predict, recovery
from countsplit._core.seeds import generator
from countsplit._core.size_factors import Normalization, normalize
from countsplit._core.split import Counts, Split
from countsplit._parallel import thread_map

N_PANELS = 5
# For its size factors, a panel borrows genes until it has this many with counts. They are taken at random:
# the best measured would move the bulk to which fold changes are relative.
_FEWEST_GENES = 100
# Where a predicted design cannot be fitted: no effect, a wide interval, p = 1, and marked as a stand-in.
_UNKNOWN = (0.0, 10.0, 0.0, True, 0.0)


@dataclass(frozen=True)
class GenePanels:
    """All counts, with each gene's panel."""

    counts: Counts
    norm: Normalization
    panels: np.ndarray
    seed: int
    borrows: bool = True  # for size factors; not where a fit can follow the noise of a single gene

    @classmethod
    def deal(cls, counts: Counts, seed: int) -> "GenePanels":
        """Deal the genes."""
        norm = normalize(counts.by_cell)
        return cls(counts, norm, deal_genes(norm, N_PANELS, generator(seed, 8)), seed)

    def predict(self, values: np.ndarray, batches: np.ndarray | None) -> list[Prediction]:
        """Predict labels or numbers without each panel in turn."""
        others = [self.panels != panel for panel in range(N_PANELS)]
        return predict(self.counts.by_cell, self.norm, values, batches, self.seed, others)

    def run(
        self, plan: Plan, batches: np.ndarray | None, samples: np.ndarray | None, sizes: np.ndarray | None
    ) -> tuple[dict[Row, Estimates], Recovery]:
        """Test each panel between its own predicted groups, as far as the user's groups could be tested."""
        blocked, predicted = plan.obstacles(samples), self.predict(plan.groups.codes, batches)
        rows = [row for row in plan.rows if row not in blocked]

        def in_panel(panel: int, split: Split) -> list[Estimates | None]:
            found = plan.with_codes(predicted[panel].values).run(split, samples, sizes, leak_guard=False)
            return list(map(found.get, rows))

        results = dict(zip(rows, self.by_panel(in_panel, len(rows)), strict=True))
        return results, recovery(plan.groups.codes, predicted)

    def test(
        self,
        designs: Sequence[Design | None],
        hypotheses: Sequence[np.ndarray],
        samples: np.ndarray | None = None,
        *,
        sizes: np.ndarray | None = None,
    ) -> tuple[np.ndarray, list[Estimates]]:
        """Fit each panel's own design, as `de.test` does. None is one that its prediction made singular."""
        coefficients = np.full((len(self.panels), hypotheses[0].shape[1]), np.nan)

        def in_panel(panel: int, split: Split) -> Sequence[Estimates | None]:
            design = designs[panel]
            if design is None or not all(is_replicated(design, rows, samples) for rows in hypotheses):
                return [None] * len(hypotheses)
            fitted, results = test(split, design, hypotheses, samples, sizes=sizes, leak_guard=False)
            coefficients[self.panels == panel] = fitted[self.panels[self._with_borrowed(panel)] == panel]
            return results

        return coefficients, self.by_panel(in_panel, len(hypotheses))

    def _with_borrowed(self, panel: int) -> np.ndarray:
        own, expressed = self.panels == panel, self.norm.totals > 0
        others = generator(self.seed, 9, panel).permutation(np.flatnonzero(~own & expressed))
        n_borrowed = max(_FEWEST_GENES - (own & expressed).sum(), 0) * self.borrows
        return np.union1d(np.flatnonzero(own), others[:n_borrowed])

    def by_panel(
        self, run: Callable[[int, Split], Sequence[Estimates | None]], n_tests: int
    ) -> list[Estimates]:
        """Put together what a function of a panel's number and counts finds for that panel's genes."""
        rows = self.counts.by_cell

        def in_panel(panel: int) -> tuple[np.ndarray, Sequence[Estimates | None]]:
            genes = self._with_borrowed(panel)
            counts = replace(self.counts, rows=of_columns(rows, genes))
            return genes, run(panel, undivided(counts, self.norm.dispersions[genes]))

        table = np.tile(np.array(_UNKNOWN, float)[:, None], (n_tests, 1, len(self.panels)))
        # Passes over counts on disk have all threads already.
        each = map if is_lazy(rows.matrix) else thread_map
        for panel, (genes, results) in enumerate(each(in_panel, range(N_PANELS))):
            own = self.panels[genes] == panel
            for row, result in zip(table, results, strict=True):
                if result is not None:
                    row[:, genes[own]] = np.array(np.broadcast_arrays(*result))[:, own]
        return [Estimates(*row)._replace(unbounded=row[3] > 0) for row in table]
