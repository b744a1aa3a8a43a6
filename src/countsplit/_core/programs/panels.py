"""Tests on all counts, against programs that were fitted without the tested gene."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from countsplit._core.arithmetic import ratio
from countsplit._core.de import Estimates
from countsplit._core.de.gene_holdout import GenePanels
from countsplit._core.de.plan import is_replicated
from countsplit._core.programs.factors import Features, factorise
from countsplit._core.programs.testing import against_others, test_programs, usage_design
from countsplit._core.split import Counts, Split


def test_by_panel(
    counts: Counts,
    features: Features,
    sample: sparse.csr_matrix,
    usages: np.ndarray,
    nuisance: np.ndarray,
    samples: np.ndarray | None,
) -> tuple[list[Estimates], np.ndarray]:
    """Return each program's test, and how well the panels recovered it."""
    dealt = replace(GenePanels.deal(counts, features.seed), borrows=False)
    by_panel, recovered = panel_usages(features, sample, dealt.panels, usages)

    def in_panel(panel: int, split: Split) -> Sequence[Estimates | None]:
        if design := usage_design(by_panel[panel], nuisance):
            hypotheses = against_others(by_panel[panel], design.matrix.shape[1])
            if all(is_replicated(design, rows, samples) for rows in hypotheses):
                return test_programs(split, design, hypotheses, samples)
        return [None] * len(recovered)

    return dealt.by_panel(in_panel, len(recovered)), recovered


def panel_usages(
    features: Features, sample: sparse.csr_matrix, panels: np.ndarray, usages: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the usages without each panel of genes, and each program's mean correlation with `usages`.

    The programs are fitted afresh, and `usages` only name them. Loadings from all genes, even cut down to
    the other panels, would remember the noise of the tested ones.
    """
    from scipy.optimize import linear_sum_assignment

    loadings = []
    for panel in range(panels.max() + 1):
        others = panels[features.genes] != panel
        loadings.append(np.zeros((usages.shape[1], len(others))))
        loadings[-1][:, others] = factorise(sample[:, others], usages.shape[1], features.seed)
    named, recovered = [], []
    for own in features.usages(loadings):
        correlations = _standardised(usages).T @ _standardised(own)
        places, order = linear_sum_assignment(correlations, maximize=True)
        named.append(own[:, order])
        recovered.append(correlations[places, order])
    return named, np.mean(recovered, axis=0)


def _standardised(usages: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(usages - np.nanmean(usages, axis=0))
    return ratio(centred, np.linalg.norm(centred, axis=0))
