"""Getting folds and results out of an AnnData."""

from countsplit.get._fold import fold
from countsplit.get._lineages import lineages
from countsplit.get._programs import programs
from countsplit.get._results import results
from countsplit.get._tables import (
    agreement,
    audit,
    clusters,
    coefficients,
    diagnose,
    rederive,
    refine,
    select,
    stability,
)

__all__ = [
    "agreement",
    "audit",
    "clusters",
    "coefficients",
    "diagnose",
    "fold",
    "lineages",
    "programs",
    "rederive",
    "refine",
    "results",
    "select",
    "stability",
]
