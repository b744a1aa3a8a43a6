"""Simulated and real counts to try the package on."""

from countsplit.datasets._atlas import simulate_atlas
from countsplit.datasets._fetal_kidney import fetal_kidney
from countsplit.datasets._lineages import simulate_lineages
from countsplit.datasets._pbmc68k import pbmc68k
from countsplit.datasets._simulate import simulate

__all__ = ["fetal_kidney", "pbmc68k", "simulate", "simulate_atlas", "simulate_lineages"]
