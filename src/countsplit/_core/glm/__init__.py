"""Per-gene NB regression on the test fold: fitting, and score tests that do not trust the NB law."""

from countsplit._core.glm.contrasts import fit_and_test
from countsplit._core.glm.data import Estimates, HeldOut
from countsplit._core.glm.markers import against_reference, each_against_rest

__all__ = ["Estimates", "HeldOut", "against_reference", "each_against_rest", "fit_and_test"]
