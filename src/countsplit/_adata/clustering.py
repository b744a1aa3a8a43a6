"""Running a clustering on one fold of an AnnData, as asked for or as recorded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._adata.folds import ORIGIN_KEY, clean_fold, fold_rows
from countsplit._adata.origin import find_origin
from countsplit._adata.read import as_names, read_labels
from countsplit._core.clustering import Recipe

# No batches, or one or more columns of `obs`.
BatchKey = str | Sequence[str] | None


def is_function(method: Any) -> bool:
    """Tell a function of the clean AnnData from a method that works on our embedding."""
    if isinstance(method, type):
        raise TypeError(f"method is a class. Pass an instance: {method.__name__}(...).")
    if isinstance(method, str) or hasattr(method, "fit_predict"):
        return False
    if not callable(method):
        raise TypeError(
            f"method must be a name, a clusterer with fit_predict, or a function, not {method!r}."
        )
    return True


def batch_columns(batch_key: BatchKey) -> list[str]:
    """Return the columns that `batch_key` names, in a form that can be saved."""
    return [] if batch_key is None else list(dict.fromkeys(as_names(batch_key)))


def read_batches(adata: AnnData, batch_key: BatchKey) -> np.ndarray | None:
    """Return batch numbers as cells by columns, if there are batches."""
    keys = batch_columns(batch_key)
    # Labels from an earlier split would carry test counts into the result.
    for key in keys if ORIGIN_KEY in adata.obsm else ():
        find_origin(adata, key)
    return np.column_stack([read_labels(adata, key, complete=True)[0] for key in keys]) if keys else None


def embed_fold(adata: AnnData, fold: str | Sequence[str], recipe: Recipe, batch_key: BatchKey) -> np.ndarray:
    """Embed the cells from one fold alone."""
    batches = read_batches(adata, batch_key)
    return recipe.embed(fold_rows(adata, fold), batches)


def call_on_fold(
    adata: AnnData, fold: str | Sequence[str], function: Callable[[AnnData], Any], batch_key: BatchKey
) -> pd.Series:
    """Return one value per cell from a user's function, which sees nothing but the fold."""
    read_batches(adata, batch_key)
    values = function(clean_fold(adata, fold, batch_columns(batch_key)))
    if np.shape(values) != (adata.n_obs,):
        raise ValueError(
            f"The function must return one value per cell ({adata.n_obs}), not shape {np.shape(values)}."
        )
    values = pd.Series(values)
    if values.isna().all():
        raise ValueError("The function returned nothing but missing values.")
    if values.index.equals(adata.obs_names) or not values.index.isin(adata.obs_names).all():
        return values
    if not values.index.is_unique:
        raise ValueError(
            "The function reordered cells whose names repeat. Run adata.obs_names_make_unique() first."
        )
    return values.reindex(adata.obs_names)


def as_categorical(codes: np.ndarray) -> pd.Categorical:
    """Name clusters "0", "1", ..., as scanpy does."""
    return pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])


def cluster_fold(
    adata: AnnData, fold: str | Sequence[str], recipe: Recipe, batch_key: BatchKey
) -> tuple[pd.Categorical, np.ndarray | None]:
    """Return labels, and the embedding if they were made from ours."""
    if is_function(recipe.method):
        labels = pd.Categorical(
            call_on_fold(adata, fold, recipe.method, batch_key)
        ).remove_unused_categories()
        if pd.api.types.is_float_dtype(labels.categories) and (labels.categories % 1).any():
            raise ValueError("The function returned fractions, not labels. Pass it to cs.tl.pseudotime.")
        return labels.rename_categories(labels.categories.map(str)), None
    points = embed_fold(adata, fold, recipe, batch_key)
    return as_categorical(recipe.label(points)), points


def describe(recipe: Recipe, batch_key: BatchKey) -> dict[str, Any]:
    """Return the recipe in a form that can be saved; a user's clusterer or function cannot."""
    settings = {field.name: getattr(recipe, field.name) for field in fields(recipe)}
    method = recipe.method if isinstance(recipe.method, str) else "custom"
    return settings | {
        "method": method,
        "seed": str(recipe.seed),
        "batch_key": batch_columns(batch_key) or None,
    }


def recorded_recipe(origin: Mapping[str, Any] | None, clusterer: Any = None) -> tuple[Recipe, BatchKey]:
    """Return the recipe and batch key behind a derived column, with `clusterer` in place of its method."""
    saved = {} if origin is None or origin["kind"] != "labels" else origin["recipe"]
    settings = {field.name: saved[field.name] for field in fields(Recipe) if field.name in saved}
    if clusterer is not None:
        settings |= {"method": clusterer, "n_clusters": None}
    if settings.get("method", "custom") == "custom":
        raise ValueError(
            "The method behind these labels is not stored, so it cannot be repeated. Pass it as clusterer=."
        )
    return Recipe(**settings | {"seed": int(settings.get("seed", 0))}), saved.get("batch_key")
