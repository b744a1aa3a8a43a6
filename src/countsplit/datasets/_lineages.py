"""A simulated branching trajectory with known truth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit.datasets._sampler import CountSampler
from countsplit.datasets._simulate import simulate

_N_STEPS = 100


def simulate_lineages(
    n_cells: int = 1500,
    n_genes: int = 1000,
    *,
    forks: Sequence[float] = (0.4,),
    gene_share: float = 0.08,
    logfoldchange: float = 2.5,
    depth: float = 2000.0,
    n_batches: int = 1,
    rng: int | np.random.Generator = 0,
) -> AnnData:
    """Simulate cells that develop from one start into several lineages.

    Each branch has genes of its own, which rise or fall along it and then stay. All else is as in
    :func:`~countsplit.datasets.simulate`.

    Parameters
    ----------
    n_cells, n_genes
        Shape of the result.
    forks
        For each further lineage, the time from 0 to 1 at which it leaves the first.
    gene_share, logfoldchange
        The share of genes that change along each branch, and by how much, as an absolute log2 fold change.
    depth
        Expected counts per cell at the start.
    n_batches
        Number of batches or donors.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with counts in ``X``, and these slots:

    ``obs["true_time"]``, ``obs["true_branch"]``
        Time from 0 to 1, and the lineages that share the cell's branch, such as ``"A+B"`` or ``"B"``.
    ``obs["stage"]``, ``obs["batch"]``
        ``"stem"`` in the first tenth of the time, ``"mature A"`` and so on in the last, and otherwise
        ``"intermediate"``; and the batch.
    ``varm["true_logfoldchanges"]``
        Table of genes by branches.

    Examples
    --------
    >>> import countsplit as cs
    >>> list(cs.datasets.simulate_lineages(300, 200).obs["true_branch"].cat.categories)
    ['A', 'A+B', 'B']
    """
    starts = np.append(0.0, forks)
    if len(starts) > 26 or not np.all((starts >= 0) & (starts <= 0.9)):
        raise ValueError(f"`forks` must be at most 25 times between 0 and 0.9, not {forks!r}.")
    rng = np.random.default_rng(rng)
    adata = simulate(n_cells, n_genes, n_types=1, depth=depth, n_batches=n_batches, rng=rng)
    names, times = (
        np.array([chr(ord("A") + place) for place in range(len(starts))]),
        np.arange(_N_STEPS) + 0.5,
    )
    on_first = times / _N_STEPS < np.append(1, forks)[:, None]
    shared = ["+".join(names[step]) for step in on_first.T]
    branches, codes = np.unique(np.where(on_first, shared, names[:, None]), return_inverse=True)
    on_branch = codes.reshape(on_first.shape)[..., None] == np.arange(len(branches))
    progress = on_branch.cumsum(axis=1) / on_branch.sum(axis=1).max(axis=0)
    if not 0 <= gene_share * len(branches) <= 1:
        raise ValueError(f"`gene_share` must lie between 0 and 1 / {len(branches)}, the number of branches.")
    ranks = rng.permutation(n_genes) - round(gene_share * n_genes) * np.arange(len(branches))[:, None]
    changes = rng.choice([-1.0, 1.0], n_genes) * logfoldchange
    effects = np.where((ranks >= 0) & (ranks < round(gene_share * n_genes)), changes, 0.0)

    obs, var, time = adata.obs, adata.var, adata.obs["true_time"].to_numpy()
    fates = rng.integers(len(names), size=n_cells)
    states = fates * _N_STEPS + (time * _N_STEPS).astype(int)
    folds = (
        progress.reshape(-1, 1, len(branches)) @ effects + adata.varm["true_batch_logfoldchanges"].T.values
    )
    sampler = CountSampler(
        int(rng.integers(2**63)),
        var["true_mean"].to_numpy() * np.exp2(folds),
        np.tile(var["true_theta"], (len(folds), 1)),
        np.zeros(n_genes),
        states,
        obs["batch"].cat.codes.to_numpy(np.int64),
        obs["true_size_factor"].to_numpy(copy=True),
        time.copy(),
    )
    stages = np.select(
        [time < 0.1, time < 0.9], ["stem", "intermediate"], np.char.add("mature ", names)[fates]
    )
    truth = {"true_branch": pd.Categorical(branches[codes.ravel()[states]]), "stage": pd.Categorical(stages)}
    return AnnData(
        sampler.in_memory(),
        obs=obs[["true_time", "true_size_factor", "batch"]].assign(**truth),
        var=var[["true_mean", "true_theta"]].copy(),
        varm={"true_logfoldchanges": pd.DataFrame(effects.T, var.index, branches.tolist())},
    )
