"""Studies that capswitch made at commit 5c69070 go on, with their own files as they are."""

import json
import shutil

import pandas as pd
import pytest

from capswitch.core.errors import CapswitchError
from capswitch.provenance.records import Record

from studies import Study, client_of, runs_of, unpack_format_1

TOOLS = [("snakemake",), ("dvc", "repro")]
RL = "rl/att2in-seed0"


def run_ids(study):
    parents, children = runs_of(client_of(study))
    return [sorted(run.info.run_id for run in runs) for runs in (parents, children)]


def files(study, *patterns):
    return {path: path.read_bytes() for each in patterns for path in study.folder.glob(each)}


@pytest.mark.parametrize(
    "tool", [TOOLS[0], pytest.param(TOOLS[1], marks=pytest.mark.full)], ids=" ".join
)
def test_a_finished_study_keeps_its_work_its_scores_and_its_runs(warm_starts, tmp_path, tool):
    study = Study.of_format_1(tmp_path, "finished")
    kept = ("Snakefile", "*.yaml", "results/summary.csv", "results/[!.]*/**/*.safetensors")
    before, runs = files(study, *kept), run_ids(study)
    with study.watching() as worked:
        study.run(*tool)
    assert worked == {"export", "summary", "report"}  # exports have gained their model card
    assert files(study, *kept) == before
    assert run_ids(study) == runs


@pytest.mark.parametrize("tool", TOOLS, ids=" ".join)
def test_a_study_killed_in_rl_goes_on_to_the_same_scores(warm_starts, tmp_path, tool):
    study = Study.of_format_1(tmp_path, "halfway")
    if tool == TOOLS[0]:  # the manual has always allowed this
        shutil.rmtree(study.folder / ".capswitch")
    (killed,), _ = run_ids(study)
    with study.watching() as worked:
        output = study.run(*tool)
    assert f"{RL}: resuming at step 3 of 6" in output
    assert not worked & {"data", "corpus", "features", "retriever", "listener", "ce"}

    unpack_format_1("finished", whole := tmp_path / "whole" / "study")
    ours, theirs = (pd.read_csv(n / "results/summary.csv") for n in (study.folder, whole))
    theirs = theirs[theirs["method"].isin(ours["method"])].reset_index(drop=True)
    scores = ["method", "split", "unique_1", "cider", "bleu_4", "r_at_1"]
    pd.testing.assert_frame_equal(ours[scores], theirs[scores], check_dtype=False)
    curves = (
        json.loads((n / "results" / RL / "curve.json").read_text()) for n in (study.folder, whole)
    )
    for point, expected in zip(*(curve["points"] for curve in curves), strict=True):
        assert point == pytest.approx(expected, rel=1e-3, abs=1e-4)
    parents, children = run_ids(study)
    assert (parents, len(children)) == ([killed], (ours["split"] == "val").sum())


def test_a_changed_parameter_is_seen_through_an_old_record_and_an_old_checkpoint(
    warm_starts, tmp_path
):
    study = Study.of_format_1(tmp_path, "halfway")
    study.set({"rl.lr": 0.004, "listener.epochs": 1, "tracking.enabled": False})
    with study.watching() as worked:
        output = study.run("snakemake", "--until", "rl", "listener")
    assert worked == {"rl", "listener"}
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


def test_a_record_of_a_later_format_or_a_damaged_one_is_named(tmp_path):
    for content, message in [
        ({"version": 3}, "format version 3.*Upgrade capswitch"),
        ({"version": 2, "job": 7}, "record.json is damaged"),
    ]:
        (tmp_path / "record.json").write_text(json.dumps({"format": "capswitch.record", **content}))
        with pytest.raises(CapswitchError, match=message):
            Record.find(tmp_path)
