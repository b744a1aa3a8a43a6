import os
import re
import shutil
import subprocess
from html import unescape

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import countsplit as cs

MARKUP = "<b id=injected>$x^$ & 细胞</b>"


def analyse(adata, n_clusters, **split):
    cs.pp.split(adata, **split)
    cs.tl.cluster(adata, method="kmeans", n_clusters=n_clusters)
    return check(adata, "train_cluster")


def check(adata, groupby):
    for tool in (cs.tl.rank_genes_groups, cs.tl.agreement, cs.tl.diagnose):
        tool(adata, groupby)
    return adata


def text_of(adata, folder, **options):
    cs.report(adata, folder / "report.html", overwrite=True, **options)
    return (folder / "report.html").read_text("utf-8")


def table(text, section="clusters"):
    body = re.search(rf'(?s)id="{section}".*?<tbody>(.*?)</tbody>', text)[1]
    cells = [re.findall(r"(?s)<t[hd][^>]*>(.*?)</t[hd]>", row) for row in body.split("<tr>")[1:]]
    return [[unescape(re.sub("<[^>]*>", "", cell)) for cell in row] for row in cells]


def verdicts(text):
    return [row[2] for row in table(text)]


def assert_shows(text, clusters):
    for row, cluster in zip(table(text), clusters.itertuples(), strict=True):
        nearest = "-" if pd.isna(cluster.nearest) else cluster.nearest
        assert row[:4] == [cluster.cluster, str(cluster.n_cells), cluster.verdict, nearest]
        pvalue = np.nan if row[4] == "-" else float(row[4].lstrip("<"))
        assert pvalue == pytest.approx(np.maximum(cluster.pvals_adj, 1e-300), rel=0.05, abs=0, nan_ok=True)
        assert float(row[5].rstrip("%")) == pytest.approx(100 * cluster.recovered, abs=0.51)


@pytest.fixture
def _no_figures(monkeypatch):
    """Drawing is most of a report."""
    monkeypatch.setattr("countsplit._report.page.figures", lambda *_: {})


@pytest.fixture
def annotated():
    """Simulated and never split: two types, the halves of a third, 4 rare cells and 6 without a label."""
    adata = cs.datasets.simulate(400, 300, n_types=3, marker_share=0.15, n_batches=2)
    labels = adata.obs["cell_type"].astype(object).replace("type_2", MARKUP)
    labels[(labels == "type_0") & (np.arange(400) % 4 < 2)] = "half"
    labels.iloc[:4], labels.iloc[4:10] = "rare", np.nan
    adata.obs["mine"] = labels.astype("category")
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(400, 2))
    return adata


@pytest.fixture(scope="module")
def adata():
    adata = cs.datasets.simulate(300, 300, n_types=3, marker_share=0.15)
    adata.var_names = [f"{MARKUP}{number}" for number in range(300)]
    analyse(adata, 3)
    adata.obs["type"] = adata.obs["train_cluster"].cat.rename_categories({"0": MARKUP})
    return check(adata, "type")


@pytest.fixture(scope="module")
def page(adata, tmp_path_factory):
    path, before = tmp_path_factory.mktemp("report") / "report.html", (repr(adata), plt.get_fignums())
    cs.report(adata, path, title=MARKUP, notes=MARKUP)
    assert (repr(adata), plt.get_fignums()) == before
    assert list(path.parent.iterdir()) == [path]
    return path


def test_without_an_audit_the_verdicts_are_those_that_it_would_give(adata, page):
    audited, text = adata.copy(), page.read_text("utf-8")
    cs.tl.audit(audited, "type", markers=False)
    assert_shows(text, cs.get.clusters(audited))
    assert verdicts(text) == ["separate"] * 3
    assert "not that it is a cell type" in text


def test_an_object_that_was_only_audited(annotated, unchanged, tmp_path):
    cs.tl.audit(annotated, "mine")
    with unchanged(annotated):
        text = text_of(annotated, tmp_path)
    clusters = cs.get.clusters(annotated)
    assert_shows(text, clusters)
    assert {"not supported", "too few cells"} < set(verdicts(text))
    assert [int(row[6]) for row in table(text)] == list(clusters["n_markers"])
    assert all(words in text for words in ("predicted without that gene", "left out: 6", "Group half+type_0"))
    assert not any(words in text for words in ('class="warning"', "Diagnostics", "Agreement", "<b id="))
    assert text.count("<img") == 2
    annotated.X = annotated.X.log1p()
    normalised = text_of(annotated, tmp_path)
    assert (table(normalised), normalised.count("<img")) == (table(text), 1)
    assert "no dot plot" in normalised


def test_stability_is_shown_with_the_cells_that_its_consensus_moves(tmp_path):
    adata = cs.datasets.simulate(300, 200, n_types=2, marker_share=0.15)
    cs.pp.split(adata)
    cs.tl.cluster(adata, method="kmeans", n_clusters=4)
    cs.tl.stability(adata, "train_cluster", n_repeats=3, markers=False)
    text, stored = text_of(adata, tmp_path), cs.get.stability(adata)
    n_moved = (
        adata.obs["train_cluster"].astype(str) != adata.obs["train_cluster_consensus"].astype(str)
    ).sum()
    assert n_moved > 0
    assert f"{n_moved} of 300 cells" in text
    assert "closest match in new splits" in text
    shown = np.array([[float(cell.rstrip("%")) for cell in row] for row in table(text, "stability")])
    np.testing.assert_allclose(shown[:, 1:] / [1, 100], stored[["jaccard", "recovered"]], atol=0.006)


@pytest.mark.usefixtures("_no_figures")
class TestVerdicts:
    def test_noise_is_not_supported(self, tmp_path):
        text = text_of(analyse(cs.datasets.simulate(400, 300, n_types=1), 3), tmp_path)
        assert verdicts(text) == ["not supported"] * 3
        assert "leaves one group" in text

    def test_halves_of_a_real_type_are_not_supported_though_they_have_markers(self, tmp_path):
        adata = analyse(cs.datasets.simulate(600, 300, n_types=2, marker_share=0.15), 4)
        types = pd.crosstab(adata.obs["train_cluster"], adata.obs["cell_type"]).idxmax(axis=1)
        pieces = [row for row in table(text_of(adata, tmp_path)) if (types == types[row[0]]).sum() > 1]
        assert len(pieces) >= 3
        for name, _, verdict, nearest, _, _, n_markers, _ in pieces:
            assert (verdict, types[nearest]) == ("not supported", types[name])
            assert int(n_markers) > 0

    def test_a_dependent_split_gets_a_warning(self, tmp_path):
        adata = cs.datasets.simulate(400, 300, n_types=2, marker_share=0.15, theta=1)
        assert "not independent, so the verdicts" in text_of(analyse(adata, 2, model="poisson"), tmp_path)

    def test_the_batches_of_the_clustering_are_used(self, split, tmp_path):
        cs.tl.cluster(split, method="kmeans", n_clusters=4, batch_key="batch")
        text = text_of(split, tmp_path)
        cs.tl.audit(split, "train_cluster", markers=False)
        assert_shows(text, cs.get.clusters(split))
        assert text_of(split, tmp_path) == text

    @pytest.mark.parametrize("is_split", [False, True])
    def test_labels_of_any_origin_are_judged_as_by_an_audit(self, annotated, unchanged, tmp_path, is_split):
        audited = annotated.copy()
        cs.tl.audit(audited, "mine", markers=False)
        if is_split:
            cs.pp.split(annotated, rng=5)
            annotated.X = annotated.X.log1p()
        with unchanged(annotated):
            text = text_of(annotated, tmp_path, groupby="mine")
        assert_shows(text, cs.get.clusters(audited))
        assert "Not tested" in text

    def test_a_stored_audit_is_used_under_any_key(self, annotated, tmp_path):
        cs.tl.audit(annotated, "cell_type", markers=False)
        cs.tl.audit(annotated, "mine", batch_key="batch", rng=7, markers=False, key_added="other")
        assert_shows(text_of(annotated, tmp_path), cs.get.clusters(annotated))
        assert_shows(text_of(annotated, tmp_path, groupby="mine"), cs.get.clusters(annotated, key="other"))

    def test_a_stale_audit_is_repeated_aloud_with_its_settings(self, annotated, tmp_path):
        annotated.layers["counts"], annotated.X = annotated.X, annotated.X.log1p()
        options = {"layer": "counts", "batch_key": "batch", "rng": 7, "markers": False}
        cs.tl.audit(annotated, "mine", **options)
        annotated.obs["mine"] = annotated.obs["cell_type"]
        text = text_of(annotated, tmp_path)
        assert "A stored result was left out" in text
        cs.tl.audit(annotated, "mine", **options)
        assert_shows(text, cs.get.clusters(annotated))

    def test_markers_with_genes_held_out_need_no_split(self, annotated, tmp_path):
        annotated.layers["counts"], annotated.X = annotated.X, annotated.X.log1p()
        cs.tl.rank_genes_groups(annotated, "cell_type", holdout="genes", layer="counts")
        text = text_of(annotated, tmp_path)
        assert "predicted without that gene" in text
        found = cs.get.results(annotated, groups=table(text)[0][0], pval_cutoff=0.05)
        assert table(text)[0][7].startswith(found.loc[found["specificity"].idxmax(), "names"])

    def test_results_on_other_labels_and_the_double_dipping_baseline_are_left_out(self, adata, tmp_path):
        text = text_of(adata, tmp_path, groupby="train_cluster")
        assert all(words in text for words in ("Not measured", "Not tested", "was not checked"))
        dipped = adata.copy()
        cs.tl.agreement(dipped, "type", method="intradataset")
        assert "Not measured" in text_of(dipped, tmp_path)

    def test_labels_tested_on_the_users_word_get_a_warning(self, split, tmp_path):
        cs.tl.rank_genes_groups(split, "cell_type", assume_independent=True)
        assert "did not make these labels" in text_of(split, tmp_path)


def test_bad_input_names_the_remedy_and_writes_nothing(annotated, tmp_path):
    with pytest.raises(ValueError, match=r"Run cs\.tl\.audit"):
        text_of(annotated, tmp_path)
    with pytest.raises(KeyError, match="no embedding 'tsne'"):
        text_of(annotated, tmp_path, groupby="mine", basis="tsne")
    annotated.X = annotated.X.log1p()
    with pytest.raises(ValueError, match=r"Run cs\.tl\.audit\(adata, 'mine'\) first"):
        text_of(annotated, tmp_path, groupby="mine")
    assert not list(tmp_path.iterdir())


def test_stale_results_are_refused(adata, tmp_path):
    with pytest.raises(ValueError, match="other cells or labels"):
        cs.report(adata[:200].copy(), tmp_path / "report.html")
    again = adata.copy()
    cs.pp.split(again, rng=1)
    with pytest.raises(ValueError, match="earlier split"):
        cs.report(again, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def test_files_are_not_replaced_unasked(adata, page):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        cs.report(adata, page)
    with pytest.raises(ValueError, match=r"End it in \.html"):
        cs.report(adata, page.with_name("data.h5ad"), overwrite=True)


def test_page_is_self_contained_and_lists_the_markers(adata, page):
    text = page.read_text("utf-8")
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', text))
    assert "<b id=" not in text
    assert text.count("<img") == 6
    top = cs.get.results(adata).iloc[0]
    assert f"<td>{top['names']}</td>" in unescape(text)
    assert f"{top['ci_low']:.2f} to {top['ci_high']:.2f}" in text
    assert f"countsplit {cs.__version__}" in text


def test_a_saved_object_gives_the_same_page(adata, page, tmp_path):
    adata.copy().write_h5ad(tmp_path / "saved.h5ad")
    cs.report(ad.read_h5ad(tmp_path / "saved.h5ad"), tmp_path / "report.html", title=MARKUP, notes=MARKUP)
    assert (tmp_path / "report.html").read_bytes() == page.read_bytes()


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_page_renders_in_chromium(page, tmp_path):
    (
        tmp_path / "probe.html"
    ).write_text(f"""<iframe src="{page.as_uri()}" width="420"></iframe><pre></pre><script>
        onload = () => {{
          const page = frames[0].document, root = page.documentElement;
          document.querySelector("pre").textContent = [
            [...page.images].filter(image => image.naturalWidth > 100).length, page.images.length,
            page.getElementById("injected"), root.scrollWidth <= root.clientWidth,
            page.querySelector("tbody th").textContent].join("|");
        }}</script>""")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        tmp_path / "probe.html",
    ]
    dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=120).stdout
    assert unescape(re.search("<pre>(.*)</pre>", dom)[1]) == f"7|7||true|{MARKUP}"
