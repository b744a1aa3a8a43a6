"""`countsplit run`."""

import math
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from countsplit._parallel import threads
from countsplit.cli._analyse import analyse, summary
from countsplit.cli._messages import for_command_line
from countsplit.cli._options import Options
from countsplit.cli._outputs import NAMES, check_folder, save
from countsplit.cli._prepare import prepare


def _resolution(text: str) -> float | str:
    with suppress(ValueError):
        if text == "auto" or 0 <= float(text) < math.inf:
            return text if text == "auto" else float(text)
    raise click.BadParameter(f"{text!r} is neither 'auto' nor a number of 0 or more.")


class _OneLineErrors(click.Command):
    """Leaves out the usage that click prints above a wrong option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.UsageError(f"{error.format_message()} See {ctx.command_path} --help.") from None


@click.command(cls=_OneLineErrors, context_settings={"show_default": True})
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for the results.",
)
@click.option("--overwrite", is_flag=True, help="Replace earlier results in DIR.")
@click.option("--genes-in-rows", is_flag=True, help="The table has a row for each gene.")
@click.option("--genome", metavar="NAME", help="Keep one genome of a 10x .h5 file.")
@click.option("--lazy", is_flag=True, help="Leave the counts of an h5ad or zarr on disk.")
@click.option("--layer", metavar="NAME", help="Take the counts from this layer, not from X.")
@click.option("--raw", is_flag=True, help="Take the counts from .raw.")
@click.option("--round", is_flag=True, help="Round estimated counts (SoupX, alevin) at random.")
@click.option(
    "--min-genes", default=1, type=click.IntRange(0), metavar="N", help="Keep cells with this many genes."
)
@click.option(
    "--min-cells", default=0, type=click.IntRange(0), metavar="N", help="Keep genes found in this many cells."
)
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
@click.option("--batch", metavar="COLUMN", help="Adjust clusters and tests for these batches.")
@click.option("--sample", metavar="COLUMN", help="Test with these samples as the replicates.")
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
@click.option("--umap", is_flag=True, help="Draw a UMAP, which is slow, not the components.")
@click.option(
    "--seed", default=0, type=click.IntRange(0), metavar="N", help="Decides the split and the clustering."
)
@click.option("--threads", "n_jobs", type=click.IntRange(1), metavar="N", help="All cores by default.")
def run(output: Path, *, overwrite: bool, n_jobs: int | None, **settings: Any) -> None:
    """Cluster and test the raw counts in INPUT, and write a report.

    INPUT is an .h5ad, .loom, 10x .h5, .csv or .tsv file, or a zarr or 10x folder. DIR gets result.h5ad,
    markers.csv and report.html.
    """
    import matplotlib

    options = Options(**settings)
    _check_combination(options)
    matplotlib.use("agg")
    notes = [f"Command: {options.command()}"]

    def note(text: str) -> None:
        notes.append(text)
        click.echo(text)

    try:
        with threads(n_jobs), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*names are not unique")
            check_folder(output, options.source, overwrite=overwrite)
            adata, layer = prepare(options, note)
            groupby = analyse(adata, layer, options, note)
            save(adata, groupby, output, options.source, notes=notes, overwrite=overwrite)
    except MemoryError as error:
        raise click.ClickException("Out of memory. Give a subset, or an h5ad file with --lazy.") from error
    except (KeyError, OSError, ValueError) as error:
        raise click.ClickException(for_command_line(error)) from error
    click.echo(f"\n{summary(adata, groupby)}")
    click.echo(f"Wrote {', '.join(NAMES)} to {click.format_filename(output)}.")
    if adata.uns["diagnose"]["flagged"]:
        click.echo(
            "Warning: train and test are not independent, so markers may be false. See the report.", err=True
        )


def _check_combination(options: Options) -> None:
    if options.raw and options.layer is not None:
        raise click.ClickException("--raw and --layer name two places for the counts. Leave out one.")
    if options.model == "poisson" and options.theta is not None:
        raise click.ClickException("--model poisson takes no --theta. Leave out one.")
    if options.lazy and (options.genes_in_rows or options.genome is not None):
        raise click.ClickException("--lazy is for h5ad and zarr, which take no --genes-in-rows or --genome.")
    if options.lazy and find_spec("dask") is None:
        raise click.ClickException("--lazy needs dask. Install countsplit with its dask extra.")
