"""What `cs.write` does with annotations that anndata's own writers refuse."""

import re

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import countsplit as cs


def with_table_everywhere(table, lazy):
    ones = (da if lazy else np).ones((len(table), len(table)))
    adata = ad.AnnData(ones, obs=table.copy(), var=table.copy(), uns={"deep": {"table": table.copy()}})
    adata.obsm["table"] = table.copy()
    adata.raw = adata.copy()
    return adata


def tables_of(adata):
    return adata.obs, adata.var, adata.raw.var, adata.obsm["table"], adata.uns["deep"]["table"]


def values_of(table):
    table = table.astype(object)
    return table.where(table.notna(), None).to_dict("split")


@pytest.mark.parametrize(("lazy", "suffix"), [(False, ".h5ad"), (True, ".zarr")])
def test_nullable_strings_and_seurats_column_are_saved(lazy, suffix, tmp_path, load):
    columns = {"_index": ["x", "y", "z"], "index": ["p", "q", "r"], "gaps": ["NA", None, ""]}
    table = pd.DataFrame(columns, pd.Index(["a", "b", "c"], dtype="string"), dtype="string")
    adata, setting = with_table_everywhere(table, lazy), ad.settings.allow_write_nullable_strings
    cs.write(adata, path := tmp_path / f"out{suffix}")
    assert ad.settings.allow_write_nullable_strings is setting
    for ours, saved in zip(tables_of(adata), tables_of(load(path)), strict=True):
        pd.testing.assert_frame_equal(ours, table, check_index_type=False)
        assert values_of(saved) == values_of(table.rename(columns={"_index": "index_"}))


def test_text_with_gaps_in_raw_is_saved(counts, tmp_path, load):
    counts.var["symbol"] = np.array(["a", np.nan] * 75, object)
    counts.raw = counts.copy()
    cs.write(counts, path := tmp_path / "out.h5ad")
    assert values_of(load(path).raw.var) == values_of(counts.raw.var)


@pytest.mark.parametrize(
    ("slot", "key", "value", "entry"),
    [
        ("obs", "day", pd.period_range("2020-01-01", periods=2), "obs['day']"),
        ("var", 7, 1.0, "var[7]"),
        ("uns", "deep", {"fine": 1, "model": object()}, "uns['deep']['model']"),
        ("uns", "sizes", {"CD4/CD8": 1}, "uns['sizes']['CD4/CD8']"),
        ("uns", "sizes", {0: 1}, "uns['sizes'][0]"),
        ("uns", "table", pd.DataFrame([[1, 2]], columns=["a", "a"]), "uns['table']"),
        ("uns", "table", pd.DataFrame({"a": [1]}).rename_axis(3), "uns['table'].index"),
    ],
)
def test_what_cannot_be_saved_is_named(slot, key, value, entry, suffix, tmp_path, unchanged):
    adata = ad.AnnData(np.ones((2, 2)))
    getattr(adata, slot)[key] = value
    setting = ad.settings.allow_write_nullable_strings
    message = rf"^adata.{re.escape(entry)} cannot be saved.*\. (Convert|Give|Rename) .*$"
    with unchanged(adata), pytest.raises(ValueError, match=message):
        cs.write(adata, tmp_path / f"out{suffix}")
    assert ad.settings.allow_write_nullable_strings is setting
    assert not list(tmp_path.iterdir())
