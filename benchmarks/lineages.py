"""Recovery, calibration and speed of `tl.lineages`: python benchmarks/lineages.py trees|nulls|other|speed."""

import argparse
import os
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from measure import measure
from own_labels import kmeans
from scenarios import noise

import countsplit as cs
from countsplit._core.de.adjustment import adjust_pvalues

simulate = cs.datasets.simulate_lineages
FROM_STEM = {"groupby": "stage", "root": "stem"}
TREES = {
    "a line": {"forks": ()},
    "a fork": {},
    "a fork, 300 cells": {"n_cells": 300},
    "a fork at the root": {"forks": (0,)},
    "a late fork": {"forks": (0.75,)},
    "a weak fork": {"logfoldchange": 1.2},
    "two forks": {"forks": (0.3, 0.6)},
    "four forks": {"forks": (0.2, 0.2, 0.45, 0.7), "n_cells": 3000},
}


def fit(adata, holdout, **options):
    if holdout == "counts":
        cs.pp.split(adata)
    cs.tl.lineages(adata, holdout=holdout, **options)


def trees(n_runs):
    for name, options in TREES.items():
        right, correlations = 0, []
        for seed in range(100, 100 + n_runs):
            adata = simulate(**options, rng=seed)
            fit(adata, "counts", tests=(), **FROM_STEM)
            right += len(cs.get.lineages(adata)) == len(options.get("forks", [0])) + 1
            correlations.append(adata.obs["lineages_time"].corr(adata.obs["true_time"], "spearman"))
        print(f"| {name} | {right} of {n_runs} | {np.median(correlations):.2f} |", flush=True)


def pure_noise(seed):
    return noise(np.random.default_rng(seed), 600, 200), {"n_lineages": 2}


def ends_from_all_counts(seed):
    """Let clusters that saw the test counts name the root and an end."""
    adata = noise(np.random.default_rng(seed), 600, 200)
    adata.obs["own"] = kmeans(adata, 3).rename_categories(str)
    return adata, {"groupby": "own", "root": "0", "ends": ["1"]}


def fork(seed):
    return simulate(800, 300, gene_share=0.1, logfoldchange=3, rng=seed), FROM_STEM


def false_fork(seed):
    return simulate(800, 300, forks=(), gene_share=0.2, rng=seed), FROM_STEM | {"n_lineages": 2}


def donors(seed):
    adata = simulate(1200, 300, gene_share=0.1, logfoldchange=3, n_batches=6, rng=seed)
    return adata, FROM_STEM | {"batch_key": "batch", "sample_key": "batch"}


NULLS = {
    "noise": pure_noise,
    "noise, root and end from clusters of all counts": ends_from_all_counts,
    "flat genes beside a fork": fork,
    "flat genes beside a line, cut into two lineages": false_fork,
    "flat genes beside a fork, 6 donors": donors,
}


def null_table(adata):
    """Return the tests of the genes that change nowhere, adjusted among themselves."""
    effects = adata.varm.get("true_logfoldchanges", np.zeros((adata.n_vars, 1)))
    flat = adata.var_names[~np.any(effects, axis=1)]
    table = cs.get.results(adata, key="lineages").pivot(index="group", columns="names", values="pvals")[flat]
    return table.loc[:, adata[:, flat].X.sum(axis=0).A1 >= 40].to_numpy(), adjust_pvalues(table.to_numpy())


def nulls(n_runs, only):
    for name, make in NULLS.items():
        for holdout in ("counts", "genes") if only in name else ():
            pvalues, n_false, n_refused = [], 0, 0
            for seed in range(n_runs):
                adata, options = make(seed)
                try:
                    fit(adata, holdout, **options)
                except ValueError:
                    n_refused += 1
                    continue
                raw, adjusted = null_table(adata)
                pvalues.append(raw.ravel())
                n_false += adjusted.min() < 0.05
            shares = [np.mean(np.concatenate(pvalues) < level) for level in (0.05, 0.001)]
            runs = f"{n_false} of {n_runs - n_refused}"
            print(f"| {name} | {holdout} | {shares[0]:.1%} | {shares[1]:.2%} | {runs} |", flush=True)


def other_branch(n_runs):
    """Test, along one lineage, the genes that change only along the other."""
    pvalues = {"association": [], "end vs start": []}
    for seed in range(n_runs):
        adata = simulate(3000, 500, rng=seed)
        fit(adata, "counts", ends=["mature A", "mature B"], tests=list(pvalues), **FROM_STEM)
        table, truth = (
            cs.get.results(adata).set_index(["group", "names"])["pvals"],
            adata.varm["true_logfoldchanges"],
        )
        for kind, found in pvalues.items():
            for lineage, other in enumerate("BA"):
                found += list(table[f"{kind}: {lineage}"][truth.index[truth[other] != 0]])
    for kind, found in pvalues.items():
        print(f"| {kind} | {np.mean(np.less(found, 0.05)):.1%} | {np.mean(np.less(found, 0.001)):.2%} |")


def speed(n_genes=60):
    """Time tradeSeq's recipe in statsmodels, one fit and Wald tests for each gene, on a sample of genes."""
    import statsmodels.api as sm
    from formulaic import model_matrix

    sets = {"simulated, 20,000 x 5,000": (simulate(20_000, 5000, rng=7), FROM_STEM)}
    if folder := os.environ.get("COUNTSPLIT_DATA"):
        sets["paul15"] = ad.read_h5ad(Path(folder, "paul15.h5ad")), {"groupby": "cell_type", "root": "CMP"}
    for name, (adata, options) in sets.items():
        cs.pp.split(adata)
        ours = [
            measure(
                lambda kind=kind, adata=adata, options=options: cs.tl.lineages(
                    adata, holdout=kind, n_lineages=2, **options
                ),
                2,
            )
            for kind in ("genes", "counts")
        ]
        obs, test = adata.obs, adata.layers["test"]
        table = pd.DataFrame({"t": obs["lineages_time"], "second": obs["lineages_weight_1"] > 0.5})
        table["t"] /= table.groupby("second")["t"].transform("max")
        design = np.asarray(model_matrix("bs(t, df=5) * second", table), float)
        offset = np.log(np.ravel(test.sum(axis=1)) + 1)
        genes = np.random.default_rng(0).choice(np.flatnonzero(test.sum(axis=0)), n_genes, replace=False)

        def theirs(design=design, offset=offset, counts=test[:, genes].toarray()):  # noqa: B008
            for gene in counts.T:
                model = sm.GLM(gene, design, sm.families.NegativeBinomial(alpha=0.3), offset=offset)
                model.fit().wald_test(np.eye(design.shape[1])[6:], scalar=True)

        with warnings.catch_warnings(action="ignore"):
            peer = measure(theirs).seconds * np.count_nonzero(test.sum(axis=0)) / n_genes
        print(f"| {name} | {ours[1].seconds:.1f} s | {ours[0].seconds:.1f} s | {peer:.0f} s |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["trees", "nulls", "other", "speed"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", default="", help="a part of the names of the nulls to run")
    args = parser.parse_args()
    {
        "trees": lambda: trees(args.runs),
        "nulls": lambda: nulls(args.runs, args.only),
        "other": lambda: other_branch(args.runs),
        "speed": speed,
    }[args.part]()
