from typing import Literal

import pandas as pd
from anndata import AnnData

from countsplit._store.marker_table import as_table, markers, tested_groups
from countsplit._store.results import read_result
from countsplit.get._tables import _long, _stored

_N_TOP = 5


def programs(
    adata: AnnData,
    *,
    key: str = "programs",
    table: Literal["programs", "usages", "loadings", "curve"] = "programs",
) -> pd.DataFrame:
    """Return a table of :func:`~countsplit.tl.programs`. Its tests are in :func:`countsplit.get.results`.

    ``"programs"`` has each ``program`` with its ``mean_usage``, the number of genes that are significantly
    higher in it (``n_genes``) and the first five that score highest in it (``top_genes``). With genes held
    out, ``recovered`` is the mean correlation of its usage with those that were tested. Where it is low,
    distrust the genes.

    ``"usages"`` has the ``usage`` of each ``program`` and ``cell``, and ``"loadings"`` the ``loading`` of
    each ``program`` and gene (``names``). ``"curve"`` has the held-out error (``score``) of each
    ``n_programs``, the standard error ``se`` of its difference from the lowest, and the ``best``.
    """
    result = read_result(adata, key, "programs")
    names = list(result["programs"]["program"])
    if table == "usages":
        return _long({"program": names, "cell": adata.obs_names}, usage=adata.obs[names].to_numpy().T)
    if table == "loadings":
        return _long({"program": names, "names": adata.var_names}, loading=adata.varm[f"{key}_loadings"].T)
    if table == "curve" and table not in result:
        raise KeyError("The number of programs was given. Run cs.tl.programs without n_programs.")
    stored = _stored(result, table, ("programs", "usages", "loadings", "curve"))
    if table == "curve":
        return stored.assign(best=stored["n_programs"] == len(names))
    found = markers(as_table(result, tested_groups(result)))
    own = own_genes(found, _N_TOP)
    return stored.assign(
        n_genes=[int((found["group"] == name).sum()) for name in names],
        top_genes=[", ".join(own.loc[own["group"] == name, "names"]) for name in names],
    )


def own_genes(found: pd.DataFrame, n_genes: int) -> pd.DataFrame:
    """Give each gene to the program in which it scores highest, and keep each program's first."""
    highest = found.sort_values("scores", ascending=False, kind="stable").drop_duplicates("names")
    return highest.sort_values("group", kind="stable").groupby("group", observed=True).head(n_genes)
