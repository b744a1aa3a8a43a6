"""The settings of `countsplit run` and `countsplit audit`."""

import shlex
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Literal

from countsplit._store.holdout import HoldOutKind
from countsplit.io._errors import InputError


@dataclass(frozen=True)
class Options:
    """Everything that decides the result of either command, each named as its option."""

    name: ClassVar[str]

    sources: tuple[Path, ...]
    metadata: Path | None
    genes_in_rows: bool | None
    genome: str | None
    lazy: bool
    layer: str | None
    raw: bool
    round: bool
    min_genes: int
    min_cells: int
    gene_symbols: str | None
    batch: str | None
    sample: str | None
    seed: int

    def check(self) -> None:
        """Refuse options that do not go together."""
        if self.lazy and find_spec("dask") is None:
            raise InputError("--lazy needs dask. Install countsplit with its dask extra.")

    def command(self) -> str:
        """Spell out the command with its defaults, so that it stays exact if those change."""
        words = ["countsplit", self.name, *map(str, self.sources), "-o", "DIR"]
        for field in fields(self)[1:]:
            option, value = f"--{field.name.replace('_', '-')}", getattr(self, field.name)
            if value is True:
                words.append(option)
            elif value is False and field.name == "genes_in_rows":
                words.append("--cells-in-rows")
            elif value is not False and value not in (None, ""):
                words += [option, str(value)]
        return shlex.join(words)


@dataclass(frozen=True)
class RunOptions(Options):
    """With those for splitting and clustering."""

    name = "run"

    model: Literal["nb", "poisson"]
    theta: float | None
    epsilon: float
    prefix: str
    resolution: float | Literal["auto"]
    refine: Literal["different", "discrete"] | None
    holdout: HoldOutKind
    umap: bool
    condition: str | None
    reference: str | None

    def check(self) -> None:
        """Refuse options that do not go together."""
        super().check()
        if self.model == "poisson" and self.theta is not None:
            raise InputError("--model poisson takes no --theta. Leave out one.")
        if self.reference is not None and self.condition is None:
            raise InputError("--reference is a level of --condition. Name that column too.")


@dataclass(frozen=True)
class AuditOptions(Options):
    """With those for the user's own clusters."""

    name = "audit"

    groupby: str
    alpha: float
    basis: str | None
