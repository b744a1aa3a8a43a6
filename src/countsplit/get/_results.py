from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from countsplit._store.inputs import as_names, read_symbols
from countsplit._store.marker_table import TESTS, as_table, tested_groups
from countsplit._store.results import read_result, stored_results


def results(
    adata: AnnData,
    *,
    key: str | None = None,
    groups: str | Sequence[str] | None = None,
    within: str | Sequence[str] | None = None,
    pval_cutoff: float | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Return test results as one tidy table, by group and then by falling score.

    Like every result, it is refused once the object has been split again or its labels have changed.

    Parameters
    ----------
    adata
        An object after :func:`~countsplit.tl.rank_genes_groups`, :func:`~countsplit.tl.glm`,
        :func:`~countsplit.tl.audit`, :func:`~countsplit.tl.lineages` or :func:`~countsplit.tl.programs`.
    key
        Their ``key_added``. By default the first test under its default key, in the order above.
    groups
        The groups or terms to return; all by default.
    within
        For a test with ``within``, the levels to return; all by default.
    pval_cutoff
        Keep the rows whose ``pvals_adj`` is below this.
    gene_symbols
        A column of ``var`` to put beside ``names``.

    Returns
    -------
    A table with these columns:

    ``within``, ``group``, ``names``
        The level, if the test had ``within``; the group, term or contrast; and the gene.
    ``scores``
        The p-value as a signed normal deviate. It keeps ranking genes whose p-values underflow to 0.
    ``logfoldchanges``, ``ci_low``, ``ci_high``
        The log2 fold change and its 95% interval.
    ``pvals``, ``pvals_adj``
        The two-sided p-value, and its adjustment by the test's ``adjust``.
    ``unbounded``
        One side has no counts. The fold change is then a finite stand-in, as if it had half a count.
    ``pct_nz_group``, ``pct_nz_reference``, ``mean_group``, ``mean_reference``
        For groups, the share of cells with a count and the mean count, in the counts that were tested.
    ``specificity``
        For groups, from -1 to 1: how far the gene exceeds the highest other group, times the root of
        ``pct_nz_group``. Plots, the report and the command line list the most specific markers first.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 200)
    >>> cs.pp.split(adata)
    >>> cs.tl.cluster(adata, method="kmeans", n_clusters=3)
    >>> cs.tl.rank_genes_groups(adata, "train_cluster")
    >>> cs.get.results(adata, groups="0").shape
    (200, 14)
    """
    if key is None:
        available = stored_results(adata, *TESTS)
        key = next((tool for tool in TESTS if tool in available), TESTS[0])
    stored = read_result(adata, key, *TESTS)
    tested = tested_groups(stored)
    chosen = tested if groups is None else list(dict.fromkeys(as_names(groups)))
    if (tested and not chosen) or set(chosen) - set(tested):
        raise KeyError(f"groups={groups!r} are not all among those tested: {tested}.")
    table = as_table(stored, chosen)
    if within is not None:
        levels = list(table["within"].unique()) if "within" in table else []
        if set(as_names(within)) - set(levels):
            raise KeyError(f"within={within!r} are not all among the levels that were tested: {levels}.")
        table = table[table["within"].isin(as_names(within))]
    if pval_cutoff is not None:
        table = table[table["pvals_adj"] < pval_cutoff]
    table = table.reset_index(drop=True)
    if gene_symbols is not None:
        symbols = read_symbols(adata, gene_symbols, table["names"])
        table.insert(
            list(table).index("names") + 1, "symbols" if gene_symbols in table else gene_symbols, symbols
        )
    return table
