"""Making room for a new analysis: our outdated slots go, and the user's own are moved aside."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from anndata import AnnData

from countsplit._logging import logger, some_names
from countsplit._store.provenance import fitted_keys
from countsplit._store.results import read_result, stored_results, writing
from countsplit._store.slots import RECORD_KEY, read_record

_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "uns")
_BY_GENE = ("coefficients", "loadings", "correlations", "scores")


def drop_outdated(adata: AnnData, *, before_split: bool, keep: Collection[str | None]) -> None:
    """Remove stale results, and `before_split` all that rests on the last, but the columns to `keep`."""
    results = {
        key: result
        for key, result in stored_results(adata).items()
        if (before_split and {"split", "rejoined", "over"} & set(result["params"]))
        or _is_stale(adata, key, result["tool"])
    }
    fitted = set(fitted_keys(adata)) if before_split else set()
    for result in results.values():
        column = result["params"].get("column")
        if result["tool"] == "stability":
            fitted |= {column, f"{column.removesuffix('_stability')}_consensus"}
        elif result["tool"] == "audit":
            fitted.add(column)
    gone = {
        "uns": list(results),
        "varm": [f"{key}_{part}" for key in results for part in _BY_GENE],
        "obs": [key for key in adata.obs if key in fitted and key not in keep],
        "obsm": [key for key in adata.obsm if key in fitted],
    }
    if names := [*gone["uns"], *gone["obs"], *gone["obsm"]]:
        logger.warning(f"Dropped outdated results of countsplit: {some_names(names, 12)}.")
        with writing(adata) as write:
            write({slot: dict.fromkeys(keys) for slot, keys in gone.items()})


def _is_stale(adata: AnnData, key: str, tool: str) -> bool:
    try:
        read_result(adata, key, tool)
    except ValueError:
        return True
    return False


@contextmanager
def keeping_users_slots(adata: AnnData) -> Iterator[None]:
    """Put back, with the suffix "_input", whatever the enclosed work replaces that was not ours."""
    results = stored_results(adata)
    ours = {RECORD_KEY, *results, *(result["params"].get("column") for result in results.values())}
    ours |= {"theta"} if "digest" in read_record(adata).get("theta", {}) else set()
    ours |= {f"{key}_{part}" for key in results for part in _BY_GENE}
    graphs = map(str, read_record(adata).get("graphs", ()))
    ours |= {f"{name}_{part}" for name in graphs for part in ("neighbors", "connectivities", "distances")}
    ours |= {*map(str, read_record(adata).get("embeddings", ()))}
    before = {slot: dict(getattr(adata, slot).items()) for slot in _SLOTS}
    yield
    for slot, entries in before.items():
        now = getattr(adata, slot)
        for key, value in entries.items():
            if key in ours or str(key).startswith("countsplit_") or _is_same(now.get(key), value):
                continue
            name = f"{key}_input"
            while name in now:
                name += "_input"
            now[name] = value
            logger.warning(f"The input's {slot}[{key!r}] is now {slot}[{name!r}], as a result has its name.")


def _is_same(now: Any, before: Any) -> bool:
    return now is before or (isinstance(before, pd.Series | pd.DataFrame) and before.equals(now))
