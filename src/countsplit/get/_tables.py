"""The tidy tables of the other tools. Each tool's docstring explains its columns."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._store.results import read_result


def agreement(
    adata: AnnData, *, key: str = "agreement", table: Literal["clusters", "confusion"] = "clusters"
) -> pd.DataFrame:
    """Return a table of :func:`~countsplit.tl.agreement`.

    ``"clusters"`` has a row for each ``cluster``. ``"confusion"`` has the ``n_cells`` of each ``cluster``
    and each predicted or new label, its ``match``. An ordering has one row, with its ``correlation``.
    """
    result = read_result(adata, key, "agreement")
    if table == "confusion":
        return _long({"cluster": result["rows"], "match": result["columns"]}, n_cells=result["confusion"])
    if table == "clusters" and "correlation" in result:
        return pd.DataFrame({"column": [result["params"]["groupby"]], "correlation": [result["correlation"]]})
    return _stored(result, table, ("clusters", "confusion"))


def audit(adata: AnnData, *, key: str = "audit") -> pd.DataFrame:
    """Return the tree of :func:`~countsplit.tl.audit`: a row for each node, from the leaves up.

    A node joins the clusters ``first`` and ``second``, and is ``supported`` if they stay apart. ``pvals_adj``
    and ``pvals_gap`` are family-wise, for a difference and a gap between the nearest groups of the two
    sides. ``left`` and ``right`` number the sides as SciPy's linkage does: the clusters, and then the nodes.
    """
    return _stored(read_result(adata, key, "audit"), "nodes", ("nodes",))


def clusters(adata: AnnData, *, key: str = "audit") -> pd.DataFrame:
    """Return the verdicts of :func:`~countsplit.tl.audit`, indexed by cluster.

    Returns
    -------
    A table with these columns:

    ``cluster``, ``n_cells``
        Your label, and its number of cells.
    ``verdict``
        ``"separate"``: it differs from every other cluster, with a gap. ``"different"``: it differs, but no
        gap is shown. ``"not supported"``: there is no evidence that it differs from its nearest cluster.
        ``"too few cells"``: it has fewer than 10, or so few in batches that it shares with others, and is
        neither judged nor merged.
    ``nearest``, ``pvals_adj``
        Its nearest rival, and the family-wise p-value for a difference from that.
    ``pvals_gap``
        The family-wise p-value for a gap to it, or to another neighbour that is shown to be continuous.
    ``recovered``
        The share of its cells that get their own label when predicted from a part of the counts.
    ``supported``, ``n_markers``
        Its group after merging, and the number of genes that are higher in that group. A group
        that is confounded with the batches, or in too few samples, is not tested and has none.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(600, 500, n_types=3)
    >>> cs.tl.audit(adata, "cell_type")
    >>> cs.get.clusters(adata).loc["type_0", "verdict"]
    'separate'
    """
    table = _stored(read_result(adata, key, "audit"), "clusters", ("clusters",))
    return table.set_axis(list(table["cluster"]))


def coefficients(adata: AnnData, *, key: str = "glm") -> pd.DataFrame:
    """Return the coefficients of :func:`~countsplit.tl.glm`: ``coefficient``, gene ``names`` and ``value``.

    Values are on the natural log scale.
    """
    names = read_result(adata, key, "glm")["params"]["coefficients"]
    return _long({"coefficient": names, "names": adata.var_names}, value=adata.varm[f"{key}_coefficients"].T)


def diagnose(
    adata: AnnData, *, key: str = "diagnose", table: Literal["clusters", "genes"] = "clusters"
) -> pd.DataFrame:
    """Return a table of :func:`~countsplit.tl.diagnose`.

    ``"clusters"`` has a row for each ``cluster``. ``"genes"`` has the ``correlations`` and ``scores`` of each
    ``cluster`` and gene (``names``).
    """
    result = read_result(adata, key, "diagnose")
    if table == "genes":
        values = {name: adata.varm[f"{key}_{name}"].T for name in ("correlations", "scores")}
        return _long({"cluster": result["clusters"]["cluster"], "names": adata.var_names}, **values)
    return _stored(result, table, ("clusters", "genes"))


def refine(
    adata: AnnData, *, key: str = "refine", table: Literal["clusters", "merges", "distinctions"] = "clusters"
) -> pd.DataFrame:
    """Return the table of :func:`~countsplit.tl.refine` by ``cluster``, merge or pair of final groups."""
    return _stored(read_result(adata, key, "refine"), table, ("clusters", "merges", "distinctions"))


def rederive(adata: AnnData, *, key: str = "rederive") -> pd.DataFrame:
    """Return how well :func:`~countsplit.tl.rederive` ``recovered`` each ``cluster``, or an ordering."""
    result = read_result(adata, key, "rederive")
    if "clusters" in result:
        return _stored(result, "clusters", ("clusters",))
    return pd.DataFrame({"column": [result["params"]["key"]], "recovered": [result["recovered"]]})


def select(adata: AnnData, *, key: str = "select") -> pd.DataFrame:
    """Return the curve of :func:`~countsplit.tl.select`: a row for each ``value``, and the ``best``."""
    result = read_result(adata, key, "select")
    return _stored(result, "curve", ("curve",)).assign(best=lambda curve: curve["value"] == result["best"])


def stability(
    adata: AnnData,
    *,
    key: str = "stability",
    table: Literal["clusters", "repeats", "markers", "jaccard"] = "clusters",
) -> pd.DataFrame:
    """Return the table of :func:`~countsplit.tl.stability` by ``cluster``, by repeat or by group and gene.

    ``"jaccard"`` has the index of each ``repeat`` and ``cluster``. An ordering has no clusters, and gives its
    repeats in place of both.
    """
    result = read_result(adata, key, "stability")
    if table in ("clusters", "jaccard") and "clusters" not in result:
        table = "repeats"
    if table == "jaccard":
        return _long(
            {"repeat": range(len(result["repeats"])), "cluster": result["clusters"]["cluster"]},
            jaccard=result["jaccard"],
        )
    if table == "markers" and table not in result:
        raise KeyError("No markers were tested. Run cs.tl.stability with markers=True.")
    return _stored(result, table, ("clusters", "repeats", "markers", "jaccard"))


def _stored(result: Mapping[str, Any], table: str, choices: tuple[str, ...]) -> pd.DataFrame:
    if table not in choices:
        raise ValueError(f"table must be one of {list(choices)}, not {table!r}.")
    return result[table].reset_index(drop=True).copy()


def _long(axes: Mapping[str, Any], **matrices: Any) -> pd.DataFrame:
    """Return a row for each entry of matrices whose rows and columns have the names in `axes`."""
    index = pd.MultiIndex.from_product([list(names) for names in axes.values()], names=list(axes))
    return index.to_frame(index=False).assign(**{name: np.ravel(values) for name, values in matrices.items()})
