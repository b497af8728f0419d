"""Studies that capswitch made at commits 5c69070 and fe4f275 go on, and retrain nothing.

Those of 5c69070 use generated scenes, and those of fe4f275 a folder of the user's own.
"""

import json
import lzma
import shutil

import pandas as pd
import pytest
import torch

from capswitch.core.errors import CapswitchError
from capswitch.data.training_pictures import TRAINING_PICTURES
from capswitch.pipeline.launcher import read_plan
from capswitch.provenance.records import Record

from helpers import CHECKOUT
from studies import ARCHIVES, Study, client_of, runs_of, unpack_study

SNAKEMAKE, DVC = ("snakemake",), ("dvc", "repro")
RL = "rl/att2in-seed0"


def run_ids(study):
    parents, children = runs_of(client_of(study))
    return [sorted(run.info.run_id for run in runs) for runs in (parents, children)]


def released_study(root, release, name, tool):
    """Return a release's study, upgraded only if this tool cannot go on without that."""
    study = Study.of_release(root, release, name)
    if (release, tool) == ("5c69070", DVC):
        assert "Run `capswitch upgrade`" in study.run(*DVC, fails=True)
        study.run("capswitch", "upgrade")
    return study


def files(study, *patterns):
    paths = (path for pattern in patterns for path in study.folder.glob(pattern))
    return {path: path.read_bytes() for path in paths if path.name != TRAINING_PICTURES}


@pytest.mark.parametrize(
    "tool", [SNAKEMAKE, pytest.param(DVC, marks=pytest.mark.full)], ids=" ".join
)
@pytest.mark.parametrize("release", ARCHIVES)
def test_a_finished_study_keeps_its_work_its_scores_and_its_runs(
    warm_starts, tmp_path, release, tool
):
    study = released_study(tmp_path, release, "finished", tool)
    assert study.rl_changed_the_weights()
    kept = ("Snakefile", "*.yaml", "results/[!.]*/**/*.safetensors", "results/features/*.h5")
    before, summary, runs = files(study, *kept), study.summary(), run_ids(study)
    assert all(runs)
    with study.watching() as worked:
        study.run(*tool)
    assert {"summary", "report"} <= worked <= {"corpus", "export", "summary", "report"}
    assert files(study, *kept) == before
    assert study.summary() == summary
    assert run_ids(study) == runs
    (parent,), children = runs_of(client_of(study))
    (winner,) = (run.data for run in children if run.data.params["method"] == "wft_bp")
    assert parent.data.metrics["test/wft_bp/cider"] == winner.metrics["test/cider"]
    assert winner.tags["model_uri"]
    assert (study.results / "summary" / "captions" / "att2in-seed0" / "wft_bp.json").is_file()
    assert "## Test scores" in (study.results / "export/att2in-seed0/README.md").read_text()


@pytest.mark.parametrize(
    "command",
    [("capswitch", "track"), pytest.param(SNAKEMAKE, marks=pytest.mark.full)],
    ids=" ".join,
)
@pytest.mark.parametrize("release", ARCHIVES)
def test_a_database_with_a_history_keeps_every_run_and_gains_none(
    warm_starts, tmp_path, release, command
):
    study = Study.of_release(tmp_path, release, "finished")
    history = (CHECKOUT / "tests" / "fixtures" / f"{release}.db.xz").read_bytes()
    (study.folder / "mlflow.db").write_bytes(lzma.decompress(history))
    client = client_of(study)
    before = {run.info.run_id: run for runs in runs_of(client) for run in runs}
    study.run(*command)
    parents, children = runs_of(client)
    assert {run.info.run_id for run in parents + children} == before.keys()
    for run in parents + children:
        old = before[run.info.run_id]
        assert (run.info.run_name, run.info.status) == (old.info.run_name, old.info.status)
        assert old.data.params.items() <= run.data.params.items()
        kept = {name: run.data.metrics[name] for name in old.data.metrics}
        assert kept == pytest.approx(old.data.metrics)  # another processor wrote some of them
        for tag in ("mlflow.parentRunId", "mlflow.source.git.commit", "dvc_experiment"):
            assert run.data.tags.get(tag) == old.data.tags.get(tag)

    # The filter of the releases' manuals now finds the winners that they had hidden, too.
    query = 'tags.selected = "true" and params.method = "wft_bp"'
    winners = [run.data for run in client.search_runs([parents[0].info.experiment_id], query)]
    assert {(run.params["lr"], run.params["decode.beam_size"]) for run in winners} == {
        ("0.01", "2"),
        ("0.03", "2"),
        ("0.01", "3"),
    }
    (winner,) = (run for run in winners if "model_uri" in run.tags)
    (row,) = (row for row in study.summary() if (row["method"], row["split"]) == ("wft_bp", "test"))
    baseline = client.get_run(winner.tags["mlflow.parentRunId"])
    assert (baseline.info.run_name, winner.tags["current"]) == ("att2in seed 0", "true")
    for score in (winner.metrics["test/cider"], baseline.data.metrics["test/wft_bp/cider"]):
        assert score == pytest.approx(float(row["cider"]), abs=1e-4)
    assert all("test/wft_bp/cider" in run.data.metrics for run in parents)


@pytest.mark.parametrize(
    ("release", "steps", "tool"),
    [
        pytest.param("5c69070", 6, SNAKEMAKE, id="5c69070-snakemake"),
        pytest.param("5c69070", 6, DVC, id="5c69070-dvc", marks=pytest.mark.full),
        pytest.param("fe4f275", 9, SNAKEMAKE, id="fe4f275-snakemake"),
        pytest.param("fe4f275", 9, DVC, id="fe4f275-dvc", marks=pytest.mark.full),
    ],
)
def test_a_study_killed_in_rl_goes_on_to_the_same_weights_and_scores(
    warm_starts, tmp_path, release, steps, tool
):
    study = released_study(tmp_path, release, "halfway", tool)
    if tool == SNAKEMAKE:  # the manual has always allowed this
        shutil.rmtree(study.folder / ".capswitch")
    before = files(study, "results/[!.]*/**/*.safetensors", "results/features/*.h5")
    (killed,), _ = run_ids(study)
    with study.watching() as worked:
        output = study.run(*tool)
    assert f"{RL}: resuming at step 3 of {steps}" in output
    assert not worked & {"data", "features", "retriever", "listener", "ce"}
    assert {path: path.read_bytes() for path in before} == before

    unbroken = Study(tmp_path / "unbroken")
    unpack_study(release, "finished", unbroken.folder)
    assert study.rl_changed_the_weights()
    # Another processor rounds differently. This is a tenth of one step, or less.
    classifiers = (each.weights(RL)["output.weight"] for each in (study, unbroken))
    torch.testing.assert_close(*classifiers, atol=3e-4, rtol=0)
    if release == "fe4f275":  # whose kept weights are from after the kill
        assert study.curve(RL)["best_step"] == steps
    points = zip(study.curve(RL)["points"], unbroken.curve(RL)["points"], strict=True)
    for point, expected in points:
        assert point == pytest.approx(expected, rel=1e-3, abs=1e-4)

    resumed = pd.read_csv(study.results / "summary.csv")
    reference = pd.read_csv(unbroken.results / "summary.csv")
    reference = reference[reference["method"].isin(resumed["method"])].reset_index(drop=True)
    scores = ["method", "split", "unique_1", "cider", "bleu_4", "r_at_1"]
    pd.testing.assert_frame_equal(resumed[scores], reference[scores], check_dtype=False)
    parents, children = run_ids(study)
    assert (parents, len(children)) == ([killed], (resumed["split"] == "val").sum())


@pytest.mark.parametrize("release", ["5c69070", pytest.param("fe4f275", marks=pytest.mark.full)])
def test_an_experiment_straight_after_the_upgrade_keeps_the_finished_work(
    warm_starts, tmp_path, release
):
    """`dvc exp run` first checks out dvc.lock, and deletes every output that has no hash there."""
    study = Study.of_release(tmp_path, release, "finished")
    study.set({"tracking.enabled": False})
    study.run("dvc", "commit", "--force")  # the archive has no cache
    study.commit()
    kept = ("results/[!.]*/**/*.safetensors", "results/features/*.h5")
    before = files(study, *kept)
    study.run("capswitch", "upgrade")
    with study.watching() as worked:
        study.run("dvc", "exp", "run", "-S", "report.enabled=false")
    assert {"summary"} <= worked <= {"corpus", "export", "summary"}
    assert files(study, *kept) == before


def test_a_changed_parameter_is_seen_through_an_old_record_and_an_old_checkpoint(
    warm_starts, tmp_path
):
    study = Study.of_format_1(tmp_path, "halfway")
    study.set({"rl.lr": 0.004, "listener.epochs": 1, "tracking.enabled": False})
    with study.watching() as worked:
        output = study.run("snakemake", "--until", "rl", "listener")
    assert worked - {"corpus"} == {"rl", "listener"}
    assert study.rl_changed_the_weights()
    assert "resuming" not in output


def test_a_wider_grid_after_the_upgrade_adds_only_its_own_runs(warm_starts, tmp_path):
    study = Study.of_format_1(tmp_path, "finished")
    parents, children = run_ids(study)
    study.set({"finetune.beta_prime": [1.0, 0.5], "comparisons.methods": ["nli"]})
    study.set({"comparisons.switch_on": [], "rerank.enabled": False, "report.enabled": False})
    study.run("snakemake", "--until", "score_val")
    now = run_ids(study)
    assert now[0] == parents
    assert len(set(now[1]) - set(children)) == 2  # wft and wft_bp


@pytest.mark.parametrize("release", ARCHIVES)
@pytest.mark.parametrize("word", ["caf\u00e9", "cafe\u0301"], ids=["joined", "apart"])
def test_scores_are_made_again_only_if_accents_were_miscounted(
    tmp_path, monkeypatch, release, word
):
    study = Study(tmp_path)
    unpack_study(release, "finished", study.folder)
    corpus = study.results / "corpus" / "corpus.json"
    corpus.write_text(corpus.read_text().replace("grass", word))
    monkeypatch.chdir(study.folder)
    reasons = read_plan().reasons
    is_touched = release == "5c69070" and word != "caf\u00e9"
    for job in ("score_val/att2in-seed0", "score_test/att2in-seed0", "score_test/human"):
        assert ("the version of metric cider" in reasons.get(job, "")) == is_touched


def test_a_record_of_a_later_format_or_a_damaged_one_is_named(tmp_path):
    for content, message in [
        ({"version": 3}, "format version 3.*Upgrade capswitch"),
        ({"version": 2, "job": 7}, "record.json is damaged"),
    ]:
        (tmp_path / "record.json").write_text(json.dumps({"format": "capswitch.record", **content}))
        with pytest.raises(CapswitchError, match=message):
            Record.find(tmp_path)
