"""Comparisons of conditions: power beside PyDESeq2 and edgeR, calibration, and a real response.

python benchmarks/conditions.py [--runs N] [--only WORD...] [--data FOLDER] [PART...]

PyDESeq2 and edgeR (through Rscript) are measured if they are installed.
"""

import argparse
import importlib.util
import itertools
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from calibration import print_header, print_row
from scipy import sparse

import countsplit as cs

KNOWN = {"assume_independent": True, "n_jobs": 1}
ALL_COUNTS = KNOWN | {"holdout": "genes"}
TESTED = {"test layer": "counts", "all counts": "genes"}
STIM = {"groups": "stim", "reference": "ctrl"}

# Studies with known truth


def draw(rng, log2_means, obs, **var):
    """Draw NB counts whose means differ from those of typical genes by `log2_means` (cells by genes)."""
    n_cells, n_genes = log2_means.shape
    means = np.exp2(log2_means) * np.outer(rng.lognormal(0, 0.3, n_cells), rng.lognormal(-0.7, 1.6, n_genes))
    theta = np.exp(rng.uniform(0, 3, n_genes))
    adata = ad.AnnData(
        sparse.csr_matrix(rng.poisson(means * rng.gamma(theta, 1 / theta, means.shape))), var=var
    )
    adata.obs = adata.obs.assign(**obs)
    return adata


def changes(rng, n_genes, share):
    """Log2 fold changes of a `share` of the genes: 1.4-fold to eightfold, either way."""
    return rng.choice([-1, 1], n_genes) * rng.uniform(0.5, 3, n_genes) * (rng.random(n_genes) < share)


def study(rng, n, paired, noise, *, changed=0.1, n_genes=1000):
    """Simulate `n` samples of each condition, of 30 to 120 cells, which scatter by about `noise` in log2."""
    sample = np.repeat(np.arange(2 * n), rng.integers(30, 120, 2 * n))
    stim, donor = sample >= n, sample % n if paired else sample
    spread, effect = noise * rng.lognormal(-0.2, 0.6, n_genes), changes(rng, n_genes, changed)
    of_donor, of_sample = rng.normal(0, spread / np.sqrt(2), (2, 2 * n, n_genes))
    obs = {"donor": donor, "condition": np.where(stim, "stim", "ctrl")}
    return draw(rng, of_donor[donor] + of_sample[sample] + np.outer(stim, effect), obs, effect=effect)


def planted(rng, real, n, paired, *, changed=0.1):
    """Thin genes on one side of real counts: in arbitrary donors, or in random cells of `n` donors."""
    kind = rng.choice(real.obs["cell_type"].unique())
    donors = rng.permutation(real.obs["donor"].unique().tolist())[: n if paired else 2 * n]
    adata = real[(real.obs["cell_type"] == kind) & real.obs["donor"].isin(donors)].copy()
    stim = rng.random(adata.n_obs) < 0.5 if paired else adata.obs["donor"].isin(donors[:n]).to_numpy()
    counts, effect = sparse.coo_matrix(adata.X, dtype=int), changes(rng, adata.n_vars, changed)
    kept = np.exp2(np.minimum(np.where(stim[counts.row], 1, -1) * effect[counts.col], 0))
    adata.X = sparse.csr_matrix((rng.binomial(counts.data, kept), (counts.row, counts.col)), counts.shape)
    adata.obs["condition"], adata.var["effect"] = np.where(stim, "stim", "ctrl"), effect
    return adata


def designs(real):
    """Return, by name, whether a design is paired and how to make a study of it."""
    made = {}
    for noise in (0.3, 1.0):
        for paired, n in ((False, 2), (False, 3), (False, 8), (True, 2), (True, 8)):
            name = f"{n} pairs" if paired else f"{n} + {n}"
            made[f"{name}, noise {noise}"] = paired, partial(study, n=n, paired=paired, noise=noise)
    if real:
        kang = ad.read_h5ad(real / "kang_5donors.h5ad")
        for name, paired, n in (("2 + 2", False, 2), ("2 pairs", True, 2), ("5 pairs", True, 5)):
            made[f"{name}, real"] = paired, partial(planted, real=kang, n=n, paired=paired)
    return made


# The methods. Each returns `pvals` and `pvals_adj` in the order of the genes, and its CPU seconds.


def ours(adata, _=None):
    start = time.process_time()
    cs.tl.rank_genes_groups(adata, "condition", sample_key="donor", **STIM, **ALL_COUNTS)
    return cs.get.results(adata).set_index("names").loc[adata.var_names], time.process_time() - start


def pseudobulks(adata):
    labels = adata.obs[["donor", "condition"]].astype(str)
    members = pd.get_dummies(labels["donor"] + labels["condition"], dtype=int)
    counts = sparse.csr_matrix(members.T) @ adata.X
    samples = labels.loc[members.idxmax()].set_axis(members.columns)
    return pd.DataFrame(counts.toarray().astype(int), members.columns, adata.var_names), samples


def pydeseq2(adata, paired):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    (counts, samples), start = pseudobulks(adata), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        design = "~ donor + condition" if paired else "~ condition"
        fit = DeseqDataSet(counts=counts, metadata=samples, design=design, quiet=True, n_cpus=1)
        fit.deseq2()
        test = DeseqStats(fit, contrast=["condition", "stim", "ctrl"], quiet=True, n_cpus=1)
        test.summary()
    table = test.results_df.rename(columns={"pvalue": "pvals", "padj": "pvals_adj"})
    return table.fillna(1), time.process_time() - start


EDGER = """
suppressMessages(library(edgeR))
counts <- t(read.csv("counts.csv", row.names = 1))
design <- model.matrix(as.formula(commandArgs(TRUE)), read.csv("samples.csv", colClasses = "factor"))
start <- proc.time()
y <- DGEList(counts)
kept <- filterByExpr(y, design)
y <- estimateDisp(calcNormFactors(y[kept, , keep.lib.sizes = FALSE]), design)
p <- glmQLFTest(glmQLFit(y, design, robust = TRUE))$table$PValue
table <- data.frame(pvals = rep(1, length(kept)), pvals_adj = 1)
table[kept, ] <- cbind(p, p.adjust(p, "BH"))
cat(sum((proc.time() - start)[1:2]))
write.csv(table, "table.csv")
"""


def edger(adata, paired):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for table, file in zip(pseudobulks(adata), ("counts.csv", "samples.csv"), strict=True):
            table.to_csv(folder / file)
        (folder / "test.R").write_text(EDGER)
        command = ["Rscript", "test.R", "~donor+condition" if paired else "~condition"]
        seconds = float(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
        return pd.read_csv(folder / "table.csv"), seconds


def installed():
    methods, probe = {"countsplit": ours}, ["Rscript", "-e", "library(edgeR); library(statmod)"]
    if shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode:
        methods["edgeR"] = edger
    if importlib.util.find_spec("pydeseq2"):
        methods["PyDESeq2"] = pydeseq2
    return methods


def outcome(table, effect):
    """Return true discoveries, the false share of discoveries, and true ones at a real share of 5%."""
    changed, found = np.asarray(effect) != 0, table["pvals_adj"].to_numpy() < 0.05
    true = np.cumsum(changed[np.argsort(table["pvals"].to_numpy(), kind="stable")])
    at_best = true[true >= 0.95 * np.arange(1, len(true) + 1)].max(initial=0)
    return (found & changed).sum(), (found & ~changed).sum() / max(found.sum(), 1), at_best


def chosen(cases, only):
    """Yield the cases that are asked for, each with a generator that depends on its name alone."""
    for name, case in cases.items():
        if any(word in name for word in only):
            yield name, case, np.random.default_rng(list(name.encode()))


def peers(real, only, runs=6):
    methods = installed()
    print("Each entry is", " / ".join(methods))
    print_header("design | true discoveries | false, % | true at a real 5% | CPU seconds")
    for name, (paired, make), rng in chosen(designs(real), only):
        figures = []
        for adata in (make(rng) for _ in range(runs)):
            results = [method(adata, paired) for method in methods.values()]
            figures.append([(*outcome(table, adata.var["effect"]), cpu) for table, cpu in results])
        columns = zip(np.mean(figures, axis=0).T * [[1], [100], [1], [1]], (0, 1, 0, 2), strict=True)
        print_row(name, *(" / ".join(f"{v:.{digits}f}" for v in values) for values, digits in columns))


# Calibration

RATES = "p < 0.05 | p < 0.001 | false, %"


def rates(adata, null, watched=None):
    """Return counts of null p-values (all, below 0.05, below 0.001), and the false share of discoveries.

    `null` masks genes. Those that are not `watched`, or have under 20 tested counts, add to the share only.
    Where nothing differs, the mean of the share is that of runs with any discovery.
    """
    table, params = cs.get.results(adata), adata.uns["rank_genes_groups"]["params"]
    labels, genes = adata.obs[params["groupby"]].astype(str), adata.var_names.get_indexer(table["names"])
    level = adata.obs[params["within"]].astype(str) if params.get("within") else pd.Series("", labels.index)
    sizes, levels = pd.crosstab(level, labels).stack(), table.get("within", [""] * len(table))
    n_group = sizes.reindex(pd.MultiIndex.from_arrays([levels, table["group"]])).to_numpy()
    n_others = level.value_counts().reindex(levels).to_numpy() - n_group
    counted = table["mean_group"] * n_group + table["mean_reference"] * n_others >= 20
    pvalues = table["pvals"][counted & np.asarray(null if watched is None else watched)[genes]]
    found = table["pvals_adj"] < 0.05
    false = (found & np.asarray(null)[genes]).sum() / max(found.sum(), 1)
    return len(pvalues), (pvalues < 0.05).sum(), (pvalues < 0.001).sum(), false


def percentages(runs):
    n_tests, loose, strict, false = np.mean(runs, axis=0)
    return f"{100 * loose / n_tests:.1f}", f"{100 * strict / n_tests:.2f}", f"{100 * false:.1f}"


def null_run(adata):
    ours(adata)
    return rates(adata, adata.var["effect"] == 0)


def samples(real, only, runs=200):
    """Test the designs of `peers` where no gene changes."""
    print_header(f"design | {RATES}")
    for name, (_, make), rng in chosen(designs(real), only):
        print_row(name, *percentages([null_run(make(rng, changed=0)) for _ in range(runs)]))


def responding(rng, n_types, response, n_cells=600, n_genes=400):
    """Simulate types with fourfold markers, where a tenth of the genes rise by `response` in log2.

    Markers are not null: a response may move cells between clusters, and so change what a cluster holds.
    """
    kind, stim = np.arange(n_cells) % n_types, rng.random(n_cells) < 0.5
    markers = (rng.random((n_types, n_genes)) < 0.05) & (n_types > 1)
    effect = response * (rng.random(n_genes) < 0.1)
    obs = {"type": kind, "condition": np.where(stim, "stim", "ctrl")}
    null = (effect == 0) & ~(markers.any(axis=0) & (response > 0))
    return draw(rng, 2 * markers[kind] + np.outer(stim, effect), obs, null=null)


# Four k-means clusters are too many for each, so some cuts are free to follow noise and the response.
RESPONSES = {
    "no response": partial(responding, n_types=3, response=0),
    "strong response": partial(responding, n_types=3, response=2),
    "weak response, one type": partial(responding, n_types=1, response=0.5),
    "weak response, one type, 100 genes": partial(responding, n_types=1, response=0.7, n_genes=100),
}


def within(_, only, runs=100):
    """Compare conditions inside clusters that saw half of the tested counts, nearly all, or none."""
    print_header(f"study | clusters from | aligned | tested | {RATES}")
    for name, make, rng in chosen(RESPONSES, only):
        rows = {}
        for adata in (make(rng) for _ in range(runs)):
            for source, epsilon in (("train", 0.5), ("99% of counts", 0.99)):
                cs.pp.split(adata, epsilon=epsilon, rng=rng, n_jobs=1)
                for aligned, batch_key in (("no", None), ("yes", "condition")):
                    cs.tl.cluster(adata, method="kmeans", n_clusters=4, batch_key=batch_key, n_jobs=1)
                    for tested in TESTED if source == "train" else ["all counts"]:
                        options = STIM | KNOWN | {"within": "train_cluster", "holdout": TESTED[tested]}
                        with warnings.catch_warnings(action="ignore"):
                            try:
                                cs.tl.rank_genes_groups(adata, "condition", **options)
                            except ValueError:  # every cluster is of one condition
                                continue
                        rows.setdefault((source, aligned, tested), []).append(rates(adata, adata.var["null"]))
        for key, outcomes in rows.items():
            print_row(name, *key, *percentages(outcomes))


def three_types(rng, effects, noise, n_cells=600, n_genes=500):
    """Simulate types a, b and c in six donors, with `effects(type, stim)` in log2 on the first 100 genes."""
    kind, donor = rng.choice(3, n_cells, p=[0.2, 0.4, 0.4]), np.arange(n_cells) % 6
    signs = np.pad(rng.choice([-1, 1], 100), (0, n_genes - 100))
    scatter = rng.normal(0, noise * rng.lognormal(-0.2, 0.6, n_genes), (3, 6, n_genes))[kind, donor]
    # Clear markers of each type, from which held-out genes can predict it.
    markers = np.arange(n_genes) // 20 == n_genes // 20 - 1 - kind[:, None]
    obs = {"type": np.array(list("abc"))[kind], "donor": donor, "condition": donor % 2}
    log2_means = np.outer(effects(kind, donor % 2), signs) + scatter + 3 * markers
    return draw(rng, log2_means, obs, edge=signs != 0, null=~markers.any(axis=0))


# The options, and the effects that put genes at the very edge of the claim's null.
CLAIMS = {
    "conserved: a marker in one condition": ({"conserved": "condition"}, lambda k, stim: 2 * (k == 0) * stim),
    "min_logfoldchange=0.25: at it": ({"min_logfoldchange": 0.25}, lambda k, _: 0.25 * (k == 0)),
    "min_logfoldchange=1: at it": ({"min_logfoldchange": 1}, lambda k, _: 1.0 * (k == 0)),
    "min_logfoldchange=2: at it": ({"min_logfoldchange": 2}, lambda k, _: 2.0 * (k == 0)),
    "two references: alike": ({"reference": ["b", "c"]}, lambda k, _: 0 * k),
}
WAYS = {
    "test layer": (KNOWN, 0),
    "all counts": (ALL_COUNTS, 0),
    "predicted": (ALL_COUNTS | {"assume_independent": False}, 0),
    "all counts, by donor": (ALL_COUNTS | {"sample_key": "donor"}, 0.3),
}


def claims(_, only, runs=100):
    """Test stronger claims on genes that only just fail them."""
    print_header(f"claim | tested | {RATES}")
    cases = {f"{claim} | {way}": (*CLAIMS[claim], *WAYS[way]) for claim in CLAIMS for way in WAYS}
    for name, (options, effects, way, noise), rng in chosen(cases, only):
        outcomes = []
        for adata in (three_types(rng, effects, noise) for _ in range(runs)):
            if "holdout" not in way:
                cs.pp.split(adata, n_jobs=1)
            cs.tl.rank_genes_groups(adata, "type", groups="a", **options, **way)
            outcomes.append(rates(adata, adata.var["null"], adata.var["edge"]))
        print_row(name, *percentages(outcomes))


def kang(real, *_, **__):
    """Count the response to interferon in clusters from train, and see whether ISG15 passes as a marker."""
    if not real:
        print("The real response was skipped: pass --data.")
        return
    adata = ad.read_h5ad(real / "kang_conditions.h5ad")
    adata.obs["donor"] = adata.obs["sample"].str[-3:]
    cs.pp.split(adata, n_jobs=1)
    cs.tl.cluster(adata, batch_key="condition", n_jobs=1)
    print_header("replicates | tested | discoveries | clusters with ISG15 | with ISG20 | CPU seconds")
    for sample_key, (tested, holdout) in itertools.product((None, "sample", "donor"), TESTED.items()):
        options = STIM | KNOWN | {"within": "train_cluster", "sample_key": sample_key, "holdout": holdout}
        start = time.process_time()
        cs.tl.rank_genes_groups(adata, "condition", **options)
        seconds, found = time.process_time() - start, cs.get.results(adata, pval_cutoff=0.05)
        rising = found.query("scores > 0")["names"].value_counts()[["ISG15", "ISG20"]]
        print_row(sample_key or "cells", tested, len(found), *rising, f"{seconds:.1f}")
    print("\nCells:", adata.obs["train_cluster"].value_counts().to_dict())
    for conserved in (None, "condition"):
        start = time.process_time()
        cs.tl.rank_genes_groups(adata, "train_cluster", conserved=conserved, n_jobs=1)
        seconds, found = time.process_time() - start, cs.get.results(adata, pval_cutoff=0.05)
        marked = found.query("scores > 0 and names == 'ISG15'")["group"].tolist()
        print(f"conserved={conserved}: ISG15 marks {marked}; {seconds:.1f} CPU seconds")


PARTS = {part.__name__: part for part in (peers, samples, within, claims, kang)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the cases")
    parser.add_argument("--data", type=Path, default=os.environ.get("COUNTSPLIT_DATA"))
    options = parser.parse_args(arguments)
    for part in options.parts:
        PARTS[part](options.data, options.only, **({"runs": options.runs} if options.runs else {}))


if __name__ == "__main__":
    main()
