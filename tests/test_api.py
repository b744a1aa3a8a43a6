"""Rules that hold for every public name."""

import doctest
import importlib
import inspect
import pkgutil
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

import countsplit as cs

NAMES = ["countsplit", *(found.name for found in pkgutil.walk_packages(cs.__path__, "countsplit."))]
MODULES = [importlib.import_module(name) for name in NAMES if not name.endswith("__main__")]
PUBLIC_MODULES = [module for module in MODULES if "._" not in module.__name__]
FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in PUBLIC_MODULES
    for name in getattr(module, "__all__", ())
    if inspect.isfunction(getattr(module, name))
}
EXAMPLES = [test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples]

# These say what a call is about, and may come by position even where they have a default.
SUBJECTS = {"metadata", "name", "groupby", "group", "time", "n_cells", "n_genes"}


@pytest.mark.parametrize("module", PUBLIC_MODULES, ids=lambda module: module.__name__)
def test_all_lists_what_a_module_offers(module):
    offered = {
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (inspect.isfunction(value) or inspect.isclass(value))
        and value.__module__.startswith("countsplit")
    }
    assert offered <= set(module.__all__) <= set(dir(module))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature(name):
    signature = inspect.signature(FUNCTIONS[name])
    parameters = signature.parameters
    options = {key for key, p in parameters.items() if p.default is not p.empty and p.kind != p.KEYWORD_ONLY}
    assert options <= SUBJECTS
    assert not {"seed", "random_state", "copy", "inplace"} & set(parameters)
    on_arrays = name.split(".")[1] in ("thin", "thinning", "fission")
    assert "rng" not in parameters or parameters["rng"].default == (None if on_arrays else 0)
    assert all(p.annotation is not p.empty for p in parameters.values())
    assert FUNCTIONS[name].__doc__
    if name.split(".")[1] in ("pp", "tl"):
        assert next(iter(parameters)) == "adata"
        assert signature.return_annotation in (None, "None")
        assert all(key in FUNCTIONS[name].__doc__ for key in [*parameters, "Returns", ">>>"])


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    result = runner.run(example, out=report.append)
    plt.close("all")
    assert not result.failed, "".join(report)


def test_importing_loads_no_heavy_library():
    script = "import sys, countsplit; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"scanpy", "sklearn", "statsmodels", "matplotlib", "igraph", "umap"} & set(loaded.split())
