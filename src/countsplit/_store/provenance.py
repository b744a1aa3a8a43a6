"""Which columns of `obs` and matrices of `obsm` were derived from the train layer of which split.

Each fit leaves an entry in `uns` and a column in the table of origins: its values, or the checksums of a
matrix. Entries of earlier splits are kept, so that copies of their values can be refused. So are labels that
were in `obs` before a fit that recovered them, such as a batch, so that they do not pass for such copies.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from anndata import AnnData

from countsplit._store.inputs import read_column
from countsplit._store.matching import Column, as_numbers, row_checksums
from countsplit._store.record import INCOMPLETE, is_split, origin_table, split_record
from countsplit._store.slots import ORIGIN_KEY, Slots, read_record, record_slots

Entry = Mapping[str, Any]

# In place of a split's id, for labels that were there before the fit.
_IN_ADVANCE = -1
_AUDIT = (
    "For clusters that you already have, run cs.tl.audit(adata, {key!r}); to test labels or an ordering of "
    "any origin, pass holdout='genes'."
)


class Fit(NamedTuple):
    """A column for `obs` or a matrix for `obsm`, computed from train; or "cells", for the record alone."""

    key: str
    values: Any
    kind: Literal["labels", "ordering", "matrix", "cells"]
    recipe: Mapping[str, Any]


class _Known(NamedTuple):
    entry: Entry
    numbers: np.ndarray


def _read(adata: AnnData) -> list[_Known]:
    """Return what is known, oldest first."""
    derived, table = read_record(adata).get("derived", {}), origin_table(adata)
    # Concatenation may have cut the table short, or dropped the parts of an entry that differed.
    known = [_Known(derived.get(str(place), {}), table[:, place]) for place in range(1, table.shape[1])]
    return [one for one in known if {"key", "kind", "split", "recipe"} <= set(one.entry)]


def _slots(adata: AnnData, split_id: int, known: list[_Known]) -> Slots:
    derived = {str(place): dict(one.entry) for place, one in enumerate(known, 1)}
    table = np.column_stack([np.full(adata.n_obs, float(split_id)), *(one.numbers for one in known)])
    return {"obsm": {ORIGIN_KEY: table}, **record_slots(adata, derived=derived)}


def _matrix(adata: AnnData, known: _Known) -> np.ndarray | None:
    """Return the matrix of an entry, if `obsm` still holds it."""
    if known.entry["kind"] != "matrix" or known.entry["key"] not in adata.obsm:
        return None
    matrix = np.asarray(adata.obsm[known.entry["key"]])
    intact = matrix.ndim == 2 and matrix.dtype.kind in "biuf"
    return (
        matrix if intact and np.allclose(row_checksums(matrix), known.numbers, rtol=1e-9, atol=1e-9) else None
    )


def _columns(adata: AnnData, known: Sequence[_Known]) -> list[_Known]:
    """Return the recorded columns, and each column of the recorded matrices, newest first."""
    columns = []
    for one in reversed(known):
        if one.entry["kind"] in ("labels", "ordering"):
            columns.append(one)
        elif (matrix := _matrix(adata, one)) is not None:
            columns += [_Known(one.entry, column) for column in matrix.T]
    return columns


def _source(key: str, column: Column, recorded: Sequence[_Known], split_id: int) -> _Known | None:
    """Return the recorded column with the best claim, among those that a column follows from."""
    is_fit = any(one.entry["key"] == key and one.entry["split"] != _IN_ADVANCE for one in recorded)

    def rank(one: _Known) -> tuple[int, bool, bool]:
        is_matrix = one.entry["kind"] == "matrix"
        # A component often parts the batches, which is no reason to test them as coming from train.
        order = {split_id: 2 if is_matrix else 0, _IN_ADVANCE: 1}
        return order.get(one.entry["split"], 3), is_matrix, one.entry["key"] != key

    for one in sorted(recorded, key=rank):
        if one.entry["split"] == _IN_ADVANCE:
            counts = not is_fit
        else:
            counts = column.n_levels > 1 or one.entry["split"] == split_id or one.entry["key"] == key
        if counts and column.follows_from(one.numbers, one.entry["kind"]):
            return one
    return None


def _to_keep(adata: AnnData, split_id: int, going: Sequence[str], fits: Sequence[Fit] = ()) -> list[_Known]:
    """Return entries for `obs`: its copies from matrices that are going, and its labels that fits recover."""
    recorded, kept = _columns(adata, _read(adata)), []
    parts = [
        (part, fit.kind)
        for fit in fits
        if fit.kind != "cells"
        for part in (fit.values.T if fit.kind == "matrix" else [as_numbers(fit.values)])
    ]
    for key, values in adata.obs.items() if going or fits else ():
        try:
            column = Column(values)
        except TypeError:
            # A column of lists has no codes, and no test takes it.
            continue
        if column.n_levels < 2 or any(fit.key == key for fit in fits):
            continue
        entry = {"key": str(key), "recipe": {}}
        if source := _source(str(key), column, recorded, split_id):
            if source.entry["kind"] == "matrix" and source.entry["key"] in going:
                kept.append(_Known({**source.entry, **entry, "kind": "ordering"}, source.numbers))
        # Many levels are not recovered by chance: such a column is the user's own run of the same fit.
        elif column.n_levels**2 <= adata.n_obs and any(column.follows_from(*part) for part in parts):
            kept.append(_Known({**entry, "kind": "labels", "split": _IN_ADVANCE}, column.numbers))
    return kept


def fit_slots(adata: AnnData, fits: Sequence[Fit]) -> Slots:
    """Return the slots of these fits, and the records that they come from this split's train layer."""
    split_id, known = split_record(adata).id, _read(adata)
    for fit in fits:
        recipe = {name: value for name, value in fit.recipe.items() if value is not None}
        entry = {"key": fit.key, "kind": fit.kind, "split": split_id, "recipe": recipe}
        new = _Known(entry, (row_checksums if fit.kind == "matrix" else as_numbers)(fit.values))
        # Entries keep their places, so that pieces of one object still agree on them when concatenated.
        own = [place for place, one in enumerate(known) if one.entry["key"] == fit.key]
        if own and _supersedes(new, known[own[-1]]):
            known[own[-1]] = new
        else:
            known.append(new)
    matrices = {fit.key: fit.values for fit in fits if fit.kind == "matrix"}
    records = _slots(adata, split_id, known + _to_keep(adata, split_id, list(matrices), fits))
    columns = {fit.key: fit.values for fit in fits if fit.kind in ("labels", "ordering")}
    return {"obs": columns, "obsm": {**matrices, **records["obsm"]}, "uns": records["uns"]}


def _supersedes(new: _Known, old: _Known) -> bool:
    same = old.entry["split"] == new.entry["split"] and np.array_equal(
        old.numbers, new.numbers, equal_nan=True
    )
    return same or old.entry["kind"] == new.entry["kind"] == "matrix"


def new_split_slots(adata: AnnData, split_id: int) -> Slots:
    """Return the records for a new split, and remove our embeddings of any other.

    Labels can be refused later, but nothing would stop a user from clustering an old embedding.
    """
    repeated = np.all(origin_table(adata)[:, 0] == split_id)
    stale = [] if repeated else [str(key) for key in read_record(adata).get("embeddings", ())]
    slots = _slots(adata, split_id, _read(adata) + _to_keep(adata, split_id, stale))
    graphs = [] if repeated else [str(name) for name in read_record(adata).get("graphs", ())]
    for record in () if repeated else slots["uns"].values():
        record.pop("embeddings", None)
        record.pop("graphs", None)
    return {
        "obsm": {**dict.fromkeys(stale), **slots["obsm"]},
        "obsp": {f"{name}_{part}": None for name in graphs for part in ("connectivities", "distances")},
        "uns": {**{f"{name}_neighbors": None for name in graphs}, **slots["uns"]},
    }


def _entry_behind(adata: AnnData, key: str, known: Sequence[_Known]) -> Entry | None:
    column, split_id = Column(read_column(adata, key)), split_record(adata).id
    source = _source(key, column, _columns(adata, known), split_id)
    return source and source.entry


def find_origin(adata: AnnData, key: str) -> Entry | None:
    """Return the entry behind a column derived from the current train layer, or None if there is none.

    A column from an earlier split is refused: that train layer overlaps today's test layer.
    """
    source = _entry_behind(adata, key, _read(adata))
    if source is None or source["split"] == _IN_ADVANCE:
        return None
    if source["split"] != split_record(adata).id:
        raise ValueError(
            f"adata.obs[{key!r}] comes from an earlier split (as {source['key']!r}), whose train layer "
            "overlaps this test layer. Compute it again; assume_independent=True does not help. If it is a "
            f"batch or condition that the fit only recovered, del adata.obsm[{ORIGIN_KEY!r}] and split again."
        )
    return source


def origin_split(adata: AnnData, key: str) -> int | None:
    """Return the id of the split from whose train layer a column comes. The object need not be split."""
    column, known = Column(read_column(adata, key)), _read(adata)
    split_id = read_record(adata).get("split", {}).get("id", 0)
    source = _source(key, column, _columns(adata, known), split_id)
    return None if source is None or source.entry["split"] == _IN_ADVANCE else int(source.entry["split"])


def came_first(adata: AnnData, key: str) -> bool:
    """Tell whether a column has labels that were in `obs` before the fits that recover them."""
    known = [one for one in _read(adata) if one.entry["split"] == _IN_ADVANCE or one.entry["key"] == key]
    source = _entry_behind(adata, key, known)
    return source is not None and source["split"] == _IN_ADVANCE


def require_train_origin(adata: AnnData, key: str, *, assume_independent: bool) -> Entry | None:
    """Refuse a column that may have seen the test counts, and return the entry of any other."""
    if not is_split(adata) and key in adata.obs:
        raise ValueError(
            "This object has not been split. Run cs.pp.split(adata) first, to start from the counts. "
            + _AUDIT.format(key=key)
        )
    origin = find_origin(adata, key)
    if origin is None and not assume_independent:
        raise ValueError(
            f"adata.obs[{key!r}] is not known to come from this split's train layer. If it was fitted on all "
            f"counts, testing it finds markers in pure noise. {_AUDIT.format(key=key)} cs.tl.rederive "
            "predicts it from train for any tool, and cs.tl.derive runs your own method on train. If it was "
            "known in advance, as a condition is, pass assume_independent=True."
        )
    return origin


def recorded_cells(adata: AnnData, key: str) -> np.ndarray:
    """Return the whole numbers that a fit left for the record alone."""
    for one in _read(adata):
        if one.entry["kind"] == "cells" and one.entry["key"] == key:
            return one.numbers.astype(np.int64)
    raise ValueError(INCOMPLETE)


def matrix_entry(adata: AnnData, key: str) -> Entry | None:
    """Return the entry of a matrix in `obsm`, unless that has been replaced since."""
    own = (one for one in _read(adata) if one.entry["key"] == key and _matrix(adata, one) is not None)
    return next((one.entry for one in own), None)


def fitted_keys(adata: AnnData) -> list[str]:
    """Return the columns and matrices that still hold what we fitted under their names."""
    return [
        one.entry["key"]
        for one in _read(adata)
        if _matrix(adata, one) is not None
        or (
            one.entry["recipe"]
            and one.entry["key"] in adata.obs
            and np.array_equal(as_numbers(adata.obs[one.entry["key"]]), one.numbers, equal_nan=True)
        )
    ]
