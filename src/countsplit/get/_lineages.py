from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._docs import shared_parameters
from countsplit._store.inputs import as_names, gene_positions
from countsplit._store.results import read_result


@shared_parameters
def lineages(
    adata: AnnData,
    *,
    key: str = "lineages",
    genes: str | Sequence[str] | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Return the lineages of :func:`~countsplit.tl.lineages`, or the curves of some genes along them.

    The tests are in :func:`~countsplit.get.results`, and each cell's time and weights in ``obs``.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.lineages`.
    $key
    genes
        The genes whose curves to return.
    $gene_symbols

    Returns
    -------
    Without `genes`, a row for each ``lineage``: its ``n_cells``, the shared ones included, its ``end_time``,
    and after a fit with ``groupby`` the most common label at its ``end``. With them, the fitted ``mean`` of
    the tested counts in a cell of average size, by gene (``names``), ``lineage`` and ``time``.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate_lineages(600, 500)
    >>> cs.pp.split(adata)
    >>> cs.tl.lineages(adata, groupby="stage", root="stem", tests="ends")
    >>> sorted(cs.get.lineages(adata)["end"])
    ['mature A', 'mature B']
    """
    result = read_result(adata, key, "lineages")
    if genes is None:
        return result["lineages"].reset_index(drop=True).copy()
    if f"{key}_coefficients" not in adata.varm:
        raise KeyError("No genes were fitted along these lineages. Run cs.tl.lineages with some tests.")
    names, stations = as_names(genes), result["stations"].reset_index(drop=True)
    fitted = adata.varm[f"{key}_coefficients"][gene_positions(adata, names, gene_symbols)]
    table = pd.DataFrame({"names": names}).merge(stations, how="cross")
    return table.assign(mean=np.exp(fitted @ result["splines"].T).ravel())
