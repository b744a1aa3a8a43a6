from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from countsplit._adata.formula import Design, read_design
from countsplit._adata.held_out import SizeFactors, describe_test, read_held_out
from countsplit._adata.origin import find_origin, require_train_origin
from countsplit._adata.read import as_names
from countsplit._adata.results import pack_results
from countsplit._adata.samples import read_samples
from countsplit._adata.store import check_key, require_writable, store
from countsplit._core.adjustment import Adjustment, check_adjustment
from countsplit._core.glm import fit_and_test
from countsplit._core.replicates import Pseudobulk, across_samples, cell_bins, plan_comparison
from countsplit._parallel import threads


def glm(
    adata: AnnData,
    formula: str,
    *,
    terms: str | Sequence[str] | None = None,
    contrasts: str | Sequence[str] | Mapping[str, Any] = (),
    sample_key: str | None = None,
    assume_independent: bool = False,
    size_factors: SizeFactors = True,
    adjust: Adjustment = "two_stage",
    leak_guard: bool = True,
    key_added: str = "glm",
    n_jobs: int | None = None,
) -> None:
    """Fit any design to every gene of the test layer, and test its terms or contrasts.

    The model and test are those of :func:`~countsplit.tl.rank_genes_groups`. A term is tested with all
    others in the model.

    Parameters
    ----------
    adata
        A split object.
    formula
        Columns of ``obs`` in formulaic's syntax, such as ``"~ bs(train_pseudotime, df=4) + batch"``. Cells
        with a missing value are left out.
    terms
        The terms to test. Unless `contrasts` are given, the default is every term that comes from train, or
        with `assume_independent` every term; but none that involves `sample_key`.
    contrasts
        Expressions such as ``"type[T.b] - type[T.c]"``; or a mapping from a name to an expression, to weights
        by coefficient name, or to one weight per coefficient.
    sample_key
        A column of ``obs`` with each cell's donor or sample, to make samples the replicates. A term may vary
        within samples, such as a pseudotime, or between them. The formula need not name this column.
    assume_independent
        Accept tested columns that were known in advance, or fitted on ``cs.get.fold(adata, "train")``.
    size_factors, adjust, leak_guard
        As in :func:`~countsplit.tl.rank_genes_groups`.
    key_added
        Where to store the result.
    n_jobs
        Number of threads; all cores by default.

    Returns
    -------
    Sets these slots:

    ``uns[key_added]``
        One group per term or contrast, for :func:`countsplit.get.results`. For a term of several columns,
        such as a spline, ``logfoldchanges`` is the range of its fitted effect and there is no interval.
    ``varm[f"{key_added}_coefficients"]``
        Coefficients on the natural log scale, named in ``uns[key_added]["params"]["coefficients"]``.
        They weigh cells, not samples, even with `sample_key`.

    Examples
    --------
    >>> import countsplit as cs
    >>> adata = cs.datasets.simulate(300, 200, n_types=1, gradient_share=0.2, n_batches=2)
    >>> cs.pp.split(adata)
    >>> cs.tl.pseudotime(adata, batch_key="batch")
    >>> cs.tl.glm(adata, "~ train_pseudotime + batch")
    >>> list(cs.get.results(adata, key="glm")["group"].unique())
    ['train_pseudotime']
    """
    require_writable(adata)
    check_key(key_added)
    check_adjustment(adjust)
    design = read_design(adata, formula)
    hypotheses = _hypotheses(
        adata, design, terms, contrasts, sample_key, assume_independent=assume_independent
    )
    if sample_key is not None:
        tests = ((name, design.matrix, design.cells, rows) for name, rows in hypotheses.items())
        samples = read_samples(adata, sample_key, tests, "terms= or contrasts=")
    with threads(n_jobs):
        data = read_held_out(adata, np.where(design.cells, 0, -1), size_factors, guard=leak_guard)
        coefficients, results = fit_and_test(
            data, design.matrix, design.cells, list(hypotheses.values()), centre=size_factors is True
        )
        if sample_key is not None:
            bins = np.full(adata.n_obs, -1)
            bins[design.cells] = cell_bins(design.matrix[design.cells], samples[design.cells])
            bulk = Pseudobulk.of(data, samples, bins)
            for place, rows in enumerate(hypotheses.values()):
                comparison = plan_comparison(design.matrix, design.cells, samples, rows)
                results[place] = across_samples(bulk, comparison, results[place], centre=size_factors is True)
        params = {"formula": formula, "coefficients": design.columns, "sample_key": sample_key}
        params |= describe_test(adata, size_factors)
        packed = pack_results(adata, dict(zip(hypotheses, results, strict=True)), adjust, params)
    store(adata, uns={key_added: packed}, varm={f"{key_added}_coefficients": coefficients})


def _hypotheses(
    adata: AnnData,
    design: Design,
    terms: Any,
    contrasts: Any,
    sample_key: str | None,
    *,
    assume_independent: bool,
) -> dict[str, np.ndarray]:
    """Choose what to test. Only tested columns need a known origin; the others are adjusted for."""
    from_train = {key for key in design.variables() if find_origin(adata, key) is not None}
    named = contrasts if isinstance(contrasts, Mapping) else {text: text for text in as_names(contrasts)}
    available = design.terms
    if terms is not None:
        spelled = {name.replace(" ", ""): name for name in available}
        chosen = [spelled.get(name.replace(" ", ""), name) for name in as_names(terms)]
    elif named:
        chosen = []
    else:
        testable = [name for name, rows in available.items() if sample_key not in design.variables(rows)]
        chosen = [name for name in testable if design.variables(available[name]) <= from_train]
        chosen = testable if assume_independent or not chosen else chosen
    if set(chosen) - set(available) or not (chosen or named):
        raise ValueError(f"Cannot test the terms {chosen}. The formula's terms are {list(available)}.")
    hypotheses = {name: design.contrast(available[name].tolist()) for name in chosen}
    hypotheses |= {str(name): design.contrast(contrast) for name, contrast in named.items()}
    for key in sorted({key for rows in hypotheses.values() for key in design.variables(rows)} - from_train):
        require_train_origin(adata, key, assume_independent=assume_independent)
    return hypotheses
