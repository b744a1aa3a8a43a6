"""Branching trajectories: a smooth tree through the cells, and their places on it."""

from countsplit._core.latent.lineages.fit import Placement, fit_tree, place_by_regression
from countsplit._core.latent.lineages.tree import Tree

__all__ = ["Placement", "Tree", "fit_tree", "place_by_regression"]
