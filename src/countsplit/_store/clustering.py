"""A clustering of one fold of an AnnData, as asked for or as recorded, so that it can be repeated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._blocks import Rows, of_cells, of_columns
from countsplit._core.latent.clusters import ClusterSettings, by_size
from countsplit._core.latent.leiden import NeighborGraph
from countsplit._core.split import Counts, Split
from countsplit._core.validate.agreement import confusion_matrix
from countsplit._core.validate.refine.merging import refine_clusters, relabel
from countsplit._store.callbacks import call_on_copy, clean_copy, one_per_cell
from countsplit._store.inputs import read_labels
from countsplit._store.latent import batch_columns, predict_from, read_batches
from countsplit._store.merged import recipe_of
from countsplit._store.predicted import read_target
from countsplit._store.provenance import Entry, recorded_cells

# In the record of a parent: the cells that were subclustered. The others have their cluster's number.
INSIDE = -2


class Rederivation(NamedTuple):
    """In place of a method of clustering: predict this column of `obs`."""

    key: str


class Clustered(NamedTuple):
    """Labels, with what was made on the way to them."""

    labels: pd.Categorical
    points: np.ndarray | None = None
    graph: NeighborGraph | None = None
    workspace: AnnData | None = None  # the copy that a user's function worked on


class Parent(NamedTuple):
    """The clusters of which some were subclustered, and how they were made unless they were known."""

    codes: np.ndarray
    clustering: "Clustering | None"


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


@dataclass(frozen=True)
class Clustering:
    """All that decides a column of labels, apart from the counts."""

    settings: ClusterSettings
    batch_key: Sequence[str] = ()
    excluded: Sequence[str] = ()
    parent: Parent | None = None
    refinement: Mapping[str, Any] | None = None

    @classmethod
    def recorded(cls, adata: AnnData, origin: Entry | None, clusterer: Any = None) -> "Clustering":
        """Return what is behind a derived column, with `clusterer` for any method that is not stored.

        If all are stored, it replaces the last.
        """
        step = saved = recipe_of(origin)
        while step.get("method") != "custom" and "parent" in step:
            step = step["parent"]
        return cls._of_recipe(adata, saved, None if step.get("method") == "custom" else clusterer, clusterer)

    @classmethod
    def _of_recipe(cls, adata: AnnData, saved: Entry, method: Any, for_custom: Any) -> "Clustering":
        settings = {field.name: saved[field.name] for field in fields(ClusterSettings) if field.name in saved}
        method = for_custom if settings.get("method", "custom") == "custom" else method
        if method is not None:
            settings |= {"method": method, "n_clusters": None}
        elif settings.get("method") == "rederive":
            settings["method"] = Rederivation(saved["key"])
        elif settings.get("method") == "tree":
            raise ValueError(f"Branches cannot be repeated as clusters. Pass their time, {saved['time']!r}.")
        elif settings.get("method", "custom") == "custom":
            raise ValueError(
                "The method behind these labels is not stored, so it cannot be repeated. Pass it as "
                "clusterer=."
            )
        parent = None
        if "parent_cells" in saved:
            above = cls._of_recipe(adata, saved["parent"], None, for_custom) if "parent" in saved else None
            parent = Parent(recorded_cells(adata, saved["parent_cells"]), above)
        return cls(
            ClusterSettings(**settings | {"seed": int(settings.get("seed", 0))}),
            batch_columns(saved.get("batch_key")),
            list(saved.get("exclude_genes", ())),
            parent,
            saved.get("refine"),
        )

    def describe(self) -> dict[str, Any]:
        """Return the settings in a form that can be saved; a user's clusterer or function cannot."""
        settings = self.settings
        return {field.name: getattr(settings, field.name) for field in fields(settings)} | {
            "method": settings.method if isinstance(settings.method, str) else "custom",
            "seed": str(settings.seed),
            "batch_key": list(self.batch_key) or None,
            "exclude_genes": np.array(self.excluded, object) if len(self.excluded) else None,
        }

    def embed(self, adata: AnnData, fold: Counts, cells: np.ndarray | None = None) -> np.ndarray:
        """Return the components of the masked cells, or of all."""
        batches = read_batches(adata, self.batch_key)
        if batches is not None and cells is not None:
            batches = np.column_stack([pd.factorize(column)[0] for column in batches[cells].T])
        return self.settings.embed(self._rows(adata, fold, cells), batches)

    def label(self, adata: AnnData, fold: Counts, cells: np.ndarray | None = None) -> Clustered:
        """Cluster the masked cells, or all, without regard to a parent."""
        method = self.settings.method
        if isinstance(method, Rederivation):
            predicted = predict_from(
                adata, fold, read_target(adata, method.key), self.batch_key, self.settings.seed
            )
            return Clustered(pd.Categorical.from_codes(predicted.values, read_labels(adata, method.key)[1]))
        if not is_function(method):
            points = self.embed(adata, fold, cells)
            graph = self.settings.graph(points) if method == "leiden" else None
            return Clustered(_numbered(self.settings.label(points, graph)), points, graph)
        workspace = clean_copy(adata, fold.rows.matrix, self.batch_key)
        if cells is not None or len(self.excluded):
            workspace = workspace[slice(None) if cells is None else cells, self._genes(adata)].copy()
        n_cells = workspace.n_obs
        labels = pd.Categorical(
            one_per_cell(call_on_copy(workspace, method), n_cells)
        ).remove_unused_categories()
        if pd.api.types.is_float_dtype(labels.categories) and (labels.categories % 1).any():
            raise ValueError("The function returned fractions, not labels. Pass it to cs.tl.pseudotime.")
        return Clustered(labels.rename_categories(labels.categories.map(str)), workspace=workspace)

    def repeat(self, adata: AnnData, fold: Counts, split: Split | None = None, seed: int = 0) -> Clustered:
        """Cluster other counts in the same way, parents first. Merges are repeated only with a `split`."""
        if self.parent is None:
            found = self.label(adata, fold)
        else:
            above = self.parent.codes
            inside = above == INSIDE
            if self.parent.clustering is not None:
                above = self.parent.clustering.repeat(adata, fold, split, seed).labels.codes.astype(np.int64)
                inside = _mostly_inside(above, inside)
            codes = np.where(inside, -1, above)
            own = self.label(adata, fold, inside).labels.codes.astype(np.int64)
            codes[inside] = np.where(own < 0, -1, own + codes.max() + 1)
            found = Clustered(_numbered(by_size(codes)))
        if self.refinement is None or split is None:
            return found
        codes, batches = found.labels.codes.astype(np.int64), self.refinement.get("batch_key", self.batch_key)
        rule = {"alpha": self.refinement["alpha"], "discrete": self.refinement["require"] == "discrete"}
        merged = refine_clusters(
            split, codes, read_batches(adata, batches), self.settings.n_top_genes, seed, **rule
        )
        return Clustered(_numbered(relabel(codes, merged.groups)))

    def _genes(self, adata: AnnData) -> np.ndarray:
        return np.flatnonzero(~adata.var_names.isin(self.excluded))

    def _rows(self, adata: AnnData, fold: Counts, cells: np.ndarray | None) -> Rows:
        rows = of_columns(fold.by_cell, self._genes(adata)) if len(self.excluded) else fold.by_cell
        return rows if cells is None else of_cells(rows, cells)


def _numbered(codes: np.ndarray) -> pd.Categorical:
    """Name clusters "0", "1", ..., as scanpy does."""
    return pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])


def _mostly_inside(codes: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Mask the clusters that lie mostly inside, or else the one that comes closest."""
    counts = confusion_matrix(codes, inside.astype(int), (codes.max() + 1, 2))
    shares = counts[:, 1] / counts.sum(axis=1).clip(1)
    return np.append(shares >= min(0.5, shares.max()), False)[codes]
