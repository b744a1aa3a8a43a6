import re
import shlex
import subprocess
import sys
from html import unescape
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import countsplit as cs
from countsplit.cli import _outputs, main
from countsplit.io import _limits

FILES = ["markers.csv", "report.html", "result.h5ad"]


@pytest.fixture
def adata():
    return cs.datasets.simulate(240, 200, n_types=3, marker_share=0.15)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _no_figures(monkeypatch):
    """Drawing is most of a small run."""
    monkeypatch.setattr("countsplit._report.page.figures", lambda *_: {})


def run(adata, *options, source="in.h5ad", command="run"):
    if adata is not None:
        adata.write_h5ad(source)
    return CliRunner().invoke(main, [command, source, "-o", "out", *options], catch_exceptions=False)


def succeed(adata, *options, **source):
    result = run(adata, *options, **source)
    assert result.exit_code == 0, result.output
    assert sorted(path.name for path in Path("out").iterdir()) == FILES
    return result, ad.read_h5ad("out/result.h5ad")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refuse(adata, *options, source="in.h5ad", command="run"):
    if adata is not None:
        adata.write_h5ad(source)
    before, result = files(), run(None, *options, source=source, command=command)
    assert result.exit_code != 0
    assert files() == before
    (line,) = result.stderr.splitlines()
    assert not re.search(r"adata|cs\.|\w=", line)
    return line


def assert_prints(output, clusters):
    rows = [re.split(r"  +", line) for line in output.split("top markers\n")[1].split("\n\n")[0].splitlines()]
    for row, cluster in zip(rows, clusters.itertuples(), strict=True):
        assert row[:4] == [cluster.cluster, str(cluster.n_cells), cluster.verdict, cluster.nearest]
        assert float(row[4].lstrip("<")) == pytest.approx(max(cluster.pvals_adj, 1e-300), rel=0.05, abs=0)
        assert float(row[5].rstrip("%")) == pytest.approx(100 * cluster.recovered, abs=0.51)
    return rows


def assert_csv_holds(results):
    table = pd.read_csv("out/markers.csv", dtype={"group": str})
    results = results[results["mean_group"] + results["mean_reference"] > 0].reset_index(drop=True)
    pd.testing.assert_frame_equal(table, results.astype({"group": str}), check_dtype=False)


def test_demo_prints_clusters_markers_and_agreement():
    done = subprocess.run([sys.executable, "-m", "countsplit", "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(gene in done.stdout for gene in ("IL7R", "FCGR3A", "FCER1A", "MS4A1", "GNLY"))
    assert float(done.stdout.split("(ARI):")[1]) > 0.7
    assert not files()
    blood = cs.datasets.pbmc68k()
    cs.pp.split(blood)
    cs.tl.cluster(blood)
    cs.tl.audit(blood, "train_cluster", markers=False)
    assert_prints(done.stdout, cs.get.clusters(blood))


def test_run_gives_what_the_library_gives(adata):
    result, saved = succeed(adata, "--seed", "3", "--epsilon", "0.6")
    cs.pp.split(adata, epsilon=0.6, rng=3)
    cs.tl.cluster(adata, rng=3)
    cs.tl.rank_genes_groups(adata, "train_cluster")
    cs.tl.audit(adata, "train_cluster", markers=False, rng=3)
    assert_csv_holds(cs.get.results(adata))
    assert (saved.layers["test"] != adata.layers["test"]).nnz == (saved.X != adata.X).nnz == 0
    assert len(assert_prints(result.stdout, cs.get.clusters(adata))) == 3
    assert_prints(result.stdout, cs.get.clusters(saved))
    assert not result.stderr


def test_selection_and_refinement_can_end_in_one_population():
    noise = cs.datasets.simulate(200, 200, n_types=1)
    noise.uns["rank_genes_groups"] = {"params": {"groupby": "leiden"}}
    result, saved = succeed(noise, "--resolution", "auto", "--refine", "discrete")
    assert saved.obs["train_cluster_refined"].nunique() == 1
    assert "one cluster" in result.stdout
    assert pd.read_csv("out/markers.csv").shape == (0, 9)
    assert "Cross-validation chose" in Path("out/report.html").read_text("utf-8")


@pytest.mark.usefixtures("_no_figures")
class TestOptions:
    def test_the_command_in_the_report_repeats_the_run(self, adata):
        succeed(adata, "--theta", "5", "--resolution", "4", "--refine", "different", source="my cells.h5ad")
        command = re.search("Command: (.*)</li>", Path("out/report.html").read_text("utf-8"))[1]
        assert CliRunner().invoke(main, shlex.split(unescape(command))[1:]).exit_code == 0
        assert Path("DIR/markers.csv").read_bytes() == Path("out/markers.csv").read_bytes()

    def test_holdout_genes_clusters_on_train_and_tests_all_counts(self, adata):
        adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
        succeed(adata, "--holdout", "genes", "--layer", "counts", "--seed", "2")
        cs.pp.split(adata, layer="counts", rng=2)
        cs.tl.cluster(adata, rng=2)
        cs.tl.rank_genes_groups(adata, "train_cluster", holdout="genes", layer="counts", rng=2)
        assert_csv_holds(cs.get.results(adata))
        assert "predicted without that gene" in Path("out/report.html").read_text("utf-8")

    def test_table_with_names_that_spreadsheets_would_run(self, adata):
        adata.var_names = ["=1+1", "-x", "@y", 'a,"b"', *adata.var_names[4:]]
        adata.to_df().T.to_csv("in.csv")
        _, saved = succeed(None, "--genes-in-rows", source="in.csv")
        assert list(saved.var_names) == list(adata.var_names)
        assert set(pd.read_csv("out/markers.csv")["names"]) >= {"'=1+1", "'-x", "'@y", 'a,"b"'}

    def test_other_features_and_sparse_cells_are_left_out_aloud(self, adata):
        adata.var["feature_types"] = ["Antibody Capture"] * 10 + ["Gene Expression"] * 190
        detected = adata.X[:, 10:].toarray() > 0
        least = int(np.quantile(detected.sum(axis=1), 0.1))
        cells = detected.sum(axis=1) >= least
        genes = detected[cells].sum(axis=0) >= 20
        result, saved = succeed(adata, "--min-genes", str(least), "--min-cells", "20")
        assert list(saved.obs_names) == list(adata.obs_names[cells])
        assert list(saved.var_names) == list(adata.var_names[10:][genes])
        for text in (result.stdout, Path("out/report.html").read_text("utf-8")):
            assert "Left out 10 Antibody Capture" in text
            assert f"Left out {(~cells).sum()} cells" in text

    def test_each_remedy_for_normalised_counts_works(self, adata):
        adata.layers["counts"], adata.raw = adata.X, adata.copy()
        adata.X = adata.X * 0.9
        line = refuse(adata)
        for option in ("--layer 'counts'", "--raw", "--round"):
            assert f"add {option}" in line
            _, saved = succeed(None, *shlex.split(option), "--overwrite")
            total = (saved.layers["train"] + saved.layers["test"]).sum() / adata.layers["counts"].sum()
            assert total == pytest.approx(0.9 if option == "--round" else 1, abs=0.01)

    def test_a_users_train_layer_is_kept(self, adata):
        adata.layers["train"] = adata.X * 2
        assert "--prefix 'cs_'" in refuse(adata)
        assert (succeed(None, "--prefix", "cs_")[1].layers["train"] != adata.X * 2).nnz == 0

    def test_batches_and_samples(self, adata):
        adata.obs["run"] = np.arange(adata.n_obs) % 2
        own_type = adata.obs["cell_type"] == adata.obs["cell_type"].iloc[0]
        adata.obs["donor"] = np.where(own_type, 0, np.arange(adata.n_obs) % 5)
        result, saved = succeed(adata, "--batch", "run", "--sample", "donor")
        params = saved.uns["rank_genes_groups"]["params"]
        assert (list(params["covariates"]), params["sample_key"]) == (["run"], "donor")
        assert "come from one sample" in result.stdout
        assert cs.get.results(saved)["group"].nunique() == 2
        assert "needs 2 samples" in refuse(None, "--sample", "batch", "--overwrite")

    def test_lazy_gives_the_same_result(self, adata):
        pytest.importorskip("dask")
        _, expected = succeed(adata, "--min-cells", "20")
        _, saved = succeed(None, "--min-cells", "20", "--lazy", "--overwrite")
        pd.testing.assert_frame_equal(cs.get.results(saved), cs.get.results(expected))

    def test_a_dependent_split_gets_a_warning(self):
        result, _ = succeed(cs.datasets.simulate(300, 200, theta=1), "--model", "poisson")
        assert "not independent" in result.stderr

    def test_neither_input_nor_earlier_results_are_replaced(self, adata):
        succeed(adata)
        assert "--overwrite" in refuse(None)
        Path("link.h5ad").symlink_to("out/result.h5ad")
        for source in ("out/result.h5ad", "link.h5ad"):
            assert "change the input" in refuse(None, "--overwrite", source=source)

    def test_a_full_disk_leaves_nothing(self, adata, monkeypatch):
        def fail(*_):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr(_outputs, "write", fail)
        assert "No space left" in refuse(adata)

    def test_lack_of_room_is_found_before_the_analysis(self, adata, monkeypatch):
        usage = _outputs.shutil.disk_usage(".")._replace(free=1000)
        monkeypatch.setattr(_outputs.shutil, "disk_usage", lambda _: usage)
        assert "0.0 MB free" in refuse(adata)

    def test_an_interrupt_among_the_renames_restores_earlier_results(self, adata, monkeypatch):
        def interrupt(origin, target, replace=Path.replace):
            replace(origin, target)
            if (origin.parent.name, origin.name) == ("new", "markers.csv"):
                raise KeyboardInterrupt

        succeed(adata)
        before = files()
        monkeypatch.setattr(Path, "replace", interrupt)
        assert run(None, "--overwrite", "--seed", "1").exit_code == 1
        assert files() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--layer nope", "no layer 'nope'"),
        ("--raw", "no .raw"),
        ("--raw --layer counts", "Leave out one"),
        ("--model poisson --theta 2", "Leave out one"),
        ("--batch nope", "no column 'nope'"),
        ("--min-genes 1000", "no cells are left by --min-genes 1000"),
        ("--min-cells 1000", "No genes are left"),
        ("--epsilon 1", "--epsilon"),
        ("--epsilon nan", "epsilon"),
        ("--theta nan", "theta"),
        ("--resolution nan", "neither 'auto' nor"),
        ("--threads 0", "--threads"),
        ("--genome hg", "Leave out --genome"),
        ("--reference a", "Name that column too"),
        ("--condition batch", "1 level(s)"),
        ("--condition cell_type --reference x", "Give --reference one of"),
        ("--condition cell_type --sample cell_type", "fewer than 2 samples each"),
        ("--gene-symbols nope", "no column 'nope'"),
    ],
)
def test_bad_options_give_one_line(adata, options, words):
    assert words in refuse(adata, *options.split())


def test_an_impossible_folder_is_refused_before_reading():
    Path("file").touch()
    assert "Cannot write" in refuse(None, "-o", "file/below")


def test_a_study_from_several_files():
    counts = cs.datasets.simulate(480, 200, n_types=2, marker_share=0.15, n_batches=4, batch_sd=0.05)
    treated, responds = (
        counts.obs["batch"].cat.codes > 1,
        np.argsort(-counts.var["true_mean"].to_numpy())[20:30],
    )
    factors = np.ones(counts.shape)
    factors[np.ix_(treated, responds)] = 0.2
    counts.X = np.random.default_rng(0).binomial(counts.X.toarray().astype(int), factors)
    counts.X[:, 0], counts.var["feature_name"] = 0, [f"<SYM{gene}" for gene in range(200)]
    for name in counts.obs["batch"].cat.categories:
        counts[counts.obs["batch"] == name].copy().write_h5ad(f"{name}.h5ad")
    Path("samples.csv").write_text("sample,state\nbatch_0,wt\nbatch_1,wt\nbatch_2,ko\nbatch_3,ko\n")
    others = [f"batch_{n}.h5ad" for n in (1, 2, 3)]
    result = run(None, *others, "--metadata", "samples.csv", "--condition", "state", source="batch_0.h5ad")
    assert result.exit_code == 0, result.output
    assert "compared with 'wt'. The replicates are the samples" in result.stdout
    table, page = pd.read_csv("out/conditions.csv"), Path("out/report.html").read_text("utf-8")
    found = table[table["pvals_adj"] < 0.05]
    assert table["within"].nunique() == 2
    assert set(counts.var_names[responds]) <= set(found.query("logfoldchanges < -1")["names"])
    assert found["names"].nunique() < 14
    markers = pd.read_csv("out/markers.csv")
    assert (markers["feature_name"] == "<SYM" + markers["names"].str[5:]).all()
    assert "gene_0" not in set(markers["names"])
    assert ("<SYM" in result.stdout, "&lt;SYM" in page, "<SYM" in page) == (True, True, False)
    assert 'id="conditions"' in page


@pytest.mark.usefixtures("_no_figures")
def test_the_users_entries_are_kept_and_our_outdated_ones_dropped(adata):
    cs.pp.split(adata, rng=5)
    cs.tl.cluster(adata, key_added="fine")
    cs.tl.glm(adata, "~ fine")
    adata.obs["named"], adata.obs["train_cluster"] = adata.obs["fine"].map("type {}".format), 7
    adata.uns["rank_genes_groups"], adata.uns["audit"] = {"params": {"method": "wilcoxon"}}, "passed"
    result, saved = succeed(adata)
    assert saved.uns["rank_genes_groups_input"] == {"params": {"method": "wilcoxon"}}
    assert (saved.uns["audit_input"], set(saved.obs["train_cluster_input"])) == ("passed", {7})
    assert "uns['audit'] is now uns['audit_input']" in result.stdout
    assert "named" in saved.obs
    assert not {"glm", "fine", "X_fine_pca", "glm_coefficients"} & {
        *saved.uns,
        *saved.obs,
        *saved.obsm,
        *saved.varm,
    }
    again = succeed(saved, "--overwrite", "--seed", "1")[1]
    assert {*again.uns, *again.obs, *again.var, *again.obsm} == {
        *saved.uns,
        *saved.obs,
        *saved.var,
        *saved.obsm,
    }


@pytest.mark.usefixtures("_no_figures")
@pytest.mark.parametrize("options", [[], ["--batch", "donor_id"]])
def test_donors_are_the_replicates_and_shape_no_clusters(options):
    adata = cs.datasets.simulate(600, 200, n_types=2, marker_share=0.15, n_batches=6, batch_sd=0.3)
    donor = adata.obs.pop("batch").cat.codes
    adata.obs = adata.obs.assign(donor_id=donor, sample=donor * 2 + np.arange(600) % 2, disease=donor % 2)
    result = run(adata, "--condition", "disease", *options)
    assert (result.exit_code, result.stderr) == (0, "")
    table = pd.read_csv("out/conditions.csv")
    assert table["within"].nunique() == 2
    assert table["pvals_adj"].min() > 0.05


def test_unusable_input_gives_one_line(adata):
    assert "no such file" in refuse(None)
    assert "--model poisson" in refuse(adata[:5].copy())
    assert "more genes" in refuse(adata[:, :5].copy(), "--model", "poisson")
    assert "add --layer 'counts'" in refuse(
        ad.AnnData(obs=adata.obs, var=adata.var, layers={"counts": adata.X})
    )


def test_docs_state_every_option_and_limit():
    docs = "".join(
        (Path(__file__).parents[2] / "docs" / name).read_text("utf-8") for name in ("cli.md", "files.md")
    )
    for command in ("run", "audit"):
        assert all(f"{option.opts[-1]}" in docs for option in main.commands[command].params[1:])
    assert all(f"{value:,}" in docs for name, value in vars(_limits).items() if name.startswith("MAX_"))


@pytest.mark.usefixtures("_no_figures")
def test_repeated_names_in_a_table_are_numbered_with_a_note(adata):
    adata.to_df().rename(index={"cell_1": "cell_0"}).to_csv("in.csv")
    result, saved = succeed(None, source="in.csv")
    assert "Numbered 1 repeated cell names" in result.output
    assert list(saved.obs_names[:2]) == ["cell_0", "cell_0-1"]


def audit(adata, *options, groupby="mine", outcome=succeed):
    return outcome(adata, "--groupby", groupby, *options, command="audit")


@pytest.fixture
def annotated(adata):
    """As users keep them: counts in a layer and in .raw, and labels that cut one simulated type in two."""
    halves = (adata.obs["cell_type"] == "type_0") & (np.arange(adata.n_obs) % 2 == 0)
    adata.obs["mine"] = adata.obs["cell_type"].astype(str).mask(halves, "half").astype("category")
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    adata.layers["counts"], adata.raw = adata.X, adata.copy()
    adata.X = adata.X.log1p()
    return adata


def test_audit_gives_what_the_library_gives(annotated):
    result, saved = audit(annotated, "--layer", "counts", "--seed", "3", "--alpha", "0.01")
    cs.tl.audit(annotated, "mine", layer="counts", alpha=0.01, rng=3)
    clusters = cs.get.clusters(annotated)
    rows = assert_prints(result.stdout, clusters)
    assert [int(row[6]) for row in rows] == list(clusters["n_markers"])
    assert list(clusters["verdict"] == "not supported") == [True, True, False, False]
    assert_prints(result.stdout, cs.get.clusters(saved))
    assert_csv_holds(cs.get.results(annotated))
    assert (
        saved.obs[["mine", "mine_supported"]].to_csv() == annotated.obs[["mine", "mine_supported"]].to_csv()
    )
    assert ((saved.X != annotated.X).nnz, "train" in saved.layers, result.stderr) == (0, False, "")
    assert Path("out/report.html").read_text("utf-8").count("<img") == 2


@pytest.mark.usefixtures("_no_figures")
class TestAudit:
    def test_counts_are_found_where_the_error_says(self, annotated):
        line, tables = audit(annotated, outcome=refuse), set()
        for option in ("--layer 'counts'", "--raw"):
            assert f"add {option}" in line
            _, saved = audit(None, *shlex.split(option), "--overwrite")
            assert list(saved.obs["mine"]) == list(annotated.obs["mine"])
            np.testing.assert_array_equal(saved.obsm["X_umap"], annotated.obsm["X_umap"])
            tables.add(Path("out/markers.csv").read_bytes())
        assert len(tables) == 1

    def test_the_command_in_the_report_repeats_it_also_from_disk(self, annotated):
        pytest.importorskip("dask")
        _, expected = audit(annotated, "--layer", "counts", "--seed", "1", "--min-cells", "20")
        command = re.search("Command: (.*)</li>", Path("out/report.html").read_text("utf-8"))[1]
        assert CliRunner().invoke(main, [*shlex.split(unescape(command))[1:], "--lazy"]).exit_code == 0
        saved = ad.read_h5ad("DIR/result.h5ad")
        for read in (cs.get.clusters, cs.get.results):
            pd.testing.assert_frame_equal(read(saved), read(expected))

    def test_batches_and_samples(self, annotated):
        annotated.obs["run"] = np.arange(annotated.n_obs) // 2 % 2
        annotated.obs["donor"] = np.where(
            annotated.obs["mine"] == "type_1", 0, np.arange(annotated.n_obs) % 5
        )
        result, saved = audit(annotated, "--raw", "--batch", "run", "--sample", "donor")
        params = saved.uns["audit"]["params"]
        assert (list(params["batch_key"]), params["sample_key"]) == (["run"], "donor")
        assert re.search("Tested no genes.*: type_1", result.stdout)

    def test_noise_has_no_markers_whatever_the_input_stored(self):
        noise = cs.datasets.simulate(200, 200, n_types=1)
        noise.obs["mine"] = np.arange(200) % 2
        cs.tl.rank_genes_groups(noise, "mine", holdout="genes")
        result, _ = audit(noise)
        assert "2 not supported" in result.stdout
        assert pd.read_csv("out/markers.csv").empty

    def test_names_stay_text(self, annotated):
        names = {"type_1": "=1+1", "type_2": "<b>a\x1b[2J\nb"}
        annotated.obs["mine"] = annotated.obs["mine"].cat.rename_categories(names)
        result, _ = audit(annotated, "--raw")
        assert {"'=1+1", names["type_2"]} < set(pd.read_csv("out/markers.csv")["group"])
        assert "<b>a [2J b" in result.stdout
        assert "<b>" not in Path("out/report.html").read_text("utf-8")

    def test_train_clusters_of_a_dependent_split_get_the_warning(self):
        adata = cs.datasets.simulate(300, 200, theta=1)
        adata.raw = adata.copy()
        cs.pp.split(adata, model="poisson")
        cs.tl.cluster(adata)
        assert "Leave out --raw" in audit(adata, "--raw", groupby="train_cluster", outcome=refuse)
        assert "not independent" in audit(None, groupby="train_cluster")[0].stderr

    def test_neither_input_nor_earlier_results_are_replaced(self, annotated):
        audit(annotated, "--raw")
        assert "--overwrite" in audit(None, "--raw", outcome=refuse)
        options = ["--groupby", "mine", "--overwrite"]
        assert "change the input" in refuse(None, *options, source="out/result.h5ad", command="audit")


@pytest.mark.parametrize(
    ("groupby", "words"),
    [
        ("nope", "no column 'nope'"),
        ("score", "fractions"),
        ("barcode", "fewer than 10 share"),
        ("same", "fewer than two"),
        ("empty", "fewer than two"),
        ("many", "over the limit of 5"),
    ],
)
def test_an_unusable_column_is_refused_with_the_candidates(annotated, monkeypatch, groupby, words):
    monkeypatch.setattr(_limits, "MAX_CLUSTERS", 5)
    cells = np.arange(annotated.n_obs)
    annotated.obs = annotated.obs[["mine", "cell_type"]].assign(
        score=cells / 7, barcode=annotated.obs_names, same="a", empty=np.nan, many=cells % 6
    )
    line = audit(annotated, groupby=groupby, outcome=refuse)
    assert words in line
    assert line.endswith("one of 'mine', 'cell_type'.")


def test_other_bad_input_to_an_audit_gives_one_line(annotated):
    assert "Missing option '--groupby'" in refuse(annotated, command="audit")
    assert "Give --basis one of ['X_umap']" in audit(None, "--basis", "tsne", outcome=refuse)
    assert "--alpha" in audit(None, "--alpha", "nan", outcome=refuse)
    assert "within 'mine' itself" in audit(None, "--raw", "--batch", "mine", outcome=refuse)
    annotated.to_df("counts").to_csv("in.csv")
    assert "countsplit run" in refuse(None, "--groupby", "mine", source="in.csv", command="audit")
