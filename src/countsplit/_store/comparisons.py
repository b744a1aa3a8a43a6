"""What a test reads beside the split: groups, size factors and samples."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from anndata import AnnData

from countsplit._core.de import Design, GroupComparison
from countsplit._core.de.plan import Plan
from countsplit._core.de.pseudobulk import TooFewSamplesError, plan_samples
from countsplit._store.holdout import HoldOut
from countsplit._store.inputs import as_names, read_column, read_covariates, read_labels, require_two_groups

# True estimates them, False turns them off; or a column of `obs`, or one value per cell.
SizeFactors = bool | str | np.ndarray


def read_plan(
    adata: AnnData,
    groupby: str,
    groups: str | Sequence[str],
    reference: str | Sequence[str],
    covariates: Sequence[str],
) -> Plan:
    """Read which groups to compare with which."""
    codes, names = read_labels(adata, groupby)
    require_two_groups(groupby, names)
    wanted = names if isinstance(groups, str) and groups == "all" else as_names(groups)
    # A group that is called "each" could be named before that word had a meaning.
    is_rule = isinstance(reference, str) and (
        reference == "rest" or (reference == "each" and "each" not in names)
    )
    others = [] if is_rule else list(dict.fromkeys(as_names(reference)))
    if unknown := [name for name in wanted + others if name not in names]:
        raise ValueError(f"adata.obs[{groupby!r}] has no cells in {unknown}. Its groups are {names}.")
    if not (is_rule or others):
        raise ValueError("reference is empty. Name one or more groups, 'rest' or 'each'.")
    left_out = others if wanted is names or len(others) == 1 else []
    tested = [names.index(name) for name in dict.fromkeys(wanted) if name not in left_out]
    if not tested:
        raise ValueError("groups names nothing but the reference. Name another group to compare with it.")
    comparison = GroupComparison(groupby, codes, names, tested, None, read_covariates(adata, covariates))
    return Plan(comparison, cast(Any, reference) if is_rule else tuple(map(names.index, others)))


def refuse_obstacles(adata: AnnData, plan: Plan, sample_key: str | None) -> None:
    """Explain why a comparison of the plan cannot be made."""
    comparisons = [groups for _, groups in plan.comparisons()]
    for groups in comparisons:
        groups.require_unconfounded()
    tests = (
        (groups.labels[group], *groups.design(group)) for groups in comparisons for group in groups.tested
    )
    read_samples(adata, sample_key, tests, "groups=")


def read_sizes(adata: AnnData, size_factors: Any) -> np.ndarray | None:
    """Return the user's size factors, or None if they are to be estimated."""
    if size_factors is True:
        return None
    if size_factors is False or size_factors is None:
        return np.ones(adata.n_obs)
    if isinstance(size_factors, str):
        size_factors = read_column(adata, size_factors)
    sizes = np.array(size_factors, float)
    if sizes.shape != (adata.n_obs,) or not np.all(np.isfinite(sizes) & (sizes >= 0)) or not sizes.any():
        raise ValueError(
            f"size_factors must be {adata.n_obs} finite, non-negative numbers, not on the log scale."
        )
    return sizes / sizes.mean()


def read_samples(
    adata: AnnData, sample_key: str | None, tests: Iterable[tuple[str, Design, np.ndarray]], option: str
) -> np.ndarray | None:
    """Return each cell's sample, after checking that samples replicate each named design and hypothesis.

    `option` is the argument by which the user can leave tests out.
    """
    if sample_key is None:
        return None
    samples, names = read_labels(adata, sample_key, complete=True)
    replicated, lacking = [], []
    for name, design, hypothesis in tests:
        try:
            plan_samples(*design, samples, hypothesis)
            replicated.append(name)
        except TooFewSamplesError:
            lacking.append(name)
    lacking = list(dict.fromkeys(lacking))
    replicated = [name for name in dict.fromkeys(replicated) if name not in lacking]
    if lacking:
        remedy = (
            f"Pass {option} to test only {replicated}" if replicated else "Add samples, simplify the design"
        )
        raise ValueError(
            f"Too few of the {len(names)} sample(s) in adata.obs[{sample_key!r}] replicate {lacking}. A "
            "comparison needs 2 or more samples on each side after any covariates; one may be on both. "
            "A term of several columns needs 3. "
            f"{remedy}, or leave out sample_key for a result that holds for these samples only."
        )
    return samples


def describe_test(adata: AnnData, holdout: HoldOut, size_factors: SizeFactors) -> dict[str, Any]:
    """Describe the test for the stored result."""
    off = size_factors is False or size_factors is None
    sizes = "estimated" if size_factors is True else "off" if off else "given"
    return holdout.describe(adata) | {"size_factors": sizes}


def check_adjusted_for(adata: AnnData, holdout: HoldOut, keys: Iterable[Any]) -> None:
    """Refuse a column from an earlier split, among those `keys` that are names."""
    for key in keys:
        if isinstance(key, str):
            holdout.is_from_train(adata, key)
