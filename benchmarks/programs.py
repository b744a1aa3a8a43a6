"""Calibration, recovery and speed of `tl.programs`.

python benchmarks/programs.py {calibration,leak,number,speed} [--runs N] [--only TEXT]

`speed` needs cnmf, and COUNTSPLIT_DATA for its real data.
"""

import argparse
import contextlib
import io
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
from measure import measure
from scipy import sparse
from threadpoolctl import threadpool_limits

import countsplit as cs
from countsplit._core.programs.factors import factorise


def planted(n_programs, seed, n_cells=600, n_genes=500, *, fold=6.0, n_samples=0, sample_sd=0.2):
    """Simulate cells that mix programs. Each raises 30 genes of its own `fold` times; the others are null.

    Depth goes with the first program. Samples shift every gene, and so does each program within a sample.
    """
    rng = np.random.default_rng([seed, n_programs])
    usages = rng.dirichlet(np.full(n_programs, 0.3), n_cells)
    owners = np.full(n_genes, -1)
    if n_programs > 1:
        owners[: 30 * n_programs] = np.arange(n_programs).repeat(30)
    loadings = np.where(owners == np.arange(n_programs)[:, None], fold, 1.0) * rng.lognormal(
        -0.7, 1.3, n_genes
    )
    samples = np.arange(n_cells) % max(n_samples, 1)
    shifts = rng.normal(0, sample_sd * bool(n_samples), (2, max(n_samples, 1), n_programs, n_genes))
    by_sample = loadings * np.exp(shifts[0, :, :1] + shifts[1])
    sizes = rng.lognormal(0.5 * (usages[:, 0] - usages[:, 0].mean()), 0.4)
    means = sizes[:, None] * np.einsum("ck,ckg->cg", usages, by_sample[samples])
    theta = np.exp(rng.uniform(0, np.log(20), n_genes))
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(rng.gamma(theta, means / theta)), dtype=np.float32))
    adata.obs["sample"], adata.var["owner"], adata.obsm["truth"] = pd.Categorical(samples), owners, usages
    return adata


def run(adata, holdout="counts", **options):
    if holdout == "counts":
        cs.pp.split(adata, n_jobs=1)
    cs.tl.programs(adata, holdout=holdout, n_jobs=1, **options)
    return adata


def with_truth(adata):
    """Return the tests, with each gene's true program and tested counts."""
    counts = adata.layers.get("test", adata.X)
    truth = adata.var[["owner"]].assign(total=np.ravel(counts.sum(axis=0)))
    return cs.get.results(adata, key="programs").join(truth, on="names")


def rates(tables):
    """Return the shares of small null p-values, false discoveries, and how pure the top genes are."""
    nulls = pd.concat([table[(table["owner"] < 0) & (table["total"] >= 20)] for table in tables])["pvals"]
    found = [table[table["pvals_adj"] < 0.05] for table in tables]
    row = {"p<0.05": (nulls < 0.05).mean(), "p<0.001": (nulls < 0.001).mean()}
    if (tables[0]["owner"] < 0).all():
        return row | {"runs with a discovery": f"{sum(len(one) > 0 for one in found)} of {len(found)}"}
    tops = [rows["owner"].head(10) for table in tables for _, rows in table.groupby("group", observed=True)]
    return row | {
        "false share": np.mean([(one["owner"] < 0).sum() / max(len(one), 1) for one in found]),
        "own top 10": np.mean(
            [top[top >= 0].value_counts().max() / 10 if top.max() >= 0 else 0 for top in tops]
        ),
    }


SCENARIOS = {
    "noise, 3 forced": (partial(planted, 1), {"n_programs": 3}),
    "noise 2,000 x 100, 3 forced": (partial(planted, 1, n_cells=2000, n_genes=100), {"n_programs": 3}),
    "4 programs": (partial(planted, 4), {}),
    "3 programs, 400 x 250": (partial(planted, 3, n_cells=400, n_genes=250), {}),
    "4 programs, 7 forced": (partial(planted, 4), {"n_programs": 7}),
    "4 programs, 8 samples": (partial(planted, 4, n_samples=8), {"n_programs": 4, "sample_key": "sample"}),
    "4 programs, 8 samples, no sample_key": (partial(planted, 4, n_samples=8), {"n_programs": 4}),
}


def show(name, row):
    print(
        name,
        *(
            f"{key} {value:.2%}" if isinstance(value, float) else f"{key} {value}"
            for key, value in row.items()
        ),
        sep=" | ",
        flush=True,
    )


def calibration(runs, only, holdouts=("counts", "genes")):
    for name, (make, options) in SCENARIOS.items():
        for holdout in holdouts:
            if only in (label := f"{name}; {holdout}"):
                show(label, rates([with_truth(run(make(seed), holdout, **options)) for seed in range(runs)]))


def leak(runs, only):
    """Take each panel's usages from the loadings of all genes, cut down to the other panels."""

    def cut_down(features, sample, panels, usages):
        loadings = factorise(sample, usages.shape[1], features.seed)
        masks = panels[features.genes] != np.unique(panels)[:, None]
        return features.usages([loadings * mask for mask in masks]), np.full(len(loadings), np.nan)

    with mock.patch("countsplit._core.programs.panels.panel_usages", cut_down):
        calibration(runs, only, ["genes"])


def number(runs, only):
    for n_programs, fold in ((1, 1.0), (2, 6.0), (4, 6.0), (8, 6.0), (4, 4.0), (4, 3.0)):
        for holdout in ("counts", "genes"):
            if only in (label := f"{n_programs} programs, {fold:g}-fold; {holdout}"):
                fits = (run(planted(n_programs, seed, fold=fold), holdout) for seed in range(runs))
                chosen = pd.Series([len(adata.uns["programs"]["programs"]) for adata in fits])
                show(label, {"chosen": chosen.value_counts().sort_index().to_dict()})


def with_cnmf(adata, ranks, chosen, n_starts):
    """Follow cNMF's workflow: starts at each rank, its curve, and the consensus with gene scores."""
    from cnmf import cNMF

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        adata.write_h5ad(path := f"{folder}/counts.h5ad")
        model = cNMF(output_dir=folder, name="peer")
        model.prepare(
            path, components=ranks, n_iter=n_starts, seed=1, num_highvar_genes=min(2000, adata.n_vars)
        )
        model.factorize()
        model.combine()
        model.k_selection_plot(close_fig=True)
        model.consensus(chosen, density_threshold=2.0, show_clustering=False)


def with_sklearn(adata, ranks):
    """Fit each rank once to 2,000 scaled variable genes. This chooses nothing, and tests no gene."""
    import scanpy as sc
    from sklearn.decomposition import NMF

    logs = adata.copy()
    sc.pp.normalize_total(logs)
    sc.pp.log1p(logs)
    sc.pp.highly_variable_genes(logs, n_top_genes=min(2000, adata.n_vars))
    scaled = sc.pp.scale(adata[:, logs.var["highly_variable"]].X.astype(float), zero_center=False)
    for rank in ranks:
        NMF(rank, random_state=0).fit(scaled)


def speed(runs, only):
    """Give the peers the ranks that we tried. `runs` is cNMF's number of starts, whose default is 100."""
    warnings.simplefilter("ignore")
    for holdout in ("counts", "genes"):
        run(planted(3, 0), holdout)
    for name in (name for name in ("kang_conditions", "pbmc3k_raw") if only in name):
        adata = ad.read_h5ad(Path(os.environ["COUNTSPLIT_DATA"]) / f"{name}.h5ad")
        adata = adata[:, np.ravel((adata.X > 0).sum(axis=0)) >= 3].copy()
        adata.X = sparse.csr_matrix(adata.X, dtype=np.float32)
        ours, by_genes = adata.copy(), adata.copy()
        seconds = {"split and programs": measure(partial(run, ours)).cpu_seconds}
        seconds["genes held out"] = measure(partial(run, by_genes, "genes")).cpu_seconds
        chosen, ranks = (
            len(cs.get.programs(ours)),
            list(cs.get.programs(ours, table="curve")["n_programs"])[1:],
        )
        seconds["scikit-learn"] = measure(partial(with_sklearn, adata, ranks)).cpu_seconds
        show(
            f"{name} {adata.shape}, {chosen} programs ({len(cs.get.programs(by_genes))} with genes held out)",
            {key: f"{value:.1f} s" for key, value in seconds.items()},
        )
        print(cs.get.programs(ours).to_string())
        peer = measure(partial(with_cnmf, adata, ranks, chosen, runs))
        show(name, {f"cNMF, {runs} starts at ranks 2 to {ranks[-1]}": f"{peer.cpu_seconds:.1f} s"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    studies = {study.__name__: study for study in (calibration, leak, number, speed)}
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        studies[arguments.study](arguments.runs, arguments.only)
