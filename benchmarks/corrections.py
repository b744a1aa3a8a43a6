"""What each correction of the test earns and costs: `python benchmarks/corrections.py`.

It prints a Markdown table. All cases are simulated; set COUNTSPLIT_DATA to add the cost on pbmc3k.
`tests/test_corrections.py` is made from the same rows.

A case takes a seed, and simulates, splits and clusters once. It returns a function that runs only the test,
and gives the p-values of the genes that the case watches.
"""

import argparse
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from unittest import mock

import anndata as ad
import numpy as np
from calibration import print_header, print_row, real_counts
from donors import donor_data
from scenarios import in_levels, noise, simulated, some_genes_rise, steep_covariate, with_deep_cells
from scipy import sparse, stats

import countsplit as cs
from countsplit._core import de, size_factors
from countsplit._core.arithmetic import ratio
from countsplit._core.de import plan
from countsplit._core.de.adjustment import adjust_pvalues
from countsplit._core.de.data import MIN_TOTAL
from countsplit._core.de.guards import (
    best_direction,
    composition,
    leak,
    noisy_side,
    replicates,
    tail,
    variance,
)
from countsplit._core.de.pseudobulk import model, moderation
from countsplit._core.de.pseudobulk.scatter import TAUS
from countsplit._core.split import Split, overdispersion
from countsplit._core.split.counts import check_counts
from countsplit._core.split.theta import Theta
from countsplit._core.validate.refine import distinction, merging
from countsplit._store.split import read_split

# Simulated data


def groups(rng, n_first, n_cells=600, n_genes=300, *, effects=(), theta=None, **options):
    """Simulate two groups; the first has `effects` on the leading genes, and `theta(first, gene)`."""
    first, effects = np.arange(n_cells) < n_first, np.pad(effects, (0, n_genes - len(effects)))
    theta = theta(first[:, None], np.arange(n_genes)) if callable(theta) else theta
    adata = noise(rng, n_cells, n_genes, effects=np.outer(first, effects), theta=theta, **options)
    adata.obs["group"], adata.var["marker"] = np.where(first, "first", "second"), effects != 0
    return adata


def theta_of(own, others, every=1):
    """Give the first group its own theta in every so many genes."""
    return lambda first, gene: np.where(first & (gene % every == 0), own, others)


def one_noisy_gene_each(rng, n_groups=20, size=25, n_cells=2000, n_genes=60):
    """Simulate small groups, of which the k-th is far noisier in the k-th gene."""
    group = np.minimum(np.arange(n_cells) // size, n_groups)
    noisy = (group[:, None] == np.arange(n_genes)) & (group < n_groups)[:, None]
    adata = noise(rng, n_cells, n_genes, 3, theta=np.where(noisy, 1.0, 100.0))
    adata.obs["group"] = group
    return adata


def spread_effects(rng, spread, size, n_genes, n_null, n_groups=8):
    """Simulate groups in which all but a few genes differ, as much upwards as downwards."""
    changed, group = np.arange(n_genes) >= n_null, np.arange(size * n_groups) // size
    effects = rng.normal(0, spread, (n_groups, n_genes)) * changed
    adata = noise(rng, len(group), n_genes, 3, effects=effects[group], theta=100.0)
    adata.obs["group"], adata.var["marker"] = group, changed
    return adata


def across_types(rng, n_levels=20):
    """Simulate two very different types, and random labels that know nothing of them."""
    markers = {"marker_share": 0.4, "logfoldchange": 3, "proportions": [4, 1]}
    adata = simulated(rng, 400, 300, theta=(20, 100), depth=20_000, mean_sd=1.3, **markers)
    adata.obs["group"], adata.var["marker"] = rng.integers(n_levels, size=adata.n_obs).astype(str), False
    return adata


def with_empty_wells(rng):
    """Simulate read counts, of which every tenth well holds only a few stray molecules of ten reads."""
    reads = noise(rng, 150, 300, 5).X.toarray()
    reads[::10] = 10 * (rng.random(reads[::10].shape) < 0.01)
    return ad.AnnData(sparse.csr_matrix(reads))


def in_donors(rng, n_donors, n_genes, n_first=2, spread=-1.4):
    """Simulate Poisson cells of donors, which scatter more in some genes than in others."""
    scatter = rng.normal(0, rng.lognormal(spread, 0.6, n_genes), (n_donors, n_genes))
    donor = np.repeat(np.arange(n_donors), 6)
    adata = ad.AnnData(rng.poisson((rng.lognormal(2.5, 1, n_genes) * np.exp(scatter))[donor]))
    adata.obs = adata.obs.assign(donor=donor, group=np.where(donor < n_first, "first", "second"))
    return adata


def in_one_donor(rng, n_donors=5, n_private=10):
    """Simulate two groups in every donor; each leading gene is on in one donor's first group alone."""
    donor, first = np.arange(300) % n_donors, np.arange(300) < 150
    own = first[:, None] & (donor[:, None] == np.arange(300) % n_donors)
    adata = noise(rng, 300, 300, effects=np.where(np.arange(300) < n_private, np.where(own, 2, -20), 0))
    adata.obs = adata.obs.assign(donor=donor, group=np.where(first, "first", "second"))
    return adata


def types_with_outliers(rng, n_cells=2400, n_genes=30):
    kind = np.arange(n_cells) % 2
    effects = rng.normal(0, 1.5, (2, n_genes)) * (rng.random((2, n_genes)) < 0.4)
    adata = noise(rng, n_cells, n_genes, 3, "outliers", theta=1000.0, effects=effects[kind])
    adata.obs["cell_type"] = np.where(kind, "type_1", "type_0")
    return adata


def cells(*args, **options):
    return lambda rng: noise(rng, *args, **options)


def two(*args, **options):
    return lambda rng: groups(rng, *args, **options)


def of_types(*args, **options):
    return lambda rng: simulated(rng, *args, **options)


# Analyses


def compare(adata, groups="first", **options):
    cs.tl.rank_genes_groups(adata, "group", groups=groups, assume_independent=True, **options)
    return adata


def term(adata, formula="~ group"):
    cs.tl.glm(adata, formula, assume_independent=True)
    return adata


def clustered(analyse, n_clusters=2):
    def cluster_first(adata):
        cs.tl.cluster(adata, method="kmeans" if n_clusters else "leiden", n_clusters=n_clusters)
        adata.obs["group"] = adata.obs["train_cluster"]
        return analyse(adata)

    return cluster_first


def halved(**options):
    return clustered(partial(compare, groups="0", **options))


def inside_a_type(analyse):
    def subset_first(adata):
        inside = adata[adata.obs["cell_type"] == "type_0"].copy()
        inside.var["marker"] = False
        return analyse(inside)

    return subset_first


def along_spline(adata):
    cs.tl.pseudotime(adata)
    return term(adata, "~ bs(train_pseudotime, df=4)")


every_group = partial(compare, groups="all")
against_one = partial(every_group, reference="0")
by_donor = partial(compare, sample_key="donor")


# Cases


def markers(adata, _=None):
    return adata.var["marker"].to_numpy() if "marker" in adata.var else np.zeros(adata.n_vars, bool)


def _totals(adata):
    return np.asarray(adata.layers["test"].sum(axis=0)).ravel()


def null_genes(adata, _):
    return ~markers(adata) & (_totals(adata) >= MIN_TOTAL)


def rare_genes(adata, _):
    return (_totals(adata) > 0) & (_totals(adata) < MIN_TOTAL)


def markers_found_unguarded(adata, retest):
    with skip(leak, "without_leak"):
        return markers(adata) & (retest() < 0.001)


def genes(chosen):
    return lambda adata, _: np.isin(np.arange(adata.n_vars), np.arange(adata.n_vars)[chosen])


def own_genes(adata, retest):
    return np.eye(*retest().shape, dtype=bool)


def _spy(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


def analysed(adata, analyse):
    """Analyse through the public API. Return the object, and a function that repeats only its test."""
    with _spy(plan, "compare_groups") as by_group, _spy(de, "test") as by_design:
        adata = analyse(adata)
    args, options = by_group.call_args or by_design.call_args

    def retest():
        results = de.compare_groups(*args, **options) if by_group.called else de.test(*args, **options)[1]
        return np.array([result.pvalues for result in results])

    return adata, retest


def _split(make, seed, **options):
    adata = make(np.random.default_rng(seed))
    cs.pp.split(adata, rng=seed, **options)
    return adata


def case(make, analyse=compare, watch=null_genes, **split):
    def prepare(seed):
        adata, retest = analysed(_split(make, seed, **split), analyse)
        watched = watch(adata, retest)
        return lambda: (pvalues := retest())[np.broadcast_to(watched, pvalues.shape)]

    return prepare


def gated(make, share, n_gates=20, **split):
    """Cut off the `share` of cells that are lowest in one gene's train counts, and watch that gene."""

    def prepare(seed):
        adata = _split(make, seed, **split)
        train, folds = adata.layers["train"], read_split(adata)
        ranks = stats.rankdata(train[:, :n_gates].toarray() / train.sum(axis=1).A, "ordinal", axis=0)
        gates = [
            de.GroupComparison("gate", codes, ["above", "below"], [0], None, [])
            for codes in (share * adata.n_obs >= ranks.T).astype(int)
        ]
        return lambda: np.diag([de.compare_groups(folds, gate)[0].pvalues for gate in gates])

    return prepare


def opposed(seed, n_genes=400, n_planted=40):
    """Plant a rise of 7 standard errors in test, against a fall of only 1 in train."""
    rng, first, planted = np.random.default_rng(seed), np.arange(400) < 200, np.arange(n_genes) < n_planted
    # The error of a difference between 200 and 200 Poisson counts of mean 25 is 0.5.
    means = (25 + 0.5 * errors * np.outer(first, planted) for errors in (-1, 7))
    train, test = (check_counts(rng.poisson(mean), name="A fold") for mean in means)
    poisson = np.full(n_genes, np.inf)
    folds = Split(train, test, (0.5, 0.5), Theta(poisson), poisson)
    sides = de.GroupComparison("side", first.astype(int), ["second", "first"], [1], None, [])
    return lambda: de.compare_groups(folds, sides)[0].pvalues[planted]


def refined(make, n_clusters, **split):
    """Watch the p-values of the pairs of clusters that refine compares."""

    def prepare(seed):
        adata = _split(make, seed, **split)
        cs.tl.cluster(adata, method="kmeans", n_clusters=n_clusters)
        with _spy(merging, "weigh_difference") as weigh:
            cs.tl.refine(adata, "train_cluster")
        calls = weigh.call_args_list
        return lambda: np.array([distinction.weigh_difference(*a, **k).pvalue for a, k in calls])

    return prepare


def moderated(n_genes, n_tables=1, df=2):
    """Draw normal statistics for two donors against two, with variances from the prior's own family.

    No counts are fitted, so many tests are cheap.
    """

    def prepare(seed):
        rng, shape = np.random.default_rng(seed), (n_tables, n_genes, 1)
        taus = 0.05 / rng.exponential(size=shape) ** 0.6
        scatter, effects = (taus * rng.chisquare(n, shape) / TAUS for n in (df, 1))
        tables, pvalues = -(df * np.log(TAUS) + scatter) / 2, 2 * stats.norm.sf(np.sqrt(effects))
        totals = np.full(n_genes, MIN_TOTAL)

        def retest():
            posterior = np.exp([moderation.log_posterior(table, totals) for table in tables])
            return (posterior * pvalues).sum(axis=2).ravel()

        return retest

    return prepare


# The table


def swap(module, name, stand_in):
    return mock.patch.object(module, name, stand_in)


def skip(module, name):
    """Make a stage return its first argument."""
    return swap(module, name, lambda value, *_: value)


def fix(module, name, value):
    return swap(module, name, lambda *_: value)


def _ones(sizes, _):
    return np.ones(len(sizes))


def _pooled(moments, overall):
    return np.broadcast_to(overall, moments.mean.shape)


def _unshrunk(moments, overall):
    return np.maximum(overall + ratio(moments.second - (1 + overall) * moments.square, moments.mean**2), 0)


@dataclass(frozen=True)
class Correction:
    """One stage, and the case in which it alone keeps the share of p < `level` on the right side of `limit`.

    The right side is below, unless the stage `spares` genes that other stages would hold back.
    """

    off: AbstractContextManager
    situation: str
    case: Callable
    level: float
    limit: float
    n_runs: int = 1
    spares: bool = False
    design: str = "groups"  # in which its cost is measured
    before_test: bool = False  # it acts in the split or the clustering, which must then be repeated
    label: str = ""

    @property
    def name(self):
        """The name that is patched, unless there is a label."""
        return self.label or f"{self.off.getter().__name__.rpartition('.')[2]}.{self.off.attribute}"

    def without(self, prepare, seed, retest):
        """Return the p-values of a prepared case with this stage switched off."""
        with self.off:
            return (prepare(seed) if self.before_test else retest)()

    def shares(self, scale=1):
        """Return the share of watched p-values below the level, with the stage and without it."""
        pairs = []
        for seed in range(self.n_runs * scale):
            retest = self.case(seed)
            pairs.append((retest(), self.without(self.case, seed, retest)))
        return [float(np.mean(np.concatenate(side) < self.level)) for side in zip(*pairs, strict=True)]


noisy_group = case(two(30, 600, 1000, theta=theta_of(0.5, 10), log_mean=1))
strong_markers = case(two(5, 300, effects=[2] * 60, theta=5, log_mean=3), watch=markers)
poisson_halves = case(cells(300, 100, 3), halved(), model="poisson")
one_gene_leaks = gated(cells(1500, 100, 2, theta=2), 0.5, theta=6.0)

# A row is the patch and the situation; then the case; then the level, the limit and the number of runs.
# fmt: off
CORRECTIONS = [
    Correction(swap(tail, "saddlepoint", lambda z, *_: np.abs(z)), "a group of 10 cells",
               case(two(10, 300, 3000, log_mean=-1)), 0.001, 0.002, 2),
    Correction(swap(tail, "on_lattice", lambda residuals: residuals.totals < 0), "its rare genes",
               case(two(10, 300, 3000, log_mean=-3), watch=rare_genes), 0.05, 0.027, 2),
    Correction(swap(tail, "both_tails", np.logaddexp), "genes that 40 cells lack",
               case(two(40, effects=[-4] * 60, log_mean=1, theta=1), watch=markers),
               0.001, 0.5, 2, spares=True),
    Correction(swap(variance, "shrunken_ratios", lambda residuals, parts, *_: np.ones_like(parts[0])),
               "5% of cells with theta 0.5 against 10", noisy_group, 0.001, 0.01, 2),
    Correction(skip(variance, "given_counts"), "the same", noisy_group, 0.001, 0.005, 4),
    Correction(swap(variance, "plain_genes", lambda score, *_: np.ones(len(score), bool)),
               "markers of 5 cells", strong_markers, 0.001, 0.75, 2, spares=True),
    Correction(skip(variance, "spare_markers"), "the same", strong_markers, 0.001, 0.75, 2, spares=True),
    Correction(fix(variance, "outlying", 0), "one gene with theta 1 against 100 in 25 cells",
               case(one_noisy_gene_each, partial(compare, groups=range(20)), own_genes), 0.05, 0.19, 7),
    Correction(skip(variance, "lower"), "10 cells that are calmer in all other genes",
               case(two(10, 200, 1000, theta=lambda first, gene: np.where(first & (gene % 5 > 0), 100, 2),
                        log_mean=3), watch=genes(slice(0, None, 5))), 0.01, 0.015, 8),
    Correction(swap(noisy_side, "larger_jumps", lambda _, ratios: np.sqrt(ratios)),
               "20% of cells with theta 0.2 against 10",
               case(two(40, 200, 2000, theta=theta_of(0.2, 10), log_mean=1)), 0.001, 0.0062, 5),
    Correction(skip(noisy_side, "restore_variance"), "the same in half of the cells",
               case(two(100, 200, 2000, theta=theta_of(0.2, 10), log_mean=1)), 0.001, 0.003, 2),
    Correction(fix(leak, "selection_in_all_genes", 0), "noise split as Poisson, halved",
               poisson_halves, 0.05, 0.06, 4),
    Correction(swap(leak, "beyond_chance", lambda folds: folds.train), "the same",
               poisson_halves, 0.2, 0.08, 6, spares=True),
    Correction(swap(leak, "without_choice", lambda folds, *_: (folds, 0)), "the same, 8 clusters as a term",
               case(cells(400, 200, 1), clustered(term, 8), model="poisson"), 0.05, 0.06, 2, design="spline"),
    Correction(swap(leak, "selection_in_one_gene", lambda folds, *_: 0 * folds.test),
               "a gate on one gene, theta thrice too high", one_gene_leaks, 0.05, 0.3),
    Correction(fix(leak, "doubt", 1), "the same", one_gene_leaks, 0.05, 0.18, 2),
    Correction(swap(leak, "own_variance", lambda folds, *_: folds.test_variance),
               "bursty markers of 8 cells, found without the guard",
               case(two(8, 400, 600, effects=[3] * 100, theta=0.5, log_mean=1),
                    watch=markers_found_unguarded), 0.001, 0.98, 5, spares=True),
    Correction(skip(leak, "fade_opposed"), "a gate on a gene's lowest 2%, theta far too low",
               gated(cells(500, 60, 3, theta=10), 0.02, 50, theta=0.5), 0.05, 0.1),
    Correction(swap(leak, "drop_opposed", lambda folds, _: folds.test),
               "a planted rise in test that train weakly opposes", opposed, 0.001, 0.5, 4),
    Correction(skip(best_direction, "at_least_single"), "rare genes, a level of 5 cells in a term",
               case(partial(in_levels, sizes=[5, 300, 300], log_mean=-4), term, rare_genes),
               0.05, 0.027, 5, design="spline"),
    Correction(fix(composition, "shared_effect", 0.0), "30% of genes double",
               case(partial(some_genes_rise, share=0.3, factor=2, n_cells=400)), 0.05, 0.1, 2),
    Correction(swap(composition, "beside_slight_changes", lambda *given: given[2]), "30% rise 1.3-fold",
               case(partial(some_genes_rise, share=0.3, factor=1.3, n_genes=1000)), 0.05, 0.068, 3),
    Correction(fix(composition, "small_differences", 0), "nearly all genes differ a little",
               case(partial(spread_effects, spread=0.25, size=80, n_genes=400, n_null=4), against_one),
               0.001, 0.03, 5),
    Correction(skip(composition, "if_bulk"), "nearly all genes differ widely",
               case(partial(spread_effects, spread=1.5, size=40, n_genes=400, n_null=4, n_groups=5),
                    against_one), 0.001, 0.25, 6),
    Correction(skip(composition, "if_clear"), "40 levels of 10 cells as a term",
               case(partial(in_levels, sizes=[10] * 40), term), 0.05, 0.047, 5),
    Correction(skip(composition, "overall_errors"), "20 random levels across two types",
               case(across_types, term), 0.05, 0.055, 3, design="spline"),
    Correction(fix(composition, "sizes_given_curves", None), "labels that follow a steep covariate",
               case(partial(steep_covariate, slope=2.5, share=0.4, n_cells=600, n_genes=150),
                    partial(compare, covariates="covariate")), 0.05, 0.1, 3, design="spline"),
    Correction(swap(size_factors, "limit_deep", _ones), "1 of 300 cells times 300",
               case(with_deep_cells(two(150, 300, 100), 300)), 0.05, 0.15, 4, before_test=True),
    Correction(fix(size_factors, "own_depth", 0), "15 cells that are 50 times as deep",
               case(two(15, n_genes=1000, depth=np.where(np.arange(600) < 15, 50, 1), log_mean=-2)),
               0.05, 0.03, 4, spares=True),
    Correction(swap(size_factors, "fade_shallow", _ones), "nearly empty wells, halved",
               case(with_empty_wells, halved()), 0.001, 0.009, 4, before_test=True),
    Correction(swap(overdispersion, "_shrink", _pooled), "a type with its own theta, halved, unguarded",
               case(of_types(600, 60, n_types=4, theta_by_type=True, theta=(0.1, 30), mean_sd=1.3,
                             marker_share=0.2), inside_a_type(halved(leak_guard=False))),
               0.05, 0.078, 10, before_test=True, label="theta by state"),
    Correction(swap(overdispersion, "_shrink", _unshrunk), "a type with outliers in 30 genes, cut in 12",
               case(types_with_outliers, inside_a_type(clustered(every_group, 12))),
               0.001, 0.0032, 8, before_test=True, label="theta's shrinkage"),
    Correction(skip(replicates, "at_most_likelihood_ratio"), "2 donors against 8",
               case(partial(in_donors, n_donors=10, n_genes=1000, spread=-0.5), by_donor, model="poisson"),
               0.01, 0.01, 3, design="donors"),
    Correction(skip(replicates, "limit_one_sample"), "genes that are on in one donor",
               case(in_one_donor, by_donor, genes(slice(10))), 0.01, 0.2, 2, design="donors"),
    Correction(skip(replicates, "at_most_cells"), "noise in 20 donors split as Poisson, halved",
               case(of_types(600, 40, n_types=1, n_batches=20, batch_sd=0, theta=1),
                    halved(sample_key="batch"), model="poisson"), 0.001, 0.04, 2, design="donors"),
    Correction(swap(replicates, "_DOUBT", 0), "2 donors against 2, with 10 genes",
               moderated(10, n_tables=200), 0.01, 0.011, design="donors"),
    Correction(swap(replicates, "_CAUTION", 1), "the same with many genes",
               moderated(100_000), 0.01, 0.009, design="donors"),
    Correction(skip(model, "if_real"), "4 donors against 4, with 12 genes",
               case(partial(in_donors, n_donors=8, n_genes=12, n_first=4), by_donor, model="poisson"),
               0.1, 0.15, 20, design="donors"),
    Correction(swap(distinction, "_MARGIN", 0), "refine, noise cut in 20",
               refined(of_types(600, 600, n_types=1), 20), 0.2, 0.08, 4, design="refine"),
    Correction(swap(distinction, "_MARGIN_PER_LEAK", 0), "refine, noise split as Poisson, cut in 8",
               refined(of_types(2000, 30, n_types=1, depth=100, theta=0.5), 8, model="poisson"),
               0.2, 0.15, 5, design="refine"),
]
# fmt: on

# The cost in power


def discoveries(make, analyse, *, true_only=True):
    """Find, at a false discovery rate of 0.05, the true markers or else the entries of the whole table."""

    def prepare(seed):
        adata, retest = analysed(_split(make, seed), analyse)

        def found():
            table = adjust_pvalues(retest()) < 0.05
            return table.any(axis=0)[markers(adata)] if true_only else table.ravel()

        return found

    return prepare


def changed_in_donors(rng):
    adata = donor_data("gene-specific", 5, rng, changed=0.1, n_genes=500)
    adata.obs["group"] = np.where(adata.obs["side"], "first", "second")
    adata.var["marker"] = adata.var["effect"] != 0
    return adata


def weak_types_kept(seed):
    retest = refined(of_types(400, 500, n_types=2, logfoldchange=0.8), 2)(seed)
    return lambda: retest() < 0.05


def pbmc3k(_):
    return ad.AnnData(real_counts("pbmc3k_raw"))


weak_types = of_types(1000, 1000, proportions=[5, 30, 30, 35], logfoldchange=1.0, mean_sd=1.3)
weak_gradient = of_types(400, 300, n_types=1, gradient_share=0.2, gradient_logfoldchange=1.0, mean_sd=1.3)
# By design: how to find true differences, and the number of runs.
RECALL = {
    "groups": (discoveries(weak_types, clustered(every_group, 4)), 10),
    "spline": (discoveries(weak_gradient, along_spline), 10),
    "donors": (discoveries(changed_in_donors, by_donor), 10),
    "refine": (weak_types_kept, 60),
}
PBMC3K = {
    "groups": (discoveries(pbmc3k, clustered(every_group, None), true_only=False), 1),
    "spline": (discoveries(pbmc3k, along_spline, true_only=False), 1),
}


def costs(designs, corrections):
    """Return the change in discoveries that each correction brings, by name."""
    changes = {}
    for design, (prepare, n_runs) in designs.items():
        rows, found, n_tests = [row for row in corrections if row.design == design], 0, 0
        without = np.zeros(len(rows))
        for seed in range(n_runs * bool(rows)):
            retest = prepare(seed)
            outcomes = retest()
            found, n_tests = found + outcomes.sum(), n_tests + len(outcomes)
            without += [row.without(prepare, seed, retest).sum() for row in rows]
        if rows:
            print(f"{design}: {found} of {n_tests} found with every correction", flush=True)
        changes |= {row.name: f"{found / n - 1:+z.1%}" for row, n in zip(rows, without, strict=True)}
    return changes


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="*", default=[""], help="words in the names of the corrections")
    parser.add_argument("--scale", type=int, default=5, help="multiplies the runs of the quick tests")
    options = parser.parse_args(arguments)
    rows = [row for row in CORRECTIONS if any(word in row.name for word in options.only)]
    print("Simulated markers")
    recall, real = costs(RECALL, rows), {}
    if "COUNTSPLIT_DATA" in os.environ:
        print("pbmc3k")
        real = costs(PBMC3K, rows)
    print_header("correction | simulated case | p below | with | without | recall | pbmc3k")
    for row in rows:
        shares = (
            f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}" for share in row.shares(options.scale)
        )
        name = row.label or f"`{row.name}`"
        print_row(
            name,
            row.situation + " (+)" * row.spares,
            row.level,
            *shares,
            recall[row.name],
            real.get(row.name, ""),
        )


if __name__ == "__main__":
    main()
