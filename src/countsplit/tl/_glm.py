from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core import de
from countsplit._core.de.adjustment import Adjustment, check_adjustment
from countsplit._core.de.gene_holdout import GenePanels
from countsplit._core.seeds import Rng, as_seed
from countsplit._docs import shared_parameters
from countsplit._parallel import threads
from countsplit._store.comparisons import (
    SizeFactors,
    check_adjusted_for,
    describe_test,
    read_samples,
    read_sizes,
)
from countsplit._store.formula import Model, read_model
from countsplit._store.holdout import HoldOut, HoldOutKind
from countsplit._store.inputs import as_names, read_counts
from countsplit._store.marker_table import pack_results
from countsplit._store.predicted import predict_and_test
from countsplit._store.record import is_split
from countsplit._store.results import result_slots, writing
from countsplit._store.slots import check_key, require_writable


@shared_parameters
def glm(
    adata: AnnData,
    formula: str,
    *,
    terms: str | Sequence[str] | None = None,
    contrasts: str | Sequence[str] | Mapping[str, Any] = (),
    sample_key: str | None = None,
    holdout: HoldOutKind = "counts",
    layer: str | None = None,
    assume_independent: bool | str | Sequence[str] = False,
    size_factors: SizeFactors = True,
    adjust: Adjustment = "two_stage",
    leak_guard: bool = True,
    key_added: str = "glm",
    rng: Rng = 0,
    n_jobs: int | None = None,
) -> None:
    """Fit any design to every gene, on counts that did not shape it, and test its terms or contrasts.

    The model and test are those of :func:`~countsplit.tl.rank_genes_groups`. A term is tested with all
    others in the model.

    Parameters
    ----------
    adata
        A split object, or with ``holdout="genes"`` any raw counts.
    formula
        Columns of ``obs`` in formulaic's syntax, such as ``"~ bs(train_pseudotime, df=4) + batch"``. Cells
        with a missing value are left out.
    terms
        The terms to test. Unless `contrasts` are given, the default is every term that comes from train or
        was known in advance, or with ``holdout="genes"`` every term; but none that involves `sample_key`.
    contrasts
        Terms, or expressions such as ``"type[T.b] - type[T.c]"``; or a mapping from a name to one of those,
        to weights by coefficient name, or to one weight per coefficient.
    sample_key
        A column of ``obs`` with each cell's donor or sample, to make samples the replicates. A term may vary
        within samples, such as a pseudotime, or between them. The formula need not name this column.
    $holdout
    assume_independent
        The columns that were known in advance, such as a condition, or ``True`` for all. For a fit of your
        own, use :func:`~countsplit.tl.derive`.
    layer, size_factors, adjust, leak_guard, rng
        As in :func:`~countsplit.tl.rank_genes_groups`.
    $key_added
    $n_jobs

    Returns
    -------
    Sets these slots:

    ``uns[key_added]``
        One group per term or contrast, for :func:`countsplit.get.results`. For a term of several columns,
        such as a spline, ``logfoldchanges`` is the range of its fitted effect and there is no interval.
        ``recovered`` has a row for each ``column`` that was predicted: the share of cells that got their own
        label, or for numbers the rank correlation.
    ``varm[f"{key_added}_coefficients"]``
        Coefficients on the natural log scale, named in ``uns[key_added]["params"]["coefficients"]``, for
        :func:`countsplit.get.coefficients`. They weigh cells, not samples, even with `sample_key`.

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
    all_known = isinstance(assume_independent, bool | np.bool_)
    known = () if all_known else tuple(as_names(assume_independent))
    held_out, seed = HoldOut(holdout, layer, all_known and bool(assume_independent), known), as_seed(rng)
    model = read_model(adata, formula)
    if strangers := sorted(set(known) - model.variables()):
        raise ValueError(f"assume_independent names {strangers}, which the formula does not read.")
    hypotheses = _hypotheses(adata, model, terms, contrasts, sample_key, held_out)
    check_adjusted_for(adata, held_out, [sample_key, size_factors])
    tests = ((name, model.design, rows) for name, rows in hypotheses.items())
    samples = read_samples(adata, sample_key, tests, "terms= or contrasts=")
    sizes = read_sizes(adata, size_factors)
    params = {"formula": formula, "coefficients": model.columns, "sample_key": sample_key}
    params |= describe_test(adata, held_out, size_factors)
    # scanpy's plots need both.
    tested_keys = [key for rows in hypotheses.values() for key in sorted(model.variables(rows))]
    factors_first = sorted(tested_keys, key=lambda key: pd.api.types.is_numeric_dtype(adata.obs[key]))
    params |= {"reference": "no effect", "groupby": next(iter(factors_first), "")}
    with threads(n_jobs):
        if held_out.predicts:
            panels = GenePanels.deal(read_counts(adata, layer), seed)
            coefficients, results, recovered = predict_and_test(
                adata, panels, model, hypotheses, samples, sizes, known
            )
            table = pd.DataFrame(recovered.items(), columns=["column", "recovered"])
            tables = {"recovered": table} if recovered else {}
        else:
            tested, guarded = list(hypotheses.values()), leak_guard and holdout == "counts"
            coefficients, estimates = de.test(
                held_out.read(adata), model.design, tested, samples, sizes=sizes, leak_guard=guarded
            )
            results, tables = dict(zip(hypotheses, estimates, strict=True)), {}
        packed = pack_results(adata, list(results), list(results.values()), adjust, params) | tables
    with writing(adata) as write:
        inputs = [*sorted(model.variables()), sample_key, size_factors]
        write(result_slots(adata, key_added, "glm", packed, inputs))
        write({"varm": {f"{key_added}_coefficients": coefficients}})


def _hypotheses(
    adata: AnnData, model: Model, terms: Any, contrasts: Any, sample_key: str | None, holdout: HoldOut
) -> dict[str, np.ndarray]:
    """Choose what to test. Only tested columns need a known origin; the others are adjusted for."""
    assume_independent = holdout.assume_independent
    from_train = {key for key in model.variables() if is_split(adata) and holdout.is_from_train(adata, key)}
    named = contrasts if isinstance(contrasts, Mapping) else {text: text for text in as_names(contrasts)}
    available = model.terms
    if terms is not None:
        spelled = {name.replace(" ", ""): name for name in available}
        chosen = [spelled.get(name.replace(" ", ""), name) for name in as_names(terms)]
    elif named:
        chosen = []
    else:
        testable = [name for name, rows in available.items() if sample_key not in model.variables(rows)]
        chosen = [
            name for name in testable if model.variables(available[name]) <= {*from_train, *holdout.known}
        ]
        chosen = testable if assume_independent or holdout.kind == "genes" or not chosen else chosen
    if set(chosen) - set(available) or not (chosen or named):
        raise ValueError(f"Cannot test the terms {chosen}. The formula's terms are {list(available)}.")
    hypotheses = {name: model.contrast(available[name].tolist()) for name in chosen}
    hypotheses |= {str(name): model.contrast(contrast) for name, contrast in named.items()}
    for key in sorted({key for rows in hypotheses.values() for key in model.variables(rows)} - from_train):
        holdout.check_tested(adata, key)
    for term in (term for rows in hypotheses.values() for term in model.untraceable(rows)):
        if not assume_independent:
            raise ValueError(
                f"The term {term!r} reads no column of adata.obs, so it is not known to come from train. "
                "Store it with cs.tl.derive, or pass assume_independent=True if it was known in advance."
            )
    return hypotheses
