"""The design of a study: its batches, samples and conditions."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import click
from anndata import AnnData

from countsplit import tl
from countsplit._logging import logger
from countsplit._store.comparisons import read_plan
from countsplit._store.inputs import read_labels
from countsplit.cli._options import RunOptions
from countsplit.io._errors import InputError

CONDITIONS_KEY = "conditions"
# Libraries of one donor are no replicates, so donors come first.
_SAMPLE_NAMES = (
    "(donor|patient|subject|individual|mouse|animal)(.?id)?",
    "sample(.?id)?|orig.ident",
    ".*input",
)
_CONTROL = re.compile(
    r"(?i)control|ctrl|ctl|untreated|unstim(ulated)?|vehicle|mock|healthy|normal|wt|wild.?type"
)


@dataclass(frozen=True)
class Study:
    """Columns that were known before the counts."""

    batch: str | None
    sample: str | None
    condition: str | None = None
    reference: str | None = None
    # These must not shape the clusters, or a type would be cut into its samples or conditions.
    aligned: Sequence[str] = ()

    @classmethod
    def of(cls, adata: AnnData, options: RunOptions) -> "Study":
        """Check the conditions before the work starts, and choose their replicates."""
        condition, sample = options.condition, options.sample
        if condition is None:
            return cls(options.batch, sample, aligned=_without_implied(adata, [options.batch]))
        levels = read_labels(adata, condition, complete=True)[1]
        if not 2 <= len(levels) <= adata.n_obs / 10:
            raise InputError(
                f"The column {condition!r} has {len(levels):,} level(s). Give --condition one with a few."
            )
        adata.obs[condition] = adata.obs[condition].astype("category")
        reference = options.reference or next(filter(_CONTROL.fullmatch, levels), levels[0])
        if reference not in levels:
            raise InputError(
                f"The column {condition!r} has no {reference!r}. Give --reference one of {levels}."
            )
        known = _sample_columns(adata, condition)
        if (
            sample is None
            and known
            and cls(options.batch, known[0], condition, reference)._can_compare(adata)
        ):
            sample = known[0]
        aligned = _without_implied(adata, [options.batch, sample or next(iter(known), None), condition])
        study = cls(options.batch, sample, condition, reference, aligned)
        if not study._can_compare(adata):
            raise InputError(
                f"The conditions in {condition!r} have fewer than 2 samples each, or are confounded with the "
                "batches. Leave out --sample or --batch."
            )
        replicates = (
            f"the samples in {sample!r}"
            if sample
            else "cells, so chance differences between samples count too"
        )
        logger.warning(f"Conditions are compared with {reference!r}. The replicates are {replicates}.")
        return study

    @property
    def known(self) -> list[str]:
        """All columns."""
        return list(dict.fromkeys(filter(None, (self.batch, self.sample, self.condition, *self.aligned))))

    def compare_conditions(self, adata: AnnData, groupby: str) -> None:
        """Test the conditions inside each cluster. The clusters are a result even if that cannot be done."""
        if self.condition is None or self.reference is None:
            return
        click.echo("Comparing the conditions ...")
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skipped comparisons")
                tl.rank_genes_groups(
                    adata,
                    self.condition,
                    reference=[self.reference],
                    within=groupby,
                    covariates=self._covariates(adata),
                    sample_key=self.sample,
                    assume_independent=True,
                    key_added=CONDITIONS_KEY,
                )
        except ValueError as error:
            logger.warning(f"The conditions were not compared. {error}")

    def _covariates(self, adata: AnnData) -> list[str]:
        """Adjust for batches, unless each has one condition, as when they are the samples."""
        if (
            self.batch is None
            or adata.obs.groupby(self.batch, observed=True)[self.condition].nunique().max() == 1
        ):
            return []
        return [] if self.batch == self.sample else [self.batch]

    def _can_compare(self, adata: AnnData) -> bool:
        plan = read_plan(adata, str(self.condition), "all", [str(self.reference)], self._covariates(adata))
        samples = None if self.sample is None else read_labels(adata, self.sample)[0]
        return len(plan.obstacles(samples)) < len(plan.rows)


def _sample_columns(adata: AnnData, condition: str) -> list[str]:
    """Return the complete columns that are named like donors or samples, and have several of them."""
    named = (
        key for name in _SAMPLE_NAMES for key in adata.obs if re.fullmatch(name, str(key), re.IGNORECASE)
    )
    keys = [
        key
        for key in named
        if key != condition
        and adata.obs[key].notna().all()
        and 1 < adata.obs[key].nunique() < adata.n_obs / 5
    ]
    for key in keys[:1]:
        adata.obs[key] = adata.obs[key].astype("category")
    return keys


def _without_implied(adata: AnnData, keys: Sequence[str | None]) -> list[str]:
    """Leave out each column whose levels another one tells, as a sample tells its condition."""
    kept: list[str] = []
    for key in sorted(dict.fromkeys(filter(None, keys)), key=lambda key: -adata.obs[key].nunique()):
        if all(adata.obs.groupby(finer, observed=True)[key].nunique().max() > 1 for finer in kept):
            kept.append(key)
    return kept
