"""From a formula over `obs` to a design and the hypotheses to test in it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countsplit._core.de.design import Design, require_full_rank


@dataclass(frozen=True)
class Model:
    """A design, with the formula that names its columns."""

    design: Design
    spec: Any
    reads: Mapping[Any, set[str]]  # the columns of `obs` behind each term
    formula: str
    table: pd.DataFrame  # the columns that it reads

    def design_with(self, columns: Mapping[str, Any]) -> Design | None:
        """Return the design with other values in these columns, or None if it cannot be fitted with them."""
        try:
            model = _evaluate(self.table.assign(**columns), self.formula)
        except ValueError:
            return None
        return model.design if model.columns == self.columns else None

    @property
    def columns(self) -> list[str]:
        """Names of the coefficients."""
        return list(self.spec.column_names)

    @property
    def terms(self) -> dict[str, np.ndarray]:
        """Each term's hypothesis, that its coefficients are zero."""
        rows = np.eye(len(self.columns))
        return {str(term): rows[places] for term, places in self.spec.term_indices.items() if term.degree}

    def variables(self, hypothesis: np.ndarray | None = None) -> set[str]:
        """Return the columns of `obs` that a hypothesis is about, or all that the formula reads."""
        return {key for term in self._involved(hypothesis) for key in self.reads[term]}

    def untraceable(self, hypothesis: np.ndarray) -> list[str]:
        """Return the terms of a hypothesis whose values come from no column."""
        return [str(term) for term in self._involved(hypothesis) if term.degree and not self.reads[term]]

    def _involved(self, hypothesis: np.ndarray | None) -> list[Any]:
        columns = np.ones(len(self.columns), bool) if hypothesis is None else hypothesis.any(axis=0)
        return [term for term, places in self.spec.term_indices.items() if columns[places].any()]

    def _quoted(self, expression: str) -> str:
        """Put the names of coefficients in backticks, without which formulaic reads ":" as an operator."""
        names = "|".join(map(re.escape, sorted(self.columns, key=len, reverse=True)))
        return re.sub(
            rf"`[^`]*`|(?<![\w.])({names})(?![\w.])", lambda found: f"`{found[0].strip('`')}`", expression
        )

    def contrast(self, contrast: str | Mapping[str, float] | Sequence[float]) -> np.ndarray:
        """Read an expression in the coefficients, weights by name, or one weight per coefficient."""
        weights: Any = contrast
        if isinstance(contrast, str) and contrast in self.terms:
            weights = self.terms[contrast]
        elif isinstance(contrast, str):
            from formulaic.errors import FormulaicError

            try:
                constraints = self.spec.get_linear_constraints(self._quoted(contrast))
            except (FormulaicError, KeyError, RuntimeError, ValueError):
                weights = ()
            else:
                weights = () if constraints.constraint_values.any() else constraints.constraint_matrix
        elif isinstance(contrast, Mapping):
            weights = (
                [contrast.get(name, 0) for name in self.columns] if set(contrast) <= set(self.columns) else ()
            )
        hypothesis = np.atleast_2d(np.asarray(weights, float))
        if not np.isfinite(hypothesis).all():
            raise ValueError(
                f"The contrast {contrast!r} has missing or infinite weights. Give numbers, or 0."
            )
        if hypothesis.shape[1] != len(self.columns) or np.linalg.matrix_rank(hypothesis) < len(hypothesis):
            raise ValueError(
                f"Cannot read the contrast {contrast!r}. It must combine the coefficients {self.columns}."
            )
        matrix, cells = self.design
        constant = _as_intercept(matrix[cells])
        if np.abs(hypothesis @ constant).max() > 1e-6:
            raise ValueError(
                f"The contrast {contrast!r} tests a gene's level, not a difference. Leave out the intercept."
            )
        return hypothesis


def _as_intercept(values: np.ndarray) -> np.ndarray:
    """Return the coefficients that come closest to a constant. Unscaled, a large column would hide it."""
    lengths = np.linalg.norm(values, axis=0)
    return np.linalg.lstsq(values / lengths, np.ones(len(values)))[0] / lengths


def mentions(formula: str, key: str) -> bool:
    """Tell whether a formula or term has `key` as a whole name, and not as that of a function."""
    return re.search(rf"(?<![\w.]){re.escape(key)}(?![\w(])", formula) is not None


def read_model(adata: AnnData, formula: str) -> Model:
    """Evaluate the right-hand side `formula`. Cells with a missing value are left out."""
    return _evaluate(adata.obs, formula)


def _evaluate(obs: pd.DataFrame, formula: str) -> Model:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    left, _, right = formula.rpartition("~")
    if left.strip():
        raise ValueError(f"The response is each gene in turn. Leave out the left side: '~{right}'.")
    try:
        parsed = Formula(right)
        if not isinstance(parsed, SimpleFormula):
            raise FormulaicError("It has several parts.")
        needed = [key for key in obs if mentions(right, str(key))]
        table = obs[needed].reset_index(drop=True).dropna()
        if not len(table):
            raise ValueError(f"No cell has a value in all of {needed}. Fill them in, or drop a term.")
        for key in needed:
            if pd.api.types.is_datetime64_any_dtype(table[key]):
                raise ValueError(f"adata.obs[{key!r}] holds dates. Make it a number of days, or a category.")
            if not pd.api.types.is_numeric_dtype(table[key]):
                table[key] = pd.Categorical(table[key]).remove_unused_categories()
        model = parsed.get_model_matrix(table, context={}, na_action="raise", output="numpy")
    except FormulaicError as error:
        remedy = (
            "'|' has no meaning here: add terms with '+', and for an effect of each donor, pass sample_key=."
            if "|" in right
            else f"The columns of obs are {list(obs)}."
        )
        # Further lines mark the place with a terminal's colours.
        raise ValueError(f"Cannot evaluate {formula!r}: {str(error).splitlines()[0]} {remedy}") from None

    values, spec = np.asarray(model, float), model.model_spec
    if not np.isfinite(values).all():
        raise ValueError(
            f"{formula!r} gives infinite values for some cells. Change the transform or drop them."
        )
    if empty := [str(term) for term, places in spec.term_indices.items() if not len(places)]:
        raise ValueError(f"{empty} have one level among these cells. Drop them from the formula.")
    narrow = (np.ptp(values, axis=0) > 0) & (values.std(axis=0) < 1.5e-5 * np.abs(values.mean(axis=0)))
    if narrow.any():
        raise ValueError(
            f"{spec.column_names[narrow.argmax()]!r} varies too little beside its size to be fitted, as a "
            "timestamp does. Subtract its mean with center(...) in the formula."
        )
    require_full_rank(values, spec.column_names)
    if np.abs(values @ _as_intercept(values) - 1).max() > 1e-6:
        raise ValueError(f"{formula!r} has no intercept, which every gene needs. Remove the '0 +' or '- 1'.")
    cells, matrix = np.zeros(len(obs), bool), np.zeros((len(obs), values.shape[1]))
    cells[table.index], matrix[table.index] = True, values
    reads = {
        term: {key for factor in term.factors for key in _columns_read(factor, table)} for term in spec.terms
    }
    return Model(Design(matrix, cells), spec, reads, formula, obs[needed])


def _columns_read(factor: Any, table: pd.DataFrame) -> list[str]:
    """Find the columns without which a factor cannot be evaluated; formulaic loses track of some in calls."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser.types import Term

    def needs(key: str) -> bool:
        try:
            Formula([Term([factor])]).get_model_matrix(table.drop(columns=key), context={}, output="sparse")
        except (FormulaicError, TypeError, ValueError):
            return True
        return False

    if factor.eval_method.value != "python":
        return [key for key in table if key == factor.expr]
    return list(filter(needs, table))
