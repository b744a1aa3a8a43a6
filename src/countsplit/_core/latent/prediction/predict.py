"""One way in for labels and numbers: fit to a sample of cells, and predict for all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from countsplit._blocks import Rows
from countsplit._core.arithmetic import ratio
from countsplit._core.latent.prediction.features import Features
from countsplit._core.latent.prediction.labels import LabelTree
from countsplit._core.latent.prediction.ordering import N_COMPONENTS, OrderingFit
from countsplit._core.latent.prediction.signal import Cells, signal_directions
from countsplit._core.seeds import generator
from countsplit._core.size_factors import Normalization
from countsplit._core.subsample import sample_cells, sampling_chances
from countsplit._parallel import thread_map


class Prediction(NamedTuple):
    """What was predicted, in the form in which it was given."""

    values: np.ndarray
    leaves: np.ndarray  # for labels, leaves by labels: among how many cells of each they were dealt at random


class Recovery(NamedTuple):
    """The share of cells that got their own label, or for numbers the rank correlation."""

    overall: float
    by_label: np.ndarray


def predict(
    rows: Rows,
    norm: Normalization,
    values: np.ndarray,
    batches: np.ndarray | None,
    seed: int,
    gene_sets: Sequence[np.ndarray] | None = None,
) -> list[Prediction]:
    """Predict integer labels or float numbers from each mask of genes, or from all.

    `batches` numbers each cell's batch. Which cells have no value is predicted too, since that choice may
    have seen the counts as much as the values did.
    """
    is_labels, n_cells, rng = values.dtype.kind == "i", len(values), generator(seed, 7)
    # With 0 for a missing value.
    labels = values + 1 if is_labels else np.where(np.isnan(values), 0, 1)
    batches = np.zeros(n_cells, int) if batches is None else batches
    masks = np.ones((1, rows.shape[1]), bool) if gene_sets is None else np.array(gene_sets)
    chances = sampling_chances(labels)
    sampled, draws, blurs = rng.random(n_cells) < chances, rng.random(n_cells), rng.random(n_cells)

    features = Features(rows, norm, masks, batches, sampled)

    def fit(gene_set: int) -> tuple[LabelTree, OrderingFit | None, np.ndarray]:
        cells, own_rng = features.sample(gene_set), generator(seed, 7, gene_set + 1)
        tree = LabelTree(cells, labels[sampled], 1 / chances[sampled], own_rng)
        ordering = None if is_labels else OrderingFit(cells, values, sampled, own_rng)
        return (
            tree,
            ordering,
            np.column_stack([tree.fitted, ordering.place(cells) if ordering else tree.fitted]),
        )

    trees, orderings, of_sample = zip(*thread_map(fit, range(len(masks))), strict=True)

    def place(cells: Cells, gene_set: int) -> np.ndarray:
        leaves, ordering = trees[gene_set].place(cells), orderings[gene_set]
        return np.column_stack([leaves, ordering.place(cells) if ordering else leaves])

    places, predictions = of_sample if sampled.all() else features.of_all(place), []
    for tree, ordering, (leaves, fitted) in zip(trees, orderings, map(np.transpose, places), strict=True):
        predicted = tree.finish(leaves.astype(int), draws) - 1
        if ordering:
            known, predicted = predicted >= 0, np.full(n_cells, np.nan)
            predicted[known] = ordering.finish(fitted[known], blurs[known])
        predictions.append(Prediction(predicted, tree.leaves[:, 1:]))
    return predictions


def signal_scores(
    rows: Rows, norm: Normalization, batches: np.ndarray, seed: int, gene_sets: Sequence[np.ndarray]
) -> Sequence[np.ndarray]:
    """Return, from each mask of genes, all cells by the components that stand above the noise."""
    features = Features(
        rows, norm, np.array(gene_sets), batches, sample_cells(len(batches), generator(seed, 7))
    )

    def fit(gene_set: int) -> np.ndarray:
        return signal_directions(features.sample(gene_set), N_COMPONENTS, generator(seed, 7, gene_set + 1))

    directions = list(thread_map(fit, range(len(gene_sets))))
    return features.of_all(lambda cells, gene_set: cells.scores(directions[gene_set]))


def recovery(values: np.ndarray, predictions: Sequence[Prediction]) -> Recovery:
    """Compare predictions with what they are of, where both have a value."""
    predicted = np.array([prediction.values for prediction in predictions])
    if values.dtype.kind != "i":
        correlations = [
            pd.Series(values).corr(pd.Series(row), "spearman", min_periods=3) for row in predicted
        ]
        return Recovery(float(np.mean(correlations)), np.empty(0))
    known = values >= 0
    hits, tries = (
        np.bincount(values[known], cells.sum(axis=0)[known])
        for cells in (predicted == values, predicted >= 0)
    )
    return Recovery(float(hits.sum() / max(tries.sum(), 1)), ratio(hits, tries))
