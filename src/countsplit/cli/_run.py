"""`countsplit run`."""

import math
from contextlib import suppress
from typing import Any

import click

from countsplit.cli._analyse import analyse
from countsplit.cli._command import analysis_command, execute
from countsplit.cli._options import RunOptions


def _resolution(text: str) -> float | str:
    with suppress(ValueError):
        if text == "auto" or 0 <= float(text) < math.inf:
            return text if text == "auto" else float(text)
    raise click.BadParameter(f"{text!r} is neither 'auto' nor a number of 0 or more.")


@analysis_command
@click.option("--model", default="nb", type=click.Choice(["nb", "poisson"]), help="The noise of the counts.")
@click.option(
    "--theta", type=click.FloatRange(0), metavar="X", help="One known theta, in place of estimates."
)
@click.option(
    "--epsilon",
    default=0.5,
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="X",
    help="The train share of the counts.",
)
@click.option("--prefix", default="", metavar="TEXT", help="Put before the layer names 'train' and 'test'.")
@click.option(
    "--resolution",
    default="1.0",
    type=_resolution,
    metavar="X|auto",
    help="Higher gives more clusters; auto cross-validates.",
)
@click.option(
    "--refine", type=click.Choice(["different", "discrete"]), help="Merge clusters that are not so."
)
@click.option(
    "--holdout",
    default="counts",
    type=click.Choice(["counts", "genes"]),
    help="Test markers on the test counts, or with genes held out on all counts.",
)
@click.option("--umap", is_flag=True, help="Compute and store a UMAP of all cells, which is slow.")
@click.option("--condition", metavar="COLUMN", help="Compare these conditions inside each cluster.")
@click.option("--reference", metavar="NAME", help="The condition to compare with; by default a control.")
def run(**settings: Any) -> None:
    """Cluster and test the raw counts in INPUT, and write a report.

    Each INPUT is an .h5ad, .loom, 10x .h5, .mtx, .csv or .tsv file, or the folder of a pipeline. DIR gets
    result.h5ad, markers.csv and report.html, and with --condition conditions.csv.
    """
    execute(RunOptions, analyse, **settings)
