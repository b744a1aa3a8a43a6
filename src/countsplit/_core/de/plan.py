"""Several comparisons of groups as one table: within levels, across levels, and against each rival."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from countsplit._core.de.combining import mirrored, weakest
from countsplit._core.de.data import Estimates, undivided
from countsplit._core.de.design import Design, GroupComparison
from countsplit._core.de.pseudobulk import TooFewSamplesError, plan_samples
from countsplit._core.de.testing import compare_groups
from countsplit._core.split import Split

# Within a level, fewer cells than this are strays: they get no test, and are no rival.
_FEWEST_IN_LEVEL = 3
# Below both this number and this share of the largest, a group cannot show that it lacks a gene.
_MINOR_CELLS, _MINOR_SHARE = 50, 0.1


class Row(NamedTuple):
    """One test of every gene. The level is 0 unless the table has one for each."""

    level: int
    group: int


@dataclass(frozen=True)
class Plan:
    """The tested `groups` against the rest, against each other group, or against some groups together.

    With `levels`, that is done inside each, and either reported by level or, if `conserved`, required of all.
    """

    groups: GroupComparison
    reference: Literal["rest", "each"] | tuple[int, ...] = "rest"
    levels: np.ndarray | None = None
    conserved: bool = False
    min_change: float = 0.0  # on the natural log scale

    @property
    def n_levels(self) -> int:
        """The number of sets of cells within which groups are compared."""
        return 1 if self.levels is None else int(self.levels.max()) + 1

    @property
    def rows(self) -> list[Row]:
        """The rows of the table."""
        n_levels = 1 if self.conserved else self.n_levels
        return [Row(level, group) for level in range(n_levels) for group in self.groups.tested]

    def with_codes(self, codes: np.ndarray) -> "Plan":
        """Return the same plan for other labels."""
        return replace(self, groups=replace(self.groups, codes=codes))

    def comparisons(self) -> Iterator[tuple[int, GroupComparison]]:
        """Yield what is to be compared, with its level."""
        for level in range(self.n_levels):
            codes = self.groups.codes
            if self.levels is not None:
                codes = np.where(self.levels == level, codes, -1)
                codes[np.bincount(codes + 1)[codes + 1] < _FEWEST_IN_LEVEL] = -1
            groups, tested = replace(self.groups, codes=codes), self.groups.tested
            if self.reference == "rest":
                yield level, groups
            elif self.reference == "each":
                for rival in np.unique(codes[codes >= 0]).tolist():
                    yield level, replace(groups, reference=rival, tested=[g for g in tested if g != rival])
            else:
                by_others = defaultdict(list)
                for group in tested:
                    by_others[tuple(other for other in self.reference if other != group)].append(group)
                for others, own in by_others.items():
                    pooled = np.where(np.isin(codes, others), others[0], codes)
                    yield level, replace(groups, codes=pooled, reference=others[0], tested=own)

    def obstacles(self, samples: np.ndarray | None) -> dict[Row, str]:
        """Return the rows that cannot be tested, with the reason."""
        reasons, seen = {}, set()
        for level, groups in self.comparisons():
            for group in groups.tested:
                seen.add((level, group))
                if reason := _obstacle(groups, group, samples):
                    reasons[self._row(level, group)] = reason
        unseen = {(level, group) for level in range(self.n_levels) for group in self.groups.tested} - seen
        return reasons | {self._row(*pair): "too few cells" for pair in unseen}

    def run(
        self,
        split: Split,
        samples: np.ndarray | None,
        sizes: np.ndarray | None,
        *,
        leak_guard: bool,
        blocked: Container[Row] | None = None,
    ) -> dict[Row, Estimates]:
        """Test the rows that no obstacle has `blocked`. A row of several comparisons gets the weakest."""
        blocked = self.obstacles(samples) if blocked is None else blocked
        done = dict[tuple[int, int, int | None], Estimates]()
        for level, groups in self.comparisons():
            wanted = [group for group in groups.tested if self._row(level, group) not in blocked]
            for group in wanted if self.reference == "each" else ():
                if (reverse := done.get((level, groups.reference or 0, group))) is not None:
                    done[level, group, groups.reference] = mirrored(reverse)
            if new := [group for group in wanted if (level, group, groups.reference) not in done]:
                # All counts have no theta by state, so a level gets its own.
                own = undivided(split.test, cells=groups.codes >= 0) if self._is_by_level(split) else split
                results = compare_groups(
                    own, replace(groups, tested=new), samples, sizes=sizes, leak_guard=leak_guard
                )
                done |= {(level, g, groups.reference): result for g, result in zip(new, results, strict=True)}
        by_row, deciding, minor = defaultdict(list), defaultdict(list), self.minor_rivals()
        for (level, group, rival), result in done.items():
            by_row[self._row(level, group)].append(result)
            deciding[self._row(level, group)].append((level, rival) not in minor)
        return {
            row: weakest(by_row[row], deciding[row], self.min_change) for row in self.rows if row in by_row
        }

    def minor_rivals(self) -> set[tuple[int, int | None]]:
        """Return the levels and groups with which "each" compares only the direction, and not the p-value."""
        minor = set[tuple[int, int | None]]()
        for level, groups in self.comparisons() if self.reference == "each" else ():
            sizes = np.bincount(groups.codes[groups.codes >= 0])
            if sizes[groups.reference] < min(_MINOR_CELLS, _MINOR_SHARE * sizes.max()):
                minor.add((level, groups.reference))
        return minor

    def _is_by_level(self, split: Split) -> bool:
        return self.levels is not None and split.train is split.test

    def _row(self, level: int, group: int) -> Row:
        return Row(0 if self.conserved else level, group)


def _obstacle(groups: GroupComparison, group: int, samples: np.ndarray | None) -> str | None:
    members = groups.codes == group
    others = (groups.codes >= 0) & ~members if groups.reference is None else groups.codes == groups.reference
    if not (members.any() and others.any()):
        return "too few cells"
    if not groups.covariates and samples is None:
        return None
    try:
        design = groups.design(group)
    except ValueError:
        return "confounded with a covariate"
    return None if is_replicated(*design, samples) else "too few samples"


def is_replicated(design: Design, hypothesis: np.ndarray, samples: np.ndarray | None) -> bool:
    """Tell whether the samples, if there are any, allow this test."""
    try:
        return samples is None or bool(plan_samples(*design, samples, hypothesis))
    except TooFewSamplesError:
        return False
