"""Time countsplit beside its peers, then every function on other inputs: `python benchmarks/speed.py`.

Peers are not dependencies; a missing one is reported as skipped. Tools that fit one gene at a time run on a
sample of the genes, and their time is scaled up. COUNTSPLIT_DATA adds real data. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import peers
from measure import measure

import countsplit as cs

FIVE_LINES = """
import countsplit as cs
adata = cs.datasets.pbmc68k()
cs.pp.split(adata)
cs.tl.cluster(adata)
cs.tl.rank_genes_groups(adata, "train_cluster")
cs.tl.agreement(adata, "train_cluster")
cs.get.results(adata)
"""


def reference(n_cells=10_000, n_types=10):
    return cs.datasets.simulate(n_cells, 12_000, n_types=n_types, depth=4700, n_batches=4, batch_sd=0)


def warm(call, repeats=5):
    call()
    return measure(call, repeats)


def workflow(adata):
    fresh = ad.AnnData(adata.X)
    cs.pp.split(fresh)
    cs.tl.cluster(fresh)
    cs.tl.rank_genes_groups(fresh, "train_cluster")


def jobs(adata):
    """Yield each job, our call, and for each peer its name, the share of genes it runs on, and its timing."""
    import formulaic

    test, theta = adata.layers["test"], adata.var["true_theta"].to_numpy()
    few, some = np.arange(0, adata.n_vars, 300), np.arange(0, adata.n_vars, 24)

    def timed(make, *args, repeats=3):
        return lambda: warm(make(adata, *args), repeats)

    def glmgampoi(call, design):
        tables = {
            "design": design,
            "sizes": adata.obs["true_size_factor"].to_numpy(),
            "alpha": 2 / theta[some],
        }
        fit = "fit <- glm_gp(as.matrix(counts), design, size_factors=sizes, overdispersion={}); "
        return "glmGamPoi", some, lambda: peers.in_r("glmGamPoi", call(fit), test[:, some], **tables)

    for n_folds in (2, 10):
        others = [("NumPy", None, timed(peers.numpy_split, n_folds, repeats=3 if n_folds == 2 else 1))]
        if n_folds == 2:
            call = "countsplit(t(counts), overdisps=theta)"
            others.append(("count-split (Poisson)", None, timed(peers.pypi_count_split)))
            others.append(
                ("R countsplit", None, partial(peers.in_r, "countsplit", call, adata.X, theta=theta))
            )
        yield (
            f"split, {n_folds} folds",
            partial(cs.pp.split, ad.AnnData(adata.X), theta=theta, n_folds=n_folds),
            others,
        )

    one_hot = pd.get_dummies(adata.obs["cell_type"]).to_numpy(float)
    vst = "vst(counts, vst.flavor='v2', residual_type='none', verbosity=0)"
    yield (
        "theta",
        partial(cs.pp.overdispersion, ad.AnnData(adata.X)),
        [
            ("sctransform v2", None, partial(peers.in_r, "sctransform", vst, adata.X)),
            glmgampoi(lambda fit: fit.format("TRUE"), np.ones((adata.n_obs, 1))),
        ],
    )
    contrasts = "for (k in 1:10) test_de(fit, contrast=ifelse(1:10 == k, 1, -1 / 9))"
    pairs = [np.column_stack([np.ones(adata.n_obs), column]) for column in one_hot.T]
    yield (
        "markers of 10 groups",
        partial(cs.tl.rank_genes_groups, adata, "cell_type", assume_independent=True),
        [
            ("statsmodels", few, timed(peers.statsmodels_glm, pairs, few, repeats=1)),
            glmgampoi(lambda fit: fit.format("alpha") + contrasts, one_hot),
            ("scanpy Wilcoxon", None, timed(peers.scanpy_wilcoxon)),
            ("illico", None, timed(peers.illico_wilcoxon, repeats=5)),
        ],
    )
    yield (
        "markers, holding out genes",
        partial(cs.tl.rank_genes_groups, adata, "cell_type", holdout="genes"),
        [("scanpy Wilcoxon", None, timed(partial(peers.scanpy_wilcoxon, layer=None)))],
    )
    for name, formula in (
        ("10 groups", "~ cell_type"),
        ("spline of 10 coefficients", "~ bs(true_time, df=9)"),
    ):
        design = np.asarray(formulaic.model_matrix(formula, adata.obs))
        yield (
            f"glm, {name}",
            partial(cs.tl.glm, adata, formula, assume_independent=True),
            [
                ("statsmodels", few, timed(peers.statsmodels_glm, [design], few, repeats=1)),
                glmgampoi(lambda fit: fit.format("alpha") + "test_de(fit, reduced_design=~1)", design),
                ("delnx (fit only)", some, timed(peers.delnx_glm, design, some, repeats=1)),
            ],
        )
    yield (
        "split, cluster, markers",
        partial(workflow, adata),
        [("scanpy", None, timed(peers.scanpy_workflow))],
    )


def compare(only):
    adata = reference()
    cs.pp.split(adata)
    print(f"Simulated: {adata.n_obs} cells, {adata.n_vars} genes, {adata.X.nnz} non-zeros\n")
    print("| job | ours, s | MB | peer | s | MB | ratio |\n|---|--:|--:|---|--:|--:|--:|")
    for job, call, others in jobs(adata):
        if only and not any(word in job for word in only):
            continue
        ours = warm(call, 2 if "spline" in job else 7)
        start = f"| {job} | {ours.seconds:.3g} | {ours.megabytes:.0f} |"
        for name, genes, run in others:
            try:
                theirs = run()
            except ImportError:
                print(f"{start} {name} | skipped | | |", flush=True)
                continue
            seconds = theirs.seconds * (1 if genes is None else adata.n_vars / len(genes))
            memory = f"{theirs.megabytes:.0f}" if genes is None else f"({len(genes)} genes)"
            print(f"{start} {name} | {seconds:.3g} | {memory} | {seconds / ours.seconds:.1f} |", flush=True)
            start = "| | | |"


def inputs():
    yield "warm-up", cs.datasets.simulate(600, 500)
    if folder := os.environ.get("COUNTSPLIT_DATA"):
        for name in ("pbmc3k_raw", "deng_readcounts"):
            yield name, ad.read_h5ad(next(Path(folder).rglob(f"{name}.h5ad")))
    adata = reference()
    yield "reference", adata
    yield "CSC", ad.AnnData(adata.X.tocsc())
    yield "dense", ad.AnnData(adata.X.toarray())
    yield "100 clusters", reference(n_types=100)
    yield "10 times the cells", reference(100_000)


FUNCTIONS = {
    "pp.overdispersion": cs.pp.overdispersion,
    "pp.split": cs.pp.split,
    "get.fold": cs.get.fold,
    "tl.cluster": cs.tl.cluster,
    "tl.rank_genes_groups": lambda adata: cs.tl.rank_genes_groups(adata, "train_cluster"),
    "get.results": cs.get.results,
    "... with a covariate": lambda adata: cs.tl.rank_genes_groups(adata, "train_cluster", covariates="donor"),
    "... with sample_key": lambda adata: cs.tl.rank_genes_groups(adata, "train_cluster", sample_key="donor"),
    "... within": lambda adata: cs.tl.rank_genes_groups(
        adata, "donor", groups=0, within="train_cluster", assume_independent=True
    ),
    "... against each": lambda adata: cs.tl.rank_genes_groups(adata, "train_cluster", reference="each"),
    "tl.agreement": lambda adata: cs.tl.agreement(adata, "train_cluster"),
    "tl.diagnose": lambda adata: cs.tl.diagnose(adata, "train_cluster"),
    "tl.pseudotime": cs.tl.pseudotime,
    "tl.glm (linear)": lambda adata: cs.tl.glm(adata, "~ train_pseudotime"),
    "... conserved": lambda adata: cs.tl.rank_genes_groups(adata, "train_cluster", conserved="donor"),
    "tl.lineages": lambda adata: cs.tl.lineages(adata, n_lineages=2),
    "tl.programs": lambda adata: cs.tl.programs(adata, n_programs=5),
    "tl.select": lambda adata: cs.tl.select(adata, over="resolution"),
    "tl.refine": lambda adata: cs.tl.refine(adata, "train_cluster"),
    "tl.audit": lambda adata: cs.tl.audit(adata, "foreign"),
    'holdout="genes"': lambda adata: cs.tl.rank_genes_groups(adata, "foreign", holdout="genes"),
    "... subclusters": lambda adata: cs.tl.cluster(
        adata, restrict_to=("train_cluster", "0"), key_added="sub"
    ),
    "tl.rederive": lambda adata: cs.tl.rederive(adata, "foreign"),
    "tl.stability (3 splits)": lambda adata: cs.tl.stability(adata, "train_cluster", n_repeats=3),
}


def survey(only):
    table = {}
    for name, adata in inputs():
        adata.obs["donor"] = pd.Categorical(np.arange(adata.n_obs) % 4)
        table[name] = {}
        for function, call in FUNCTIONS.items():
            if not only or function in ("pp.split", "tl.cluster") or any(word in function for word in only):
                took = measure(partial(call, adata))
                table[name][function] = f"{took.seconds:.2f} ({took.megabytes:.0f})"
            if function == "tl.cluster":
                # One cell in a hundred is moved, as by hand, so that the labels no longer come from train.
                labels, cells = adata.obs["train_cluster"].array, np.arange(adata.n_obs)
                adata.obs["foreign"] = labels[np.where(cells % 100, cells, cells[::-1])]
        table[name]["clusters"] = str(adata.obs["train_cluster"].nunique())
    frame = pd.DataFrame(table).drop(columns="warm-up")
    print("\n| seconds (MB) |", " | ".join(frame), "|\n|---|" + "--:|" * frame.shape[1])
    for function, row in frame.iterrows():
        print(f"| {function} |", " | ".join(row), "|")


def designs(_):
    adata = reference()
    cs.pp.split(adata)
    cs.tl.pseudotime(adata)
    adata.obs["share"] = np.random.default_rng(0).lognormal(-3, 0.5, adata.n_obs)
    adata.obs["donor"] = pd.Categorical(np.arange(adata.n_obs) % 8)
    markers = partial(cs.tl.rank_genes_groups, adata, "cell_type", assume_independent=True)
    calls = {
        "markers of 10 groups": markers,
        "with a batch of 4 levels": partial(markers, covariates="batch"),
        "with a numeric covariate": partial(markers, covariates="share"),
        "with 8 donors": partial(markers, sample_key="donor"),
        "`glm`, linear": partial(cs.tl.glm, adata, "~ train_pseudotime"),
        "`glm`, spline of 5": partial(cs.tl.glm, adata, "~ bs(train_pseudotime, df=5)"),
    }
    plain = warm(markers).seconds
    for name, call in calls.items():
        seconds = plain if call is markers else measure(call, 2).seconds
        print(f"| {name} | {seconds:.2f} | {seconds / plain:.1f} |", flush=True)


def cold(_):
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first process, with compilation", "later process"):
            command, environment = [sys.executable, "-c", FIVE_LINES], os.environ | {"NUMBA_CACHE_DIR": cache}
            took = measure(partial(subprocess.run, command, env=environment, check=True))
            print(f"Five lines, {run}: {took.seconds:.1f} s")


if __name__ == "__main__":
    parts = {"peers": compare, "functions": survey, "designs": designs, "cold": cold}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--only", nargs="*", default=[], help="words in the names of the jobs to run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.part or parts:
        parts[part](arguments.only)
