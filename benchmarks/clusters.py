"""Measure tl.select, tl.refine and tl.stability against known truth, and time them.

OMP_NUM_THREADS=1 python benchmarks/clusters.py [--runs 20] [--data FOLDER] [PART ...]

All data are simulated, except in the part "real", which reads hek293t, ercc_zheng, pbmc3k_raw,
zheng_sorted_pbmc, kang_5donors and paul15 as h5ad files from FOLDER (or $COUNTSPLIT_DATA).
"""

import argparse
import os
import time
import timeit
from functools import partial
from itertools import product
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import countsplit as cs

LABELS, REFINED = "train_cluster", "train_cluster_refined"
MODES = ("different", "discrete")
simulate = partial(cs.datasets.simulate, n_cells=1000, n_genes=1000)


def report(name, outcomes):
    print(f"  {name}: {np.count_nonzero(outcomes)} of {len(outcomes)}", flush=True)


def clustered(adata, seed, n_clusters=10, **split_options):
    cs.pp.split(adata, rng=seed, **split_options)
    cs.tl.cluster(adata, method="kmeans", n_clusters=n_clusters, rng=seed)
    return adata


def n_refined(adata, require="different"):
    cs.tl.refine(adata, LABELS, require=require)
    return adata.obs[REFINED].nunique()


def chosen(adata, **options):
    cs.tl.select(adata, **options)
    return adata.uns["select"]["best"]


def selection(options):
    """Count the runs in which select finds the truth, from the train layer of 1,000 cells by 1,000 genes."""
    for k in (1, 3, 5):
        rows = []
        for seed in range(options.runs):
            adata = simulate(n_types=k, rng=seed)
            cs.pp.split(adata, rng=seed)
            cs.tl.cluster(adata, resolution=chosen(adata, over="resolution"))
            rows.append(
                {
                    "n_clusters": chosen(adata) == k,
                    "resolution": adata.obs[LABELS].nunique() == k,
                    "n_pcs": chosen(adata, over="n_pcs") == k - 1,
                    "squared error": chosen(adata, values=range(1, 8), criterion="squared_error") == k,
                    "strength": chosen(adata, values=range(1, 8), criterion="prediction_strength") == k,
                }
            )
        for name, outcomes in pd.DataFrame(rows).items():
            report(f"K = {k}, {name}", outcomes)


def neufeld_counts(n_cells, n_genes, k, beta, tau, rng):
    """Simulate as Neufeld et al. (2023) do. Return the counts and the true theta."""
    types, block = np.arange(n_cells) % k, np.arange(n_genes) // (n_genes // 20)
    means = np.exp(rng.normal(size=n_genes) + beta * ((types[:, None] == block) & (block < k - 1)))
    theta = means.mean(axis=0) / tau
    return rng.negative_binomial(theta, theta / (theta + means)), theta


def ten_fold_choice(counts, theta, values, rng):
    """Run their ten-fold method, with the true theta and scikit-learn's k-means."""
    shares = rng.gamma(theta[:, None] / 10, size=(*counts.shape, 10)) + 1e-300
    folds = rng.multinomial(counts, shares / shares.sum(axis=-1, keepdims=True))
    losses = np.zeros(len(values))
    for test, (place, k) in product(np.moveaxis(folds, -1, 0), enumerate(values)):
        train = counts - test
        labels = KMeans(k, n_init=5, random_state=0).fit_predict(np.log1p(train))
        means = np.array([train[labels == label].mean(axis=0) for label in range(k)])
        losses[place] += np.mean((np.log1p(test / 0.1) - np.log1p(means[labels] / 0.9)) ** 2)
    return values[losses.argmin()]


def published(options):
    """Count the runs with the true K, on the published set-ups of 500 cells by 40 genes."""
    rows, values = [], range(1, 8)
    seeds = range(100, 100 + max(options.runs // 10, 1))  # apart from those that the defaults were chosen on
    for k, beta, tau, seed in product((1, 3, 5), range(1, 11), (1, 5), seeds):
        rng = np.random.default_rng([k, beta, tau, seed])
        counts, theta = neufeld_counts(500, 40, k, beta, tau, rng)
        rows.append(
            {
                "case": "K = 1" if k == 1 else "K > 1, beta " + ("1 to 2" if beta < 3 else "3 to 10"),
                "published": ten_fold_choice(counts, theta, values, rng) == k,
                "defaults": chosen(anndata.AnnData(counts), values=values, rng=seed) == k,
            }
        )
    table = pd.DataFrame(rows).assign(runs=1).groupby("case").sum()
    print(pd.concat([table, table.sum().to_frame("all").T]).to_string(), flush=True)
    outcomes = []
    for k, tau, seed in product((1, 3, 5), (1, 5), seeds):
        counts, _ = neufeld_counts(1000, 1000, k, 1.5, tau, np.random.default_rng([k, tau, seed]))
        outcomes.append(chosen(anndata.AnnData(counts), rng=seed) == k)
    report("1,000 by 1,000, beta 1.5, defaults", outcomes)


def weak(options):
    """Count the runs with the true K where the published set-ups are hardest, for both methods."""
    rows, values = [], range(1, 8)
    for k, beta, tau, seed in product((3, 5), (1.5, 2, 2.5), (1, 5), range(200, 200 + options.runs // 4)):
        rng = np.random.default_rng([k, int(2 * beta), tau, seed])
        counts, theta = neufeld_counts(500, 40, k, beta, tau, rng)
        ours = chosen(anndata.AnnData(counts), values=values, rng=seed)
        rows.append({"published": ten_fold_choice(counts, theta, values, rng) == k, "defaults": ours == k})
    for name, outcomes in pd.DataFrame(rows).items():
        report(name, outcomes)


def small_noise(options):
    """Count the runs in which select finds one cluster in noise of few genes."""
    cases = {
        "500 cells by 40 genes": {"n_cells": 500, "n_genes": 40, "depth": 100},
        "100 cells by 30 genes": {"n_cells": 100, "n_genes": 30, "depth": 50},
        "2,000 by 200, 30 counts a cell": {"n_cells": 2000, "n_genes": 200, "depth": 30},
        "2,000 by 40, depths spread 50-fold": {"n_cells": 2000, "n_genes": 40, "depth": 100, "depth_sd": 1.0},
    }
    for name, data in cases.items():
        runs = (simulate(n_types=1, rng=seed, **data) for seed in range(options.runs))
        report(name, [chosen(adata, values=range(1, 5)) == 1 for adata in runs])


def keeps_rare_type(adata, key):
    rare = adata.obs["cell_type"] == "type_2"
    home = adata.obs[key] == adata.obs[key][rare].mode()[0]
    return (rare & home).sum() / (rare | home).sum() > 0.5


def refinement(options):
    """Count the runs in which refine returns the truth, from 10 k-means clusters."""
    seeds = range(options.runs)
    for k in (1, 3, 5):
        runs = [clustered(simulate(n_types=k, rng=seed), seed) for seed in seeds]
        for require in MODES:
            report(f"K = {k}, {require}", [n_refined(adata, require) == k for adata in runs])
    runs = [
        clustered(simulate(n_cells=2000, proportions=[50, 49, 1], logfoldchange=3, rng=seed), seed)
        for seed in seeds
    ]
    report("a type of 1% has a cluster to begin with", [keeps_rare_type(adata, LABELS) for adata in runs])
    for require in MODES:
        kept = [n_refined(adata, require) > 1 and keeps_rare_type(adata, REFINED) for adata in runs]
        report(f"a type of 1% is kept, {require}", kept)
    gradient = partial(simulate, n_cells=2000, n_types=1, gradient_share=0.2, gradient_logfoldchange=3)
    runs = [clustered(gradient(rng=seed), seed) for seed in seeds]
    report("a gradient stays in pieces, different", [n_refined(adata) > 1 for adata in runs])
    report("a gradient is one population, discrete", [n_refined(adata, "discrete") == 1 for adata in runs])


def noise(options):
    """Count the runs that keep any split of pure noise."""
    cases = {
        "2 clusters": ({}, {"n_clusters": 2}),
        "10 clusters": ({}, {}),
        "500 cells by 40 genes": ({"n_cells": 500, "n_genes": 40, "depth": 100}, {"n_clusters": 2}),
        "depths spread 50-fold": ({"depth_sd": 1.0}, {"n_clusters": 4}),
        "5,000 cells, theta 2 split as 4": ({"n_cells": 5000, "theta": 2}, {"theta": 4, "n_clusters": 4}),
        "theta 2 split as Poisson": ({"theta": 2}, {"model": "poisson", "n_clusters": 4}),
    }
    for name, (data, split) in cases.items():
        runs = (clustered(simulate(n_types=1, rng=s, **data), s, **split) for s in range(3 * options.runs))
        report(name, [n_refined(adata) > 1 for adata in runs])


def null_genes(adata):
    changed = adata.varm["true_logfoldchanges"].to_numpy().any(axis=1)
    return adata.var_names[~changed & (np.ravel(adata.layers["test"].sum(axis=0)) >= 20)]


def report_calibration(name, tables):
    """Report null genes. A run has a discovery if Benjamini-Hochberg among them finds one in a group."""
    from scipy.stats import false_discovery_control

    if not tables:
        print(f"  {name}: nothing to test")
        return
    pvalues = pd.concat(tables)["pvals"]
    first = [table["pvals"][table["group"] == table["group"].iloc[0]] for table in tables]
    print(f"  {name}: p < 0.05 in {(pvalues < 0.05).mean():.2%}, p < 0.001 in {(pvalues < 0.001).mean():.3%}")
    report(
        "  runs with a discovery in the first group", [false_discovery_control(p).min() < 0.05 for p in first]
    )


def markers(options):
    """Null genes tested between the survivors of refine, and combined by stability."""
    cases = {
        "3 clear types": ({"n_types": 3}, 10),
        "2 types near the limit of detection": ({"n_types": 2, "logfoldchange": 0.55}, 4),
    }
    for name, (data, n_clusters) in cases.items():
        tables = []
        for seed in range(3 * options.runs):
            adata = clustered(simulate(rng=seed, **data), seed, n_clusters)
            if n_refined(adata) > 1:
                cs.tl.rank_genes_groups(adata, REFINED)
                table = cs.get.results(adata)
                tables.append(table[table["names"].isin(null_genes(adata))])
        report_calibration(f"after refine, {name} ({len(tables)} runs with survivors)", tables)


def stability(options):
    """Check combined p-values over 10 splits, and how stable true and false clusters look."""
    cases = {
        "3 types": ({"n_types": 3}, 3),
        "noise cut in 2": ({"n_types": 1}, 2),
        "noise of 40 genes cut in 2": ({"n_types": 1, "n_genes": 40, "depth": 100}, 2),
    }
    for name, (data, n_clusters) in cases.items():
        tables, aris, found = [], [], []
        for seed in range(options.runs):
            adata = clustered(simulate(n_cells=600, rng=seed, **data), seed, n_clusters)
            cs.tl.stability(adata, LABELS, rng=seed)
            table = adata.uns["stability"]["markers"]
            tables.append(table[table["names"].isin(null_genes(adata))])
            aris.append(adata.uns["stability"]["repeats"]["ari"].mean())
            hits = table["names"][table["pvals_adj"] < 0.05]
            found += list(adata.var_names[adata.varm["true_logfoldchanges"].any(axis=1)].isin(hits))
        report_calibration(f"{name}, mean ARI {np.mean(aris):.2f}", tables)
        if found:
            report("  true markers found", found)


def types_apart(adata, column):
    """Tell whether most cells of each type lie in a group of their own."""
    return pd.crosstab(adata.obs[column], adata.obs[REFINED]).idxmax(axis=1).is_unique


def markers_apart(adata, genes):
    """Tell whether the train clusters that detect these genes most often end in different groups."""
    homes = (adata[:, genes].to_df() > 0).groupby(adata.obs[LABELS], observed=True).mean().idxmax()
    return adata.uns["refine"]["clusters"].set_index("cluster")["refined"][homes].is_unique


REAL = {
    "hek293t": {"one group of 10 cells or more": lambda a: (a.obs[REFINED].value_counts() >= 10).sum() == 1},
    "ercc_zheng": {},
    "pbmc3k_raw": {
        "NK and CD4 T apart": partial(markers_apart, genes=["GZMB", "CCR7"]),
        "dendritic cells and monocytes apart": partial(markers_apart, genes=["FCER1A", "S100A8"]),
        "platelets, B, T and monocytes apart": partial(
            markers_apart, genes=["PPBP", "MS4A1", "CCR7", "S100A8"]
        ),
    },
    "zheng_sorted_pbmc": {
        "sorted types apart": partial(types_apart, column="subpop"),
    },
    "kang_5donors": {"cell types apart": partial(types_apart, column="cell_type")},
    "paul15": {},
}


def real(options):
    """Default Leiden clusters of real data, before and after refinement."""
    if options.data is None:
        print("  not run: pass --data")
        return
    for name, checks in REAL.items():
        adata, rows = anndata.read_h5ad(Path(options.data) / f"{name}.h5ad"), []
        for seed in range(100, 100 + options.runs):
            cs.pp.split(adata, rng=seed)
            cs.tl.cluster(adata, rng=seed, batch_key="donor" if "donor" in adata.obs else None)
            rows.append({"leiden": adata.obs[LABELS].nunique()} | {m: n_refined(adata, m) for m in MODES})
            rows[-1] |= {question: check(adata) for question, check in checks.items()}
        table = pd.DataFrame(rows)
        print(f"  {name}: {table.drop(columns=list(checks)).to_dict('list')}", flush=True)
        for question in checks:
            report(f"  {question}", table[question])


def timing(options):
    """CPU seconds of one call, for 3,000 cells by 2,000 genes of 8 types."""
    # A first call also imports libraries and loads kernels.
    time_calls(simulate(n_cells=200, n_genes=300, n_types=8))
    for name, seconds in time_calls(simulate(n_cells=3000, n_genes=2000, n_types=8)).items():
        print(f"  {name}: {seconds:.2f}", flush=True)


def time_calls(adata):
    cs.pp.split(adata)
    resolutions = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0)
    calls = {
        "ten clusterings": lambda: [cs.tl.cluster(adata, resolution=value) for value in resolutions],
        "one clustering": lambda: cs.tl.cluster(adata),
        "select, 10 resolutions": lambda: cs.tl.select(adata, over="resolution", values=resolutions),
        "select, 13 numbers of clusters": lambda: cs.tl.select(adata, over="n_clusters"),
        "select, 18 numbers of components": lambda: cs.tl.select(adata, over="n_pcs"),
        "stability, 10 repeats with markers": lambda: cs.tl.stability(adata, LABELS),
        "one k-means into 40 clusters": lambda: cs.tl.cluster(adata, method="kmeans", n_clusters=40),
        "refine those 40": lambda: cs.tl.refine(adata, LABELS),
        "refine those 40, discrete": lambda: cs.tl.refine(adata, LABELS, require="discrete"),
    }
    return {name: timeit.timeit(call, timer=time.process_time, number=1) for name, call in calls.items()}


PARTS = {
    part.__name__: part
    for part in (selection, published, weak, small_noise, refinement, noise, markers, stability, real, timing)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--runs", type=int, default=20, help="scales the number of runs of every part")
    parser.add_argument("--data", default=os.environ.get("COUNTSPLIT_DATA"), metavar="FOLDER")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {sorted(unknown)}")
    for part in arguments.parts or PARTS:
        print(f"{part}: {PARTS[part].__doc__}", flush=True)
        PARTS[part](arguments)
