"""Valid p-values after clustering, by splitting counts into independent folds."""

from importlib.metadata import version

from countsplit import datasets, fission, get, pl, pp, thinning, tl
from countsplit._report import report
from countsplit.io import read, read_lazy, write
from countsplit.thinning import thin

__all__ = [
    "datasets",
    "fission",
    "get",
    "pl",
    "pp",
    "read",
    "read_lazy",
    "report",
    "thin",
    "thinning",
    "tl",
    "write",
]
__version__ = version("countsplit")
