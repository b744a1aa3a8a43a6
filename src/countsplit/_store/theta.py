"""Theta in an AnnData: `var["theta"]` for users, and the table by state beside it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.de.design import model_columns
from countsplit._core.seeds import generator
from countsplit._core.split import StateTheta, Theta
from countsplit._core.split.counts import Counts
from countsplit._core.split.overdispersion import estimate_theta
from countsplit._core.strata import distinct_rows, similar_rows
from countsplit._store.inputs import read_covariates, read_labels
from countsplit._store.record import origin_table, split_record
from countsplit._store.slots import STATES_KEY, Slots, read_record

# Columns: a copy of var["theta"]; then, if estimated, the gene's panel and its theta in each state.
TABLE_KEY = "countsplit_theta"
# The split's own table and states, once a later estimate has taken their place.
SPLIT_TABLE_KEY, SPLIT_STATES_KEY = "countsplit_split_theta", "countsplit_split_states"

_N_CUTS, _MAX_KNOWN = 16, 256

# How an estimate was made, and from which counts.
Note = Mapping[str, Any]


def theta_slots(adata: AnnData, theta: Theta) -> Slots:
    """Return what to store. A `var["theta"]` of the user's own moves to `var["theta_user"]`."""
    var, table, states = {"theta": theta.by_gene}, [theta.by_gene], None
    if has_foreign_theta(adata) and not _same(adata.var["theta"], theta.by_gene):
        name = "theta_user"
        while name in adata.var:
            name += "_"
        var = {name: adata.var["theta"].array} | var
    if theta.by_state is not None:
        table += [theta.by_state.panels, theta.by_state.table.T]
        states = theta.by_state.states.astype(np.int32)
    return {"var": var, "varm": {TABLE_KEY: np.column_stack(table)}, "obsm": {STATES_KEY: states}}


def _same(column: pd.Series, values: np.ndarray) -> bool:
    return pd.api.types.is_numeric_dtype(column) and np.array_equal(column, values)


def has_foreign_theta(adata: AnnData) -> bool:
    """Tell whether `var["theta"]` holds something that we did not put there."""
    return "theta" in adata.var and not (
        TABLE_KEY in adata.varm and _same(adata.var["theta"], adata.varm[TABLE_KEY][:, 0])
    )


def estimated_theta(
    adata: AnnData, counts: Counts, groupby: str | None, covariates: Sequence[str], seed: int
) -> tuple[Theta, Note]:
    """Estimate theta, given the structure named in `obs`."""
    known = None
    if covariates:
        known = similar_rows(
            np.hstack(list(map(model_columns, read_covariates(adata, covariates)))), _N_CUTS, _MAX_KNOWN
        )
    if groupby is not None:
        groups = read_labels(adata, groupby)[0]
        known = distinct_rows(np.column_stack([groups] if known is None else [groups, known]))
    note = {
        "digest": f"{counts.digest:x}",
        "groupby": groupby or "",
        "covariates": list(covariates),
        "seed": str(seed),
    }
    return estimate_theta(counts.rows, known, generator(seed)), note


def theta_within(counts: Counts, batches: np.ndarray | None, seed: int) -> Theta:
    """Estimate theta within batches, which are cells by columns."""
    known = None if batches is None else distinct_rows(batches)
    # So many levels would each be too small for a theta of their own.
    known = None if known is None or known.max() >= _MAX_KNOWN else known
    try:
        return estimate_theta(counts.rows, known, generator(seed))
    except ValueError as error:
        # The usual remedies are options of a split, which an audit makes by itself.
        raise ValueError(f"{str(error).partition(' Pass ')[0]} Audit an object with more of them.") from None


def stored_theta(adata: AnnData) -> Theta | None:
    """Return the estimate in the object, unless the user has since changed or removed part of it."""
    note = read_record(adata).get("theta", {})
    if "digest" not in note or STATES_KEY not in adata.obsm or "theta" not in adata.var:
        return None
    if has_foreign_theta(adata):
        return None
    theta = _read_theta(adata, TABLE_KEY, STATES_KEY)
    # After concatenation, cells may have a state that belongs to another object's table.
    return theta if theta.by_state and len(np.unique(origin_table(adata)[:, 0])) == 1 else None


def _read_theta(adata: AnnData, table_key: str, states_key: str) -> Theta:
    table, states = np.asarray(adata.varm[table_key]), np.asarray(adata.obsm.get(states_key, np.nan))
    by_state = None
    if np.all(states < table.shape[1] - 2):
        by_state = StateTheta(table[:, 2:].T, states, table[:, 1].astype(int))
    return Theta(table[:, 0].copy(), by_state)


def current_theta(adata: AnnData, counts: Counts) -> tuple[Theta, Note]:
    """Reuse the stored estimate if it is of these very counts; otherwise estimate again in the same way."""
    stored, note = stored_theta(adata), read_record(adata).get("theta", {})
    if stored is not None and note["digest"] == f"{counts.digest:x}":
        return stored, note
    covariates = [str(key) for key in note.get("covariates", ())]
    return estimated_theta(adata, counts, note.get("groupby") or None, covariates, int(note.get("seed", 0)))


def given_theta(adata: AnnData, theta: Any) -> Theta:
    """Read a number, one value per gene, or the name of a column of `var`."""
    if isinstance(theta, str):
        if theta not in adata.var:
            raise KeyError(f"adata.var has no column {theta!r}. Its columns are {list(adata.var.columns)}.")
        if theta == "theta" and (stored := stored_theta(adata)) is not None:
            return stored
        theta = _checked(adata.var[theta], f"adata.var[{theta!r}]")
    elif isinstance(theta, pd.Series) and not isinstance(theta.index, pd.RangeIndex):
        theta = _checked(_by_name(theta, adata.var_names), "theta")
    values = np.asarray(theta, dtype=float)
    if values.shape not in ((), (adata.n_vars,)):
        raise ValueError(
            f"theta has shape {values.shape}. Give one number, or one for each of {adata.n_vars} genes."
        )
    return Theta(np.full(adata.n_vars, values))


def _by_name(theta: pd.Series, genes: pd.Index) -> pd.Series:
    """Order values that carry gene names by those names."""
    if theta.index.equals(genes):
        return theta
    if len(absent := genes[~genes.isin(theta.index)]):
        raise ValueError(
            f"theta lacks {len(absent)} of the {len(genes)} genes, such as {absent[0]!r}. A Series is "
            "matched to adata.var_names by its index: add those genes, or pass .to_numpy() to go by position."
        )
    theta = theta[theta.index.isin(genes)]
    if theta.index.has_duplicates:
        raise ValueError(
            f"theta has several values for {theta.index[theta.index.duplicated()][0]!r}. "
            "Keep one for each gene, or pass .to_numpy() to go by position."
        )
    return theta.reindex(genes)


def _checked(theta: pd.Series, name: str, other_remedy: str = "") -> np.ndarray:
    values = pd.to_numeric(theta.astype(object), errors="coerce").to_numpy(float)
    if len(bad := theta.index[~(values >= 0)]):
        raise ValueError(
            f"{name} is NaN, negative or not a number for {len(bad)} of the {len(theta)} genes, such as "
            f"{bad[0]!r}. Give them a value of 0 or more (infinity means Poisson){other_remedy}."
        )
    return values


def working_theta(adata: AnnData) -> np.ndarray:
    """Return the theta by which tests fit each gene."""
    if split_record(adata).model == "poisson":
        return np.full(adata.n_vars, np.inf)
    if "theta" not in adata.var:
        raise ValueError("adata.var['theta'] was removed. Run cs.pp.split(adata) again.")
    return _checked(adata.var["theta"], "adata.var['theta']", ", or run cs.pp.overdispersion(adata)")


def split_theta(adata: AnnData) -> Theta:
    """Return the theta that the stored split used."""
    if split_record(adata).model == "nb":
        for keys in ((SPLIT_TABLE_KEY, SPLIT_STATES_KEY), (TABLE_KEY, STATES_KEY)):
            if keys[0] in adata.varm:
                return _read_theta(adata, *keys)
    return Theta(working_theta(adata))


def split_theta_aside(adata: AnnData) -> Slots:
    """Return what to store so that a new estimate does not pass for the theta of the split."""
    if read_record(adata).get("split", {}).get("model") != "nb" or SPLIT_TABLE_KEY in adata.varm:
        return {}
    return {
        "varm": {SPLIT_TABLE_KEY: adata.varm.get(TABLE_KEY)},
        "obsm": {SPLIT_STATES_KEY: adata.obsm.get(STATES_KEY)},
    }
