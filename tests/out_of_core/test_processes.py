"""Faults that would crash or hang the process that meets them, so each test starts its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


FAILED_WRITES = """
import pathlib, resource, signal, sys, time
import anndata, dask.array, numpy as np, pandas as pd, scipy.sparse
import countsplit as cs

folder = pathlib.Path(sys.argv[1])
usual = resource.getrlimit(resource.RLIMIT_FSIZE)

def contents():
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}

def run_out_of_room(adata, path):
    cs.write(adata, path, overwrite=True)
    before = contents()
    largest = max(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    for limit in (0, largest // 4, largest - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            cs.write(adata, path, overwrite=True)
        except OSError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert contents() == before

values = np.random.default_rng(0).random((2000, 30))
lazy = dask.array.from_array(values, (100, -1)).map_blocks(scipy.sparse.csr_matrix)
run_out_of_room(anndata.AnnData(lazy), folder / "out.zarr")
run_out_of_room(anndata.AnnData(lazy), folder / "out.h5ad")
# More text than HDF5 caches, so that it reads back what it wrote.
names = pd.Index([f"{cell:0100}" for cell in range(40_000)])
large = anndata.AnnData(np.ones((len(names), 2)), obs=pd.DataFrame({"copy": names}, names))
run_out_of_room(large, folder / "out.h5ad")

start = time.perf_counter()
cs.write(large, folder / "out.h5ad", overwrite=True)
duration, before = time.perf_counter() - start, set(contents())
signal.signal(signal.SIGALRM, signal.default_int_handler)
for share in np.linspace(0.1, 0.5, 7):
    try:
        signal.setitimer(signal.ITIMER_REAL, share * duration)
        cs.write(large, folder / "out.h5ad", overwrite=True)
        time.sleep(60)
    except KeyboardInterrupt:
        print("interrupted")
    assert set(contents()) == before
"""


def test_no_room_or_ctrl_c_is_one_error_and_leaves_the_earlier_result(tmp_path):
    lines = run(FAILED_WRITES, tmp_path)
    assert all("File too large. Make room" in line and f"{tmp_path}/out." in line for line in lines[:9])
    assert lines[9:] == ["interrupted"] * 7
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.h5ad", "out.zarr"]


FORK = """
import os, signal, sys, warnings
import anndata, dask.array
import countsplit as cs

def use_lazily():
    adata = anndata.AnnData(dask.array.ones((100, 10), chunks=(10, -1)))
    cs.write(adata, path := f"{sys.argv[1]}/{os.getpid()}.zarr")
    print(cs.read_lazy(path).X.sum().compute(), flush=True)

use_lazily()
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
if os.fork() == 0:
    signal.alarm(60)
    use_lazily()
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_child_works_after_lazy_use_in_its_parent(tmp_path):
    assert run(FORK, tmp_path) == ["1000.0", "1000.0"]
