"""What `run` and `audit` share: their options, and the way from INPUT to DIR."""

import errno
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
from anndata import AnnData

from countsplit._logging import logger, some_names
from countsplit._parallel import threads
from countsplit._report.findings import Findings
from countsplit.cli._messages import for_command_line, in_options
from countsplit.cli._options import Options
from countsplit.cli._outputs import check_folder, check_savable, save
from countsplit.cli._prepare import read_input
from countsplit.cli._summary import summary

T = TypeVar("T", bound=Options)

_SHARED = [
    click.argument("sources", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path)),
    click.option(
        "-o",
        "--output",
        metavar="DIR",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="Folder for the results.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace earlier results in DIR."),
    click.option(
        "--metadata", metavar="FILE", type=click.Path(path_type=Path), help="A table of the samples or cells."
    ),
    click.option("--genes-in-rows/--cells-in-rows", default=None, help="What a row of a table or h5ad is."),
    click.option("--genome", metavar="NAME", help="Keep one genome of a 10x .h5 file."),
    click.option("--lazy", is_flag=True, help="Leave the counts of an h5ad or zarr on disk."),
    click.option("--layer", metavar="NAME", help="Take the counts from this layer, not from X."),
    click.option("--raw", is_flag=True, help="Take the counts from .raw."),
    click.option("--round", is_flag=True, help="Round estimated counts (SoupX, alevin) at random."),
    click.option(
        "--min-genes", default=1, type=click.IntRange(0), metavar="N", help="Keep cells with this many genes."
    ),
    click.option(
        "--min-cells",
        default=0,
        type=click.IntRange(0),
        metavar="N",
        help="Keep genes found in this many cells.",
    ),
    click.option("--gene-symbols", metavar="COLUMN", help="Show these names beside those of the genes."),
    click.option("--batch", metavar="COLUMN", help="Allow for these batches."),
    click.option("--sample", metavar="COLUMN", help="Test with these samples as the replicates."),
    click.option(
        "--seed", default=0, type=click.IntRange(0), metavar="N", help="Decides all that is random."
    ),
    click.option("--threads", "n_jobs", type=click.IntRange(1), metavar="N", help="All cores by default."),
]


class _OneLineErrors(click.Command):
    """Leaves out the usage that click prints above a wrong option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.UsageError(f"{error.format_message()} See {ctx.command_path} --help.") from None


def analysis_command(function: Callable[..., None]) -> click.Command:
    """Make a command that has the shared options before the function's own."""
    for option in reversed(_SHARED):
        function = option(function)
    return click.command(cls=_OneLineErrors, context_settings={"show_default": True})(function)


def execute(
    kind: type[T],
    analyse: Callable[[AnnData, T], Findings],
    *,
    output: Path,
    overwrite: bool,
    n_jobs: int | None,
    **settings: Any,
) -> None:
    """Read the input, analyse it, save the files and print the summary."""
    import matplotlib

    options = kind(**settings)
    with _one_line_errors(), _notes() as notes, threads(n_jobs), warnings.catch_warnings():
        options.check()
        matplotlib.use("agg")
        warnings.filterwarnings("ignore", ".*names are not unique")
        inputs = [*options.sources, *filter(None, [options.metadata])]
        check_folder(output, inputs, overwrite=overwrite)
        adata = read_input(options)
        check_savable(adata, output)
        findings = analyse(adata, options)
        # Before the files, in case the disk fills up.
        click.echo(f"\n{summary(findings)}")
        notes.insert(0, f"Command: {options.command()}")
        title = f"Clusters of {some_names([path.resolve().name for path in options.sources], 3)}"
        names = save(
            adata,
            findings,
            output,
            inputs,
            title=title,
            basis=settings.get("basis"),
            notes=notes,
            overwrite=overwrite,
        )
    click.echo(f"Wrote {', '.join(names)} to {click.format_filename(output)}.")
    if findings.has_dependent_folds:
        click.echo(
            "Warning: train and test are not independent, so verdicts and markers may be false. "
            "See the report.",
            err=True,
        )


class _Notes(logging.Handler):
    """Prints what the library says, and keeps it for the report."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(in_options(record.getMessage()))
        click.echo(self.lines[-1])


@contextmanager
def _notes() -> Iterator[list[str]]:
    handler, level = _Notes(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield handler.lines
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise click.ClickException("Out of memory. Give a subset, or an h5ad file with --lazy.") from error
    except (KeyError, OSError, ValueError) as error:
        # A draft's hidden path would mean nothing to the user.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = os.strerror(error.errno)
            raise click.ClickException(
                f"Cannot write: {cause}. Make room, or choose another disk with -o."
            ) from error
        raise click.ClickException(for_command_line(error)) from error
