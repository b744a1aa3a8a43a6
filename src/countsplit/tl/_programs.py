from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.checks import check_count
from countsplit._core.de.adjustment import Adjustment, check_adjustment
from countsplit._core.de.design import adjusting_columns, require_full_rank
from countsplit._core.de.gene_holdout import N_PANELS
from countsplit._core.de.pseudobulk.design import MIN_SAMPLES
from countsplit._core.programs.factors import Features, factorise
from countsplit._core.programs.panels import test_by_panel
from countsplit._core.programs.rank import rank_curve
from countsplit._core.programs.testing import (
    against_others,
    test_programs,
    usage_design,
)
from countsplit._core.seeds import Rng, as_seed
from countsplit._core.size_factors import MIN_GENES_FOR_SIZES
from countsplit._core.strata import distinct_rows
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.comparisons import check_adjusted_for, describe_test, read_samples
from countsplit._store.holdout import HoldOut, HoldOutKind
from countsplit._store.inputs import as_names, read_counts, read_covariates, read_labels
from countsplit._store.latent import BatchKey, batch_columns, read_batches
from countsplit._store.marker_table import pack_results
from countsplit._store.provenance import Fit, fit_slots
from countsplit._store.results import require_own_names, result_slots, stored_results, writing
from countsplit._store.slots import check_key, require_writable
from countsplit._store.split import read_split
from countsplit._store.theta import current_theta

# Each panel needs size factors of its own.
_FEWEST_GENES = N_PANELS * MIN_GENES_FOR_SIZES


@shared_parameters
def programs(
    adata: AnnData,
    *,
    n_programs: int | None = None,
    max_programs: int = 30,
    n_top_genes: int = 2000,
    batch_key: BatchKey = None,
    covariates: str | Sequence[str] = (),
    sample_key: str | None = None,
    holdout: HoldOutKind = "counts",
    layer: str | None = None,
    adjust: Adjustment = "two_stage",
    key_added: str = "programs",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Find non-negative gene programs, and test every gene against each on counts that did not shape it.

    A gene scores high if it rises where the program takes the place of the others (:doc:`/programs`).

    Parameters
    ----------
    adata
        A split object, or with ``holdout="genes"`` any raw counts.
    n_programs
        By default, the fewest that predict a thinned part of the fitted counts as well as any number does.
        If that is 1, the cells do not differ, and nothing is tested.
    max_programs
        The most to try.
    n_top_genes
        The number of variable genes to factorise. All genes are tested.
    batch_key
        One or more columns of ``obs``. Each gene is brought to one mean in all batches before the fit, and
        the test adjusts for them. A program that sets one batch apart is lost.
    covariates
        Columns of ``obs`` for which only the test adjusts.
    sample_key
        A column of ``obs`` with each cell's donor or sample, to make samples the replicates.
    holdout
        ``"counts"`` fits the train layer and tests the test layer. ``"genes"`` needs no split: it fits all
        counts, and tests each fifth of the genes against programs that were fitted again without it.
    layer, adjust
        As in :func:`~countsplit.tl.rank_genes_groups`.
    $key_added
    $rng
    $n_jobs

    Returns
    -------
    Sets these slots, for :func:`countsplit.get.programs`:

    ``obs[f"{key_added}_0"]``, ...
        Each program's share of each cell, the most used first; NaN for a cell without counts in the variable
        genes. :func:`~countsplit.tl.glm` accepts these columns with the same `holdout`.
    ``varm[f"{key_added}_loadings"]``
        Genes by programs: each variable gene's share of the program's counts, and 0 for other genes.
    ``uns[key_added]``
        A group for each program, named as its column, for :func:`countsplit.get.results`.
        ``logfoldchanges`` compare a usage of 1 with one of 0, which few cells may span.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 300, n_types=3, marker_share=0.1)
    >>> cs.pp.split(adata)
    >>> cs.tl.programs(adata)
    >>> list(cs.get.results(adata, key="programs")["group"].unique())
    ['programs_0', 'programs_1', 'programs_2']
    """
    require_writable(adata)
    check_key(key_added)
    check_adjustment(adjust)
    check_count("max_programs", max_programs, least=2)
    check_count("n_top_genes", n_top_genes, least=_FEWEST_GENES)
    if n_programs is not None:
        check_count("n_programs", n_programs, least=2)
    require_own_names(
        adata,
        key_added,
        "programs",
        {"obs": [f"{key_added}_{place}" for place in range(max(max_programs, n_programs or 0))]},
    )
    held_out, seed = HoldOut(holdout, layer), as_seed(rng)
    adjusted_for = [*batch_columns(batch_key), *as_names(covariates)]
    params = {"sample_key": sample_key, "reference": "other programs", **describe_test(adata, held_out, True)}
    check_adjusted_for(adata, held_out, [*adjusted_for, sample_key])
    batches, nuisance = read_batches(adata, batch_key), _nuisance(adata, adjusted_for)
    if sample_key is not None and len(read_labels(adata, sample_key, complete=True)[1]) < MIN_SAMPLES:
        raise ValueError(
            f"adata.obs[{sample_key!r}] has fewer than {MIN_SAMPLES} samples. Leave out sample_key for a "
            "result that holds for these samples only."
        )

    with threads(n_jobs):
        split = None if held_out.predicts else read_split(adata)
        counts = split.train if split else read_counts(adata, layer)
        codes = None if batches is None else distinct_rows(batches)
        features, tables = Features.of(counts.by_cell, n_top_genes, codes, seed), {}
        if len(features.genes) < _FEWEST_GENES or (n_programs or 2) > features.most_programs:
            raise ValueError(
                f"{adata.n_obs} cells and {len(features.genes)} variable genes are too few for "
                f"{n_programs or 2} programs. Keep at least {_FEWEST_GENES} genes, and 5 cells and genes for "
                "each program."
            )
        if n_programs is None:
            theta = split.theta.of_share(split.shares[0]) if split else current_theta(adata, counts)[0]
            curve = rank_curve(counts, theta, features, min(max_programs, features.most_programs))
            n_programs, tried = curve.best + 1, np.arange(1, len(curve.scores) + 1)
            tables["curve"] = pd.DataFrame({"n_programs": tried, "score": curve.scores, "se": curve.errors})
        names, sample = [f"{key_added}_{place}" for place in range(n_programs)], features.sample()
        loadings = factorise(sample, n_programs, seed)
        (usages,) = features.usages([loadings])
        summary = pd.DataFrame({"program": names, "mean_usage": np.nanmean(usages, axis=0)})
        stored: dict[str, Any] = {"params": params}
        if n_programs > 1:
            if (design := usage_design(usages, nuisance)) is None:
                raise ValueError(
                    f"{n_programs} programs cannot be told from each other and the covariates. "
                    "Pass a smaller n_programs, or fewer covariates."
                )
            hypotheses = against_others(usages, design.matrix.shape[1])
            tests = ((name, design, rows) for name, rows in zip(names, hypotheses, strict=True))
            samples = read_samples(adata, sample_key, tests, "a smaller n_programs")
            if split:
                results = test_programs(split, design, hypotheses, samples)
            else:
                results, summary["recovered"] = test_by_panel(
                    counts, features, sample, usages, nuisance, samples
                )
            stored = pack_results(adata, names, results, adjust, params)

    columns = dict(zip(names, usages.T, strict=True))
    fits = [Fit(name, values, "ordering", {"method": "nmf"}) for name, values in columns.items()]
    earlier = stored_results(adata, "programs").get(key_added)
    with writing(adata) as write:
        # A run with fewer programs must not leave the last ones of an earlier run.
        write({"obs": dict.fromkeys(earlier["programs"]["program"] if earlier else ())})
        write(fit_slots(adata, fits) if split else {"obs": columns})
        write({"varm": {f"{key_added}_loadings": features.count_shares(loadings)}})
        stored |= {"programs": summary, **tables}
        write(result_slots(adata, key_added, "programs", stored, [*adjusted_for, sample_key]))


def _nuisance(adata: AnnData, keys: Sequence[str]) -> np.ndarray:
    """Return the covariates' columns, without an intercept or a factor's first level."""
    table = adjusting_columns(read_covariates(adata, keys), adata.n_obs)
    require_full_rank(table.assign(Intercept=1).to_numpy(float), [*table, "Intercept"])
    return table.to_numpy(float)
