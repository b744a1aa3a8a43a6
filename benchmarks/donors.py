"""Calibration and power with donors as the replicates, and the hit and false-alarm rates of tl.diagnose.

python benchmarks/donors.py [--runs N] [--data FOLDER] [donors] [clusters] [diagnose] [real] [kang]
"""

import argparse
import itertools
import os
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import countsplit as cs

DESIGNS = ["crossed", "unbalanced", "rare", "gene-specific", "no donor effect", "nested", "nested, uneven"]
DESIGNS += ["slope", "spline", "interaction"]
DESIGNS += [
    "nested, noisy side",
    "nested, one odd donor",
    "heavy tails",
    "four groups",
    "factor",
    "deep cell",
]
# The numbers of donors for each design.
STUDY = dict.fromkeys(DESIGNS, (3,)) | dict.fromkeys(["unbalanced", "gene-specific"], (3, 5, 10))
STUDY |= dict.fromkeys(["nested", "nested, uneven"], (4, 10)) | {"interaction": (4,)}
STUDY |= dict.fromkeys(["nested, noisy side", "nested, one odd donor"], (10,))
STUDY |= dict.fromkeys(["slope", "spline", "deep cell"], (5,))


def donor_data(design, n_donors, rng, *, changed=0.0, n_genes=1000):
    """Simulate NB counts with donor effects. A share of genes is `changed`, twofold or fourfold."""
    uneven = design in ("unbalanced", "nested, uneven")
    sizes = rng.permutation(np.geomspace(0.15, 3, n_donors)) if uneven else np.ones(n_donors)
    donor = np.repeat(np.arange(n_donors), (sizes * (120 if n_donors < 10 else 60)).astype(int))
    treated = np.arange(n_donors) < (max(n_donors // 4, 2) if "nested, " in design else n_donors // 2)
    share = rng.uniform(0.1, 0.9, n_donors)[donor] if uneven else 0.06 if design == "rare" else 0.5
    x, n_levels = rng.random(len(donor)), 4 if design in ("four groups", "factor") else 2
    side = (treated[donor] if design.startswith("nested") else x < share).astype(int)
    side = (x * n_levels).astype(int) if n_levels > 2 else side
    continuous = design in ("slope", "spline")
    levels = np.column_stack([1 - x, x]) if continuous else np.eye(n_levels)[side]

    spread = np.full((n_donors, n_genes), 0.0 if design == "no donor effect" else 0.3)
    if design not in ("crossed", "rare"):
        spread *= rng.lognormal(-0.2, 0.6, n_genes)
    spread[treated] *= 2 if design == "nested, noisy side" else 1
    spread[0] *= 3 if design == "nested, one odd donor" else 1
    shape = (1 + n_levels, n_donors, n_genes)
    noise = spread * (rng.laplace(0, 0.5**0.5, shape) if design == "heavy tails" else rng.normal(size=shape))
    effect = rng.choice([-2.0, -1, 1, 2], n_genes) * (rng.random(n_genes) < changed)
    exposed = levels[:, 1] * (treated[donor] if design == "interaction" else 1)
    log2_means = np.einsum("cl,lcg->cg", levels, (noise[0] + noise[1:])[:, donor]) + np.outer(exposed, effect)
    depth = rng.lognormal(0, 0.3, len(x))
    depth[0] *= 300 if design == "deep cell" else 1
    means = np.exp2(log2_means) * np.outer(depth, rng.lognormal(-0.7, 1.6, n_genes))
    theta = np.exp(rng.uniform(0, 3, n_genes))
    counts = sparse.csr_matrix(rng.poisson(means * rng.gamma(theta, 1 / theta, means.shape)))
    adata = ad.AnnData(counts, var={"effect": effect})
    adata.obs = adata.obs.assign(donor=donor, x=levels[:, 1], side=side, treated=treated[donor] * 1)
    return adata


def run_test(adata, design, sample_key):
    options = {"sample_key": sample_key, "assume_independent": True, "key_added": "test"}
    formulas = {"slope": "~ x", "spline": "~ bs(x, df=4)", "factor": "~ C(side)"}
    if design == "interaction":
        cs.tl.glm(adata, "~ x * treated", terms="x:treated", **options)
    elif design in formulas:
        cs.tl.glm(adata, formulas[design], **options)
    else:
        cs.tl.rank_genes_groups(adata, "side", **options)
    return cs.get.results(adata, key="test")


def figures(adata, table, effect):
    """Rates over genes with 20 test counts or more. "any" is a discovery anywhere in the user's table."""
    found = float((table["pvals_adj"] < 0.05).any())
    table = table[table["group"] == "1"] if table["group"].nunique() > 1 else table
    table = table.set_index("names").loc[adata.var_names]
    counted = np.asarray(adata.layers["test"].sum(axis=0)).ravel() >= 20
    null = table["pvals"][counted & (effect == 0)]
    covered = ((table["ci_low"] <= effect) & (effect <= table["ci_high"])).where(table["ci_low"].notna())
    return {
        "p<0.05": (null < 0.05).mean(),
        "p<0.001": (null < 0.001).mean(),
        "any": np.nan if np.any(effect) else found,
        "coverage": covered[counted].astype(float).mean(),
        "recall": (table["pvals_adj"][counted & (effect != 0)] < 0.05).mean(),
    }


def both_levels(adata, design, effect):
    by_cell = figures(adata, run_test(adata, design, None), effect)
    by_donor = figures(adata, run_test(adata, design, "donor"), effect)
    return by_donor | {f"cells: {name}": by_cell[name] for name in ("p<0.05", "any")}


def percentages(rows):
    table = 100 * pd.DataFrame({name: pd.DataFrame(runs).mean() for name, runs in rows.items()}).T
    print(table.round(2).to_string(), end="\n\n", flush=True)


def donors(runs=400, designs=DESIGNS, counts=None):
    """Error rates come from `runs` data sets where no gene changes, coverage and recall from a few more."""
    for design in designs:
        rows = {}
        for n_donors in counts or STUDY[design]:
            rng = np.random.default_rng([DESIGNS.index(design), n_donors])
            outcomes = rows[design, n_donors] = []
            for run in range(runs + max(runs // 20, 1)):
                adata = donor_data(design, n_donors, rng, changed=0.1 * (run >= runs))
                cs.pp.split(adata)
                found = figures(adata, run_test(adata, design, "donor"), adata.var["effect"])
                kept = ("p<0.05", "p<0.001", "any") if run < runs else ("coverage", "recall")
                outcomes.append({name: found[name] for name in kept})
                if run >= runs:
                    by_cell = figures(adata, run_test(adata, design, None), adata.var["effect"])
                    outcomes.append({"cells: p<0.05": by_cell["p<0.05"]})
        percentages(rows)


def clusters(runs=100):
    """Test clusters from train, of two real types or of one type cut in two."""
    rows = {}
    for n_types, n_donors, run in itertools.product((2, 1), (3, 10), range(runs)):
        adata = cs.datasets.simulate(
            1000, 1000, n_types=n_types, n_batches=n_donors, batch_by_type_sd=0.3, rng=1000 * n_donors + run
        )
        adata.obs["donor"] = adata.obs["batch"]
        cs.pp.split(adata)
        cs.tl.cluster(adata, method="kmeans", n_clusters=2, batch_key="donor", key_added="side")
        shares = pd.crosstab(adata.obs["cell_type"], adata.obs["side"], normalize="columns")
        effect = (adata.varm["true_logfoldchanges"] @ (shares["1"] - shares["0"])).round(2)
        name = "two types" if n_types == 2 else "one type, cut"
        rows.setdefault((name, n_donors), []).append(both_levels(adata, "crossed", effect))
    percentages(rows)


def diagnosis(adata, theta, **clustering):
    """Diagnose the default split and three wrong ones; a wrong theta counts only in the right direction."""
    splits = {"default": {}, "Poisson": {"model": "poisson"}, "4 theta": {"theta": 4 * theta}}
    for name, options in (splits | {"theta / 4": {"theta": theta / 4}}).items():
        cs.pp.split(adata, **options)
        cs.tl.cluster(adata, **clustering)
        cs.tl.diagnose(adata, "train_cluster")
        result = adata.uns["diagnose"]
        right_way = name == "default" or ("negatively" in result["verdict"]) == (name == "theta / 4")
        yield name, result["flagged"] and right_way, result["theta_ratio"]


def diagnose(runs=20):
    settings = {
        "three types": {},
        "one type": {"n_types": 1},
        "theta by type": {"theta_by_type": True},
        "gradient in 30% of genes": {"gradient_share": 0.3},
        "100 cells": {"n_cells": 100},
        "10,000 cells": {"n_cells": 10_000, "n_genes": 200},
        "40 genes": {"n_cells": 500, "n_genes": 40},
        "300 counts a cell": {"depth": 300},
        "theta 20 to 100": {"theta": (20, 100)},
    }
    rows = {}
    for (name, options), run in itertools.product(settings.items(), range(runs)):
        adata = cs.datasets.simulate(**{"n_genes": 500} | options, rng=run)
        found = diagnosis(adata, adata.var["true_theta"].to_numpy(), method="kmeans", n_clusters=3)
        rows.setdefault(name, []).append({split: flagged for split, flagged, _ in found})
    percentages(rows)


def real(folder):
    names = "pbmc3k_raw zheng_sorted_pbmc kang_5donors hek293t paul15 ercc_zheng plasmodium_readcounts"
    for name in names.split():
        adata = ad.read_h5ad(folder / f"{name}.h5ad")
        cs.pp.overdispersion(adata)
        found = diagnosis(adata, adata.var["theta"].to_numpy().copy())
        print(
            name,
            *(f"{split}: {ratio:.2f}{' flagged' * flagged}" for split, flagged, ratio in found),
            sep=" | ",
        )


def kang(folder):
    adata = ad.read_h5ad(folder / "kang_5donors.h5ad")
    cs.pp.split(adata)
    for sample_key in (None, "donor"):
        cs.tl.rank_genes_groups(adata, "cell_type", sample_key=sample_key, assume_independent=True)
        markers = cs.get.results(adata).query("pvals_adj < 0.05").groupby("group", observed=False)["names"]
        print(f"Kang, discoveries with sample_key={sample_key}:", markers.size().to_dict())

    # No condition separates these donors, so every way to set two against three is a null comparison.
    rows, rng = {}, np.random.default_rng(0)
    for cell_type in adata.obs["cell_type"].unique():
        part = adata[adata.obs["cell_type"] == cell_type].copy()
        for pair in itertools.combinations(part.obs["donor"].unique(), 2):
            labels = {
                "2 donors against 3": part.obs["donor"].isin(pair),
                "random cells": rng.random(len(part)) < 0.3,
            }
            for name, side in labels.items():
                part.obs["side"] = side.astype(int)
                rows.setdefault(name, []).append(both_levels(part, "nested", np.zeros(part.n_vars)))
    percentages(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["donors", "clusters", "diagnose", "real", "kang"])
    parser.add_argument("--runs", type=int, help="400 for donors, 100 for clusters, 20 for diagnose")
    parser.add_argument("--data", type=Path, default=os.environ.get("COUNTSPLIT_DATA"))
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS, help="for the part donors")
    parser.add_argument("--donors", nargs="+", type=int, help="for the part donors")
    arguments = parser.parse_args()
    chosen = partial(donors, designs=arguments.designs, counts=arguments.donors)
    studies = {"donors": chosen, "clusters": clusters, "diagnose": diagnose}
    for part in arguments.parts:
        if part in studies:
            studies[part](**({"runs": arguments.runs} if arguments.runs else {}))
        elif arguments.data:
            {"real": real, "kang": kang}[part](arguments.data)
        else:
            print("The real data sets were skipped: pass --data.")
