"""The second paper in a real study."""

import json

import pandas as pd
import pytest
import torch

import capswitch

from helpers import command, command_json

RUN = "att2in-seed0"


@pytest.fixture
def summary(complete):
    return pd.read_csv(complete.results / "summary.csv")


def test_rows_have_set_metrics_and_samplers_no_others(summary, complete):
    test = summary[summary["split"] == "test"].set_index("method")
    assert test[["set_cider", "self_cider", "mbleu_4", "human_distance"]].notna().all(axis=None)
    assert set(test.index[test["cider"].isna()]) == {"ce+top_k", "rl+top_k"}
    assert test.loc["partial_off_policy+wft_bp", "base"] == "partial_off_policy"
    assert all(row["unique_1"].isdecimal() for row in complete.summary() if row["cider"])


@pytest.mark.parametrize("method", ["partial_off_policy", "rl+top_k"])
def test_the_chosen_setting_is_the_nearest_to_the_human_curve(summary, method):
    rows = summary[summary["method"] == method]
    cells, (tested,) = rows[rows["split"] == "val"], rows[rows["split"] == "test"]["settings"]
    assert len(cells) == 2
    assert cells.loc[cells["human_distance"].idxmin(), "settings"] == tested


def test_epsilon_0_gives_the_rl_models_very_file(complete):
    ours = complete.record(f"retrain/{RUN}-partial_off_policy-epsilon0.0-one-positive")["made"]
    theirs = complete.record(f"rl/{RUN}")["made"]
    assert complete.rl_changed_the_weights()
    assert ours["weights.safetensors"] == theirs["weights.safetensors"]
    curves = complete.results.glob("r*/*/curve.json")
    points = {path.parent.name: json.loads(path.read_text())["points"] for path in curves}
    assert points[RUN] == points[f"{RUN}-partial_off_policy-epsilon0.0-one-positive"]


def test_the_score_command_gives_a_rows_set_metrics(summary, complete):
    with pytest.warns(UserWarning, match="no caption for 48"):
        file = complete.results / "decode_test" / RUN / "sets" / "ce.json"
        scores = capswitch.score(file, complete.data, metrics="bleu_4")
    row = summary[(summary["split"] == "test") & (summary["method"] == "ce")].iloc[0]
    for name in ("set_cider", "set_bleu_4", "self_cider", "self_cider_cosine", "div_2", "rho"):
        assert scores[name] == pytest.approx(row[name], abs=1e-3)


def test_the_report_has_the_diagrams_and_tables(complete):
    report = complete.results / "report"
    assert len(list(report.glob("figures/diversity-att2in-*.pdf"))) == 4
    assert "C+sC ex-2" in (report / "tables" / "rho.md").read_text()
    assert "CE + top-k" in (report / "tables" / "claims.md").read_text()
    assert "Example sets" in (report / "report.html").read_text()


def test_caption_gives_several_that_differ_and_repeat(complete, capsys):
    folder = complete.results / "export" / f"{RUN}-partial_off_policy"
    photo = next((complete.data / "images").glob("test-*"))
    listed = command_json(capsys, "caption", folder, photo, "--count", 3, "--method", "sft")
    assert len({each["caption"] for each in listed}) == 3
    assert {each["image_id"] for each in listed} == {photo.stem}
    model, state = capswitch.load(folder), torch.get_rng_state()
    first, again, other = (model.caption_sets(photo, temperature=1, seed=n) for n in (0, 0, 1))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())
    ranked = capswitch.load(folder.with_name(RUN))
    (best,), (group,) = (f(photo, method="reranked") for f in (ranked.caption, ranked.caption_sets))
    assert group[0] == best and len(set(group)) > 1
    for option, named in (("--temperature=0", "temperature"), ("--beam-size=2", "--beam-size")):
        assert (
            named in command(capsys, "caption", folder, photo, "--count=2", option, fails=True).err
        )


def test_another_setting_trains_only_itself(complete, tmp_path):
    study = complete.copy(tmp_path)
    study.set({"comparisons.partial_off_policy.epsilon": [0.0, 0.5, 1.0], "report.enabled": False})
    before = {
        path: path.stat().st_mtime_ns for path in study.results.glob("retrain/*/*.safetensors")
    }
    with study.watching() as worked:
        study.run("dvc", "repro")
    assert worked >= {"retrain", "compare", "summary"}
    assert not worked & {"ce", "rl", "finetune", "decode_val", "score_val", "dial"}
    assert before == {path: path.stat().st_mtime_ns for path in before}
    cells = [row for row in study.summary() if row["method"] == "partial_off_policy"]
    assert [json.loads(row["settings"])["epsilon"] for row in cells[:3]] == [0.0, 0.5, 1.0]
