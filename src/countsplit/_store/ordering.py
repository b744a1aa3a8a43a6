"""An ordering of the cells from one fold, as asked for or as recorded, so that it can be repeated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.latent.clusters import ClusterSettings
from countsplit._core.latent.lineages import Placement, fit_tree
from countsplit._core.latent.neighbors import connectivities, nearest_neighbors
from countsplit._core.latent.trajectories import above_noise, straight_times
from countsplit._core.seeds import generator
from countsplit._core.split import Counts
from countsplit._store.callbacks import call_on_fold, one_per_cell
from countsplit._store.clustering import Rederivation
from countsplit._store.inputs import read_column
from countsplit._store.latent import batch_columns, predict_from, read_batches
from countsplit._store.predicted import read_target
from countsplit._store.provenance import Entry, Fit, recorded_cells
from countsplit._store.record import content_name

# scanpy's diffusion map has 15 components.
_MIN_DIFFUSION_CELLS = 20
_SIZES = ("n_pcs", "n_top_genes", "n_neighbors")


def read_times(adata: AnnData, key: str) -> np.ndarray:
    """Return an ordering. Infinite values, as disconnected cells get, are missing."""
    times = read_column(adata, key).to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(times), times, np.nan)


def cell_position(adata: AnnData, cell: Any, option: str) -> int:
    """Find a cell by its name or position."""
    matches = np.flatnonzero((adata.obs_names if isinstance(cell, str) else np.arange(adata.n_obs)) == cell)
    if len(matches) != 1:
        raise ValueError(f"{option}={cell!r} matches {len(matches)} cells. Give one cell's name or position.")
    return int(matches[0])


@dataclass(frozen=True)
class Ordering:
    """All that decides a column of times, apart from the counts."""

    method: Any  # "pca", "dpt", "tree", a `Rederivation` or a user's function
    settings: ClusterSettings
    batch_key: Sequence[str] = ()
    anchors: np.ndarray | None = None  # 0 for the cells at the root, 1, 2, ... at the ends, and otherwise -1
    n_lineages: int | None = None

    @classmethod
    def recorded(cls, adata: AnnData, key: str, origin: Entry | None, function: Any = None) -> "Ordering":
        """Return what is behind a derived column, or else the user's `function` with its batches."""
        saved = origin["recipe"] if origin else {}
        method = saved.get("method", "custom") if "seed" in saved else "custom"
        if function is None and method == "custom":
            raise ValueError(
                f"The method behind adata.obs[{key!r}] is not stored, so it cannot be repeated. Pass your "
                "function as clusterer=, or run cs.tl.pseudotime or cs.tl.rederive."
            )
        sizes = {name: int(saved[name]) for name in _SIZES if name in saved}
        return cls(
            function or (Rederivation(saved["key"]) if method == "rederive" else method),
            ClusterSettings(seed=int(saved.get("seed", 0)), **sizes),  # type: ignore[arg-type]
            batch_columns(saved.get("batch_key")),
            recorded_cells(adata, saved["anchors"]) if "anchors" in saved else None,
            saved.get("n_lineages"),
        )

    @property
    def is_rooted(self) -> bool:
        """Whether time has a direction. Otherwise, a repeat may run the other way."""
        return self.anchors is not None or self.method == "tree" or isinstance(self.method, Rederivation)

    def fits(self, key: str, times: np.ndarray) -> list[Fit]:
        """Return the column with its recipe, and the anchors that the recipe names."""
        anchors = [] if self.anchors is None else [Fit(content_name(self.anchors), self.anchors, "cells", {})]
        recipe = {name: getattr(self.settings, name) for name in _SIZES} | {
            "method": self.method if isinstance(self.method, str) else "custom",
            "seed": str(self.settings.seed),
            "batch_key": list(self.batch_key) or None,
            "anchors": anchors[0].key if anchors else None,
            "n_lineages": self.n_lineages,
        }
        return [*anchors, Fit(key, times, "ordering", recipe)]

    def embed(self, adata: AnnData, fold: Counts) -> np.ndarray:
        """Return the components in which cells are ordered."""
        return above_noise(self.settings.embed(fold.by_cell, read_batches(adata, self.batch_key)))

    def tree(self, points: np.ndarray) -> Placement:
        """Fit lineages to the components."""
        anchors = np.full(len(points), -1) if self.anchors is None else self.anchors
        ends = [anchors == end for end in np.unique(anchors[anchors > 0])]
        root = anchors == 0 if (anchors == 0).any() else None
        return fit_tree(points, root, ends, self.n_lineages, generator(self.settings.seed, 10))

    def times(self, adata: AnnData, fold: Counts) -> np.ndarray:
        """Order the cells by these counts."""
        if isinstance(self.method, Rederivation):
            target = read_target(adata, self.method.key)
            return predict_from(adata, fold, target, self.batch_key, self.settings.seed).values
        if callable(self.method):
            times = _as_times(call_on_fold(adata, fold.rows.matrix, self.method, self.batch_key), adata.n_obs)
        elif self.method == "tree":
            times = self.tree(self.embed(adata, fold)).times
        else:
            points = self.embed(adata, fold)
            start = None if self.anchors is None or self.anchors.max() < 0 else int(self.anchors.argmax())
            is_straight = self.method == "pca"
            times = (
                straight_times(points, start)
                if is_straight
                else _diffusion_times(points, start, self.settings)
            )
        return np.where(np.isfinite(times), times, np.nan)


def _as_times(result: Any, n_cells: int) -> np.ndarray:
    values = one_per_cell(result, n_cells)
    if not pd.api.types.is_numeric_dtype(values):
        raise ValueError("The function must return numbers. For labels, pass it to cs.tl.cluster.")
    return values.to_numpy(float, na_value=np.nan)


def _diffusion_times(points: np.ndarray, start: int | None, settings: ClusterSettings) -> np.ndarray:
    """Return scanpy's diffusion pseudotime from the cell `start`, or from one end of the first axis."""
    import scanpy as sc

    if len(points) < _MIN_DIFFUSION_CELLS:
        raise ValueError(
            f"{len(points)} cells are too few for diffusion (it needs {_MIN_DIFFUSION_CELLS}). "
            "Use method='pca'."
        )
    graph = connectivities(points, nearest_neighbors(points, settings.n_neighbors, generator(settings.seed)))
    scratch = AnnData(points, obsp={"connectivities": graph})
    scratch.uns["neighbors"] = {
        "connectivities_key": "connectivities",
        "params": {"n_neighbors": settings.n_neighbors},
    }
    scratch.uns["iroot"] = int(points[:, 0].argmin()) if start is None else start
    sc.tl.diffmap(scratch, random_state=settings.seed % 2**31)
    sc.tl.dpt(scratch)
    return scratch.obs["dpt_pseudotime"].to_numpy(float)
