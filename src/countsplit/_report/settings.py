"""What is needed to repeat an analysis."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from anndata import AnnData

from countsplit._report.findings import Findings
from countsplit._store.marker_table import tested_groups
from countsplit._store.slots import read_record

_LIBRARIES = (
    "countsplit",
    "anndata",
    "numba",
    "numpy",
    "pandas",
    "scanpy",
    "scikit-learn",
    "scipy",
)
_INTERNAL = {
    "id",
    "split",
    "digest",
    "use_raw",
    "refine",
    "column",
    "embedding",
    "parent",
    "parent_cells",
    "anchors",
}
_OF_MARKERS = {"method", "holdout", "predicted", "reference"}


def settings(adata: AnnData, findings: Findings) -> dict[str, str]:
    """Return each step's recorded settings as a line of text, in the order of the analysis."""
    record = read_record(adata)
    params = {key: result["params"] for key, result in findings.results.items()}
    params |= {"conditions": findings.conditions.result["params"]} if findings.conditions else {}
    split = record["split"] if findings.reads_folds else {}
    if not tested_groups(findings.results["audit"]):
        params["audit"] = {name: value for name, value in params["audit"].items() if name not in _OF_MARKERS}
    steps = {
        "overdispersion": record.get("theta") if split.get("model") == "nb" else None,
        "split": split,
        "select": params.pop("select", None),
        "cluster": findings.origin and findings.origin["recipe"],
        "refine": params.pop("refine", None),
    }
    return describe_steps(steps | params)


def describe_steps(steps: Mapping[str, Mapping[str, Any] | None]) -> dict[str, str]:
    """Return a line of text for each step that was taken."""
    return {step: _describe(values) for step, values in steps.items() if values}


def _describe(values: Mapping[str, Any]) -> str:
    shown = {
        name: np.ravel(value).tolist() for name, value in sorted(values.items()) if name not in _INTERNAL
    }
    return "; ".join(
        f"{name}: {', '.join(map(_text, parts))}" for name, parts in shown.items() if parts not in ([], [""])
    )


def _text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def versions() -> dict[str, str]:
    """Return the versions of the software that draws up the report."""
    return {name: version(name) for name in _LIBRARIES} | {"Python": platform.python_version()}
