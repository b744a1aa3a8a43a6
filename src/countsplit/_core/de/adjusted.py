"""Groups against the rest, beside discrete covariates. All share one null fit and its residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from countsplit._core.arithmetic import ratio
from countsplit._core.de.anchors import Anchors
from countsplit._core.de.data import Estimates, HeldOut
from countsplit._core.de.guards import composition
from countsplit._core.de.likelihood import Tabulated, fitted_means, summarise_strata
from countsplit._core.de.regression import TestedTerm, orthonormal, test_term
from countsplit._core.de.residuals import Residuals, StratumSums, summarise_residuals
from countsplit._core.de.size_grid import Nodes, SizeGrid, tabulate
from countsplit._core.size_factors import normalize
from countsplit._parallel import thread_map

_TABLE_VALUES = 2**24
_N_SCALINGS = 50


def each_beside_covariates(
    data: HeldOut,
    groups: np.ndarray,
    tested: Sequence[int],
    nuisance: np.ndarray,
    anchors: Anchors,
    *,
    centre: bool,
) -> list[Estimates]:
    """Compare each `tested` group with all other cells. The first column of `nuisance` is constant."""
    data = _aligned(data, groups, anchors.strata) if centre else data
    null, cells = _Null.fit(data, groups, nuisance, anchors), anchors.strata >= 0
    results, step = list[Estimates](), max(_TABLE_VALUES // null.table.counts.size, 1)
    for batch in (list(tested[low : low + step]) for low in range(0, len(tested), step)):
        places = np.full(groups.max() + 2, -1)
        places[batch] = np.arange(len(batch))
        strata = np.where(
            cells & (places[groups] >= 0), places[groups] * len(anchors.rows) + anchors.strata, -1
        )
        table = tabulate(data.test, data.norm.sizes, strata, nodes=null.nodes)
        counts, exposures = (_padded(part, len(batch), len(anchors.rows)) for part in table[:2])
        results += thread_map(
            lambda own: null.compare(*own), list(zip(batch, counts, exposures, strict=True))
        )
    return results


@dataclass(frozen=True)
class _Null:
    """The fit of the covariates alone, with its residuals in every group's part of every stratum."""

    data: HeldOut
    groups: np.ndarray
    nuisance: np.ndarray
    anchors: Anchors
    nodes: Nodes
    table: SizeGrid
    coefficients: np.ndarray
    residuals: Residuals

    @classmethod
    def fit(cls, data: HeldOut, groups: np.ndarray, nuisance: np.ndarray, anchors: Anchors) -> "_Null":
        sizes, cells, n_strata = data.norm.sizes, anchors.strata >= 0, len(anchors.rows)
        nodes, start = Nodes.spanning(sizes[cells]), np.zeros((len(data.dispersions), nuisance.shape[1]))
        table = tabulate(data.test, sizes, anchors.strata, nodes=nodes)
        start[:, 0] = np.log(np.maximum(data.norm.totals / sizes[cells].sum(), 1e-12))
        likelihood = Tabulated(data, table, anchors.rows, *summarise_strata(nuisance, anchors.strata, sizes))
        fit = likelihood.fit(start, orthonormal(np.eye(nuisance.shape[1]), _gram(nuisance[cells])))

        both, means = (
            np.where(cells, groups * n_strata + anchors.strata, -1),
            fitted_means(anchors.rows[:, 0], fit),
        )
        exposures = _padded(
            nodes.exposures(sizes, both, np.ones((len(both), 1)))[:, 0], groups.max() + 1, n_strata
        )
        unit = table.unit_weights(means, data.dispersions)
        weight, squared = (
            (exposures.swapaxes(0, 1) @ part).swapaxes(0, 1).reshape(-1, len(fit)).clip(0)
            for part in (unit, unit**2 * table.sizes[:, None])
        )
        residuals = summarise_residuals(data, both, None, means, (weight, squared))
        return cls(data, groups, nuisance, anchors, nodes, table, fit, residuals)

    def compare(self, group: int, counts: np.ndarray, exposures: np.ndarray) -> Estimates:
        """Test a group, given its part of the table."""
        data, (strata, rows, _), members = self.data, self.anchors, self.groups == group
        sides = np.where(strata >= 0, strata + len(rows) * ~members, -1)
        used = np.bincount(sides[sides >= 0], minlength=2 * len(rows)) > 0

        def by_side(own: np.ndarray, whole: np.ndarray) -> np.ndarray:
            return np.concatenate([own, whole - own])[used]

        table = SizeGrid(
            by_side(counts, self.table.counts), by_side(exposures, self.table.exposures), self.table.sizes
        )
        by_group = (part.reshape(-1, len(rows), part.shape[1]) for part in self.residuals.strata)
        sums = StratumSums(*(by_side(part[group], part.sum(axis=0)) for part in by_group))
        design = np.column_stack([self.nuisance, members])
        centres, totals = summarise_strata(design, np.append(np.cumsum(used) - 1, -1)[sides], data.norm.sizes)
        likelihood, gram = (
            Tabulated(data, table, centres[:, None], centres, totals),
            _gram(design[sides >= 0]),
        )
        null, every = np.pad(self.coefficients, ((0, 0), (0, 1))), np.eye(len(gram))
        fit = likelihood.fit(null, orthonormal(every, gram))
        term = TestedTerm.of(data, likelihood, fit, every[-1:], gram, centre=False)
        residuals = replace(self.residuals, strata=sums)
        return test_term(data, likelihood, term, fit, null, residuals, partial(likelihood.weights, fit))


def _gram(design: np.ndarray) -> np.ndarray:
    return design.T @ design / len(design)


def _padded(values: np.ndarray, n_groups: int, n_strata: int) -> np.ndarray:
    """Return groups by strata, where the last group may lack the last strata."""
    if lacking := n_groups * n_strata - len(values):
        values = np.concatenate([values, np.zeros((lacking, *values.shape[1:]))])
    return values.reshape(n_groups, n_strata, *values.shape[1:])


def _aligned(data: HeldOut, groups: np.ndarray, strata: np.ndarray) -> HeldOut:
    """Align the groups, by a Poisson fit of groups and strata, or a covariate would pass for their shift."""
    cells, exposures = strata >= 0, np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(exposures, (groups[cells], strata[cells]), data.norm.sizes[cells])
    by_group = data.norm.group_totals[: len(exposures)] + 1e-3
    by_stratum = normalize(data.test, groups=strata, sizes=data.norm.sizes).group_totals + 1e-3
    of_strata = np.ones_like(by_stratum)
    for _ in range(_N_SCALINGS):
        of_strata = ratio(by_stratum, exposures.T @ ratio(by_group, exposures @ of_strata))
    of_strata /= exposures.sum(axis=0) @ of_strata / exposures.sum()
    expected = ratio(exposures @ of_strata, exposures.sum(axis=1, keepdims=True))
    return data.with_norm(composition.align_groups(data.norm, groups, expected))
