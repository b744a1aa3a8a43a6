"""The design of a study: its batches, samples and conditions."""

import re
import warnings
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

    @classmethod
    def of(cls, adata: AnnData, options: RunOptions) -> "Study":
        """Check the conditions before the work starts. Several inputs are samples, if they replicate them."""
        condition, sample = options.condition, options.sample
        if condition is None:
            return cls(options.batch, sample)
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
        of_files = next((key for key in ("input", "sample") if key in adata.obs), None)
        if sample is None and of_files and adata.obs[of_files].notna().all():
            sample = (
                of_files if cls(options.batch, of_files, condition, reference)._can_compare(adata) else None
            )
        study = cls(options.batch, sample, condition, reference)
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
        return list(dict.fromkeys(filter(None, (self.batch, self.sample, self.condition))))

    @property
    def aligned(self) -> list[str]:
        """The columns that must not shape the clusters, or a type would be cut into its conditions."""
        return list(dict.fromkeys(filter(None, (self.batch, self.condition))))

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
