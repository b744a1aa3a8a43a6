"""Every correction of benchmarks/corrections.py passes its simulated case, which fails without it."""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
from corrections import CORRECTIONS, main

from countsplit._core.de import guards

# These only combine or serve the stages that have rows.
NOT_STAGES = {
    "composition.align_groups",
    "composition.shared_effects",
    "leak.without_leak",
    "replicates.wider_prior",
    "variance.fit_trend",
    "variance.side_ratios",
    "variance.stratum_ratios",
}


@pytest.mark.parametrize("correction", CORRECTIONS, ids=lambda correction: correction.name)
def test_the_case_passes_with_the_correction_and_fails_without(correction):
    corrected, uncorrected = correction.shares()
    if correction.spares:
        assert uncorrected < correction.limit < corrected
    else:
        assert corrected < correction.limit < uncorrected


def test_every_guard_has_a_row():
    stages = set()
    for found in pkgutil.iter_modules(guards.__path__):
        module = import_module(f"{guards.__name__}.{found.name}")
        stages |= {
            f"{found.name}.{name}"
            for name, function in inspect.getmembers(module, inspect.isfunction)
            if function.__module__ == module.__name__ and not name.startswith("_")
        }
    assert stages - {correction.name for correction in CORRECTIONS} == NOT_STAGES


def test_the_manual_lists_every_row():
    manual = (Path(__file__).parents[1] / "docs" / "method.md").read_text(encoding="utf-8")
    assert [correction.name for correction in CORRECTIONS if correction.name not in manual] == []


def test_the_benchmark_prints_its_table(capsys, monkeypatch):
    monkeypatch.delenv("COUNTSPLIT_DATA", raising=False)
    main(["--only", "saddlepoint", "--scale", "1"])
    assert "| `tail.saddlepoint` | a group of 10 cells | 0.001 |" in capsys.readouterr().out
