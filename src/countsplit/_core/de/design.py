"""What is tested: a model matrix with hypotheses, or groups of cells with covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd


class Design(NamedTuple):
    """A full-rank model matrix with a row for every cell, of which the masked `cells` are fitted."""

    matrix: np.ndarray
    cells: np.ndarray


@dataclass(frozen=True)
class GroupComparison:
    """Each of the `tested` groups against a reference group, or against all other cells."""

    name: str
    codes: np.ndarray  # each cell's group; -1 takes no part
    labels: Sequence[str]
    tested: Sequence[int]
    reference: int | None
    covariates: Sequence[pd.Series]  # numbers or categories

    @cached_property
    def nuisance(self) -> list[pd.DataFrame]:
        """The columns of each covariate."""
        return [model_columns(covariate) for covariate in self.covariates]

    def require_unconfounded(self) -> None:
        """Report before any fitting a group that its covariates determine."""
        for group in self.tested if self.covariates else ():
            self.design(group)

    def design(self, group: int) -> tuple[Design, np.ndarray]:
        """Return intercept, covariates and group, and the hypothesis that the group has no effect."""
        cells = self.codes >= 0 if self.reference is None else np.isin(self.codes, [group, self.reference])
        columns = [("Intercept", np.ones(len(cells)))]
        for covariate, table in zip(self.covariates, self.nuisance, strict=True):
            varying = [(name, values) for name, values in table.items() if np.ptp(values.to_numpy()[cells])]
            # The first level that these cells have is a factor's baseline.
            columns += varying if pd.api.types.is_numeric_dtype(covariate) else varying[1:]
        names, values = zip(
            *columns, (f"{self.name}[{self.labels[group]}]", self.codes == group), strict=True
        )
        matrix = np.column_stack(values)
        require_full_rank(matrix[cells], names)
        return Design(matrix, cells), np.eye(len(names))[-1:]


def model_columns(covariate: pd.Series) -> pd.DataFrame:
    """Return categories as one indicator each, and numbers from 0, or a timestamp would seem constant."""
    if pd.api.types.is_numeric_dtype(covariate):
        return (covariate - covariate.min()).to_frame()
    return pd.get_dummies(covariate, dtype=float).rename(columns=lambda level: f"{covariate.name}[{level}]")


def adjusting_columns(covariates: Sequence[pd.Series], n_cells: int) -> pd.DataFrame:
    """Return the centred columns of covariates, for a design that has an intercept already."""
    tables = [model_columns(c).iloc[:, 0 if pd.api.types.is_numeric_dtype(c) else 1 :] for c in covariates]
    table = pd.concat([pd.DataFrame(index=range(n_cells)), *tables], axis=1)
    return table - table.mean()


def require_full_rank(design: np.ndarray, names: Sequence[str]) -> None:
    """Name the first set of columns that cannot be told apart."""
    if len(design) <= design.shape[1]:
        raise ValueError(
            f"{len(design)} cells are too few for {design.shape[1]} coefficients. Simplify the design."
        )
    gram = design.T @ design
    norms = np.sqrt(np.diag(gram))
    gram /= np.maximum(np.outer(norms, norms), 1e-300)
    if np.linalg.eigvalsh(gram)[0] > 1e-10:
        return
    for size in range(1, len(gram) + 1):
        values, vectors = np.linalg.eigh(gram[:size, :size])
        if values[0] <= 1e-10:
            involved = [names[column] for column in np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist()]
            raise ValueError(
                f"The design is rank deficient: {', '.join(map(repr, involved))} are confounded, or constant "
                "among these cells. Drop one of these terms, or merge levels."
            )
