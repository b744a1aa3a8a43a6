"""What a test holds out, and so which counts it reads and which columns it accepts."""

from dataclasses import dataclass
from typing import Any, Literal

from anndata import AnnData

from countsplit._core.de.data import undivided
from countsplit._core.split import Counts, Split
from countsplit._store.inputs import read_counts
from countsplit._store.provenance import came_first, find_origin, origin_split, require_train_origin
from countsplit._store.record import is_split, split_record
from countsplit._store.results import Result
from countsplit._store.split import read_fold, read_split

HoldOutKind = Literal["counts", "genes"]


@dataclass(frozen=True)
class HoldOut:
    """The user's choice, checked."""

    kind: HoldOutKind
    layer: str | None = None
    assume_independent: bool = False
    known: tuple[str, ...] = ()  # columns that are assumed independent, if not all are
    rejoins: bool = False  # all counts are read as the sum of the folds, whatever has become of X

    @classmethod
    def for_condition(cls, adata: AnnData, key: str, layer: str | None) -> "HoldOut":
        """Choose for a column that is said to be known in advance: all counts, unless it comes from train."""
        if _is_fitted(adata, key):
            return cls("counts", layer, assume_independent=True)
        return cls("genes", layer, assume_independent=True, rejoins=layer is None and is_split(adata))

    def __post_init__(self) -> None:
        if self.kind not in ("counts", "genes"):
            raise ValueError(f"holdout must be 'counts' or 'genes', not {self.kind!r}.")
        if self.kind == "counts" and self.layer is not None:
            raise ValueError(
                "holdout='counts' tests the test layer, so it takes no layer=. Leave that out, or pass "
                "holdout='genes' to test all counts of the layer."
            )

    @property
    def predicts(self) -> bool:
        """Whether the tested columns are replaced by their predictions."""
        return self.kind == "genes" and not self.assume_independent

    def check_tested(self, adata: AnnData, key: str) -> None:
        """Refuse a column that may have seen the counts on which it would be tested."""
        is_known = self.assume_independent or key in self.known
        if self.kind == "counts":
            require_train_origin(adata, key, assume_independent=is_known)
        elif is_known and _is_fitted(adata, key):
            raise ValueError(
                f"adata.obs[{key!r}] was fitted on a train layer, so it is not independent of all counts. "
                "Leave out assume_independent."
            )

    def is_from_train(self, adata: AnnData, key: str) -> bool:
        """Tell whether a column comes from the train layer. One from an earlier split is refused."""
        return self.kind == "counts" and find_origin(adata, key) is not None

    def read(self, adata: AnnData) -> Split:
        """Return the split whose test fold is tested, if nothing is predicted."""
        if self.kind == "counts":
            return read_split(adata)
        return undivided(_all_counts(adata, self.layer, rejoins=self.rejoins))

    def describe(self, adata: AnnData) -> dict[str, Any]:
        """Return the settings to store. None is called "layer": scanpy would then recompute fold changes."""
        if self.kind == "genes":
            settings = {"holdout": self.kind, "counts": self.layer, "predicted": self.predicts}
            return {"method": "countsplit_nb", **settings} | ({"rejoined": True} if self.rejoins else {})
        record = split_record(adata)
        return {"method": f"countsplit_{record.model}", "fold": record.layers[-1], "split": record.id}


def _is_fitted(adata: AnnData, key: str) -> bool:
    return origin_split(adata, key) is not None and not came_first(adata, key)


def _all_counts(adata: AnnData, layer: str | None, *, rejoins: bool) -> Counts:
    return read_fold(adata, ["train", "test"]) if rejoins else read_counts(adata, layer)


def is_on_all_counts(result: Result) -> bool:
    """Tell whether a stored test held out genes."""
    return result["params"].get("holdout") == "genes"


def tested_counts(adata: AnnData, result: Result) -> Counts:
    """Return the counts on which a stored test was made."""
    if is_on_all_counts(result):
        return _all_counts(adata, result["params"].get("counts"), rejoins="rejoined" in result["params"])
    return read_fold(adata, "test")
