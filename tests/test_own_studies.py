"""Whole studies on a user's data and from a user's checkpoint."""

import csv
import json
import shutil

import pytest

from capswitch.api.workspace import init_study

from helpers import command
from studies import SMALLER_THAN_SMOKE


def run_to_the_report(study, *settings):
    shutil.rmtree(study.folder)
    init_study(study.folder, "smoke", [*SMALLER_THAN_SMOKE, "report.enabled=true", *settings])
    study.run("snakemake")
    return (study.results / "report" / "report.html").read_text()


@pytest.mark.parametrize("as_table", [False, pytest.param(True, marks=pytest.mark.full)])
def test_coco_mini_runs_to_a_report_that_says_it_is_too_small(study, real_data, as_table):
    path = real_data / "coco-mini"
    settings = [f"data.path={path}"]
    if as_table:
        document = json.loads((path / "annotations" / "captions_val2017.json").read_text())
        files = {image["id"]: image["file_name"] for image in document["images"]}
        rows = [(files[each["image_id"]], each["caption"]) for each in document["annotations"]]
        with (study.root / "mine.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        settings = [f"data.path={study.root / 'mine.csv'}", f"data.images={path}"]
    assert "Too little data to learn from" in run_to_the_report(study, *settings)


def test_an_imported_checkpoint_pays_only_for_the_switch(study, real_data, capsys):
    checkpoints, model = real_data / "toolkit-checkpoints", study.root / "model"
    command(capsys, "import", checkpoints / "att2in", "--out", model)
    expected = json.loads((checkpoints / "att2in" / "expected.json").read_text())
    records = [{"image_id": each["image_id"], "caption": each["forced"]} for each in expected]
    (study.root / "mine.json").write_text(json.dumps({"annotations": records}))
    run_to_the_report(
        study,
        *(f"base={model}", f"data.path={study.root / 'mine.json'}", "decode.beam_size=5"),
        *(f"features.path={checkpoints / 'att'}", "rerank.enabled=true", "rerank.detail=1"),
    )
    tested = [row["method"] for row in study.summary() if row["split"] == "test"]
    assert tested == ["rl", "sft", "wft", "wft_bp", "reranked"]
    assert not list((study.results / "ce").glob("*"))
    said = json.loads((study.results / "decode_test" / "att2in-seed0" / "rl.json").read_text())
    truth = {each["image_id"]: each["beam5"] for each in expected}
    assert [each["caption"] for each in said] == [truth[each["image_id"]] for each in said]


def test_the_pipeline_names_all_faults_before_any_training(study):
    (study.data / "images" / "train-00001.png").unlink()
    study.edit_caption(2, "...")
    with study.watching() as worked:
        output = study.run("snakemake", fails=True)
    assert "train-00001.png" in output
    assert "without words" in output
    assert worked == {"data"}
