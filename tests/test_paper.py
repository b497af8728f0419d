"""The preset `paper`, with its several bases and its corpus without training pictures."""

import base64
import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from capswitch.api.workspace import init_study, preset_params
from capswitch.config.loading import load_params
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_text
from capswitch.data import downloads
from capswitch.data.copies import Fingerprints
from capswitch.data.training_pictures import TrainingPictures
from capswitch.models.foreign.runs import read_run
from capswitch.pipeline import launcher
from capswitch.pipeline.inventory import provide_inputs
from capswitch.pipeline.launcher import read_plan
from capswitch.pipeline.sources import Sources, survey
from capswitch.provenance.execution import run_stage
from capswitch.stages import data as data_stage
from capswitch.stages.shared.study import Study as StudyParameters
from capswitch.stages.shared.task import Task

from helpers import CHECKOUT
from paper_inputs import (
    REAL,
    RELEASED,
    toolkit_shapes,
    write_random_inputs,
)
from studies import Study
from test_vinvl import VALUES, save_released

METHODS = ["rl", "sft", "wft", "wft_bp"]


def with_paper(study):
    """Make the study before its inputs exist, as a user does."""
    init_study(study.folder, "paper", ["threads=1", "tracking.enabled=false"])
    study.set(write_random_inputs(study.folder / "inputs"))
    return study


@pytest.fixture(scope="module")
def never_run(tmp_path_factory):
    study = with_paper(Study(tmp_path_factory.mktemp("paper")))
    study.set({"data.path": "inputs/coco/dataset_coco.json"})  # so that a copy reads its own
    return study


@pytest.fixture
def planned(never_run, tmp_path, monkeypatch):
    study = never_run.copy(tmp_path)
    monkeypatch.chdir(study.folder)
    return study


def rows_of(study, split):
    return [(row["model"], row["method"]) for row in study.summary() if row["split"] == split]


@pytest.mark.parametrize(
    ("model", "tensors", "values"),
    [("att2in", 17, 14_451_985), ("updown", 21, 52_125_025), ("transformer", 262, 57_474_832)],
)
def test_the_random_models_have_the_papers_sizes_and_load(never_run, model, tensors, values):
    shapes = toolkit_shapes(model, REAL).values()
    assert (len(shapes), sum(map(math.prod, shapes))) == (tensors, values)
    run = read_run(never_run.folder / "inputs" / RELEASED[model])
    assert run.model.settings["architecture"] == model


def add_vinvl(study):
    """Write a released VinVL with its files, and set the keys as the manual gives them."""
    inputs = study.folder / "inputs"
    save_released(inputs / "vinvl_large")
    ids = [file.stem for file in (inputs / "cocobu_att").iterdir()]
    rows = []
    for image in ids:
        values = np.random.default_rng(int(image)).random((3, VALUES), "f4")
        row = {"num_boxes": 3, "features": base64.b64encode(values.tobytes()).decode()}
        rows.append(f"{image}\t{json.dumps(row)}\n")
    write_text(inputs / "vinvl" / "feature.tsv", "".join(rows))
    write_text(inputs / "vinvl" / "label.tsv", "".join(f"{image}\tdog grass\n" for image in ids))
    page = (CHECKOUT / "docs" / "own-checkpoint.md").read_text()
    example = study.root / "example.yaml"
    example.write_text(re.search(r"```yaml\n(base: \[.*?)```", page, re.DOTALL)[1])
    shown = load_params(example)
    study.set({"base": shown.base, "features.per_model": shown.features.model_dump()["per_model"]})


def test_a_further_model_leaves_the_others_jobs_as_they_are(planned):
    planned.set({"base": "inputs/att2in_scst"})
    alone = read_plan().jobs
    add_vinvl(planned)
    jobs = read_plan().jobs
    for job_id in alone.keys() - {"summary", "report"}:
        assert jobs[job_id] == alone[job_id]
    tuning = jobs["finetune/vinvl-seed0"]
    assert tuning.params["finetune"]["lr"] == [1e-5, 1e-6]
    assert tuning.params["finetune"]["beta_prime"] == [0.01, 0.1, 1.0]
    assert "model_features/vinvl" in tuning.needs
    assert jobs["decode_test/vinvl-seed0"].params["decode"]["length_penalty"] == "average"


@pytest.mark.full
def test_vinvl_joins_a_finished_study_with_its_own_features(tmp_path, warm_starts):
    study = with_paper(Study.installed(tmp_path))
    # Our retriever reads the study's features, also as it scores VinVL.
    study.set({"evaluate.retriever": None, "evaluate.retriever_vocabulary": None})
    study.set({"base": ["inputs/att2in_scst"], "dial.detail": [0.5]})
    study.set({"tracking.enabled": True, "report.sampled_images": 4})
    study.run("snakemake", "--cores", "1")
    finished = {path: path.read_text() for path in study.results.glob("**/record.json")}
    add_vinvl(study)
    study.set({"base": ["inputs/att2in_scst", "inputs/vinvl_large"]})
    study.run("snakemake", "--cores", "1")
    remade = {path.parent.name for path, text in finished.items() if path.read_text() != text}
    assert remade == {"summary", "report"}
    assert rows_of(study, "test")[4:] == [("vinvl", method) for method in METHODS]
    assert rows_of(study, "val").count(("vinvl", "wft")) == 6
    parameters = (study.results / "report" / "tables" / "parameters.md").read_text()
    assert re.search(r"decode.max\\?_steps .*att2in.*20.*vinvl.*19", parameters)


def test_planning_reads_the_released_folders_without_torch(planned):
    script = (
        "import sys; from capswitch.pipeline.launcher import load_params, survey\n"
        "print(*survey(load_params())[0].models, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [*RELEASED, "False"]


def look_at_inputs(params):
    provide_inputs(params, may_download=False)
    survey(params)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base": ["inputs/att2in_scst", "inputs/again"]}, "inputs/again are both att2in"),
        ({"base": ["inputs/att2in_scst", "microsoft/git-base"]}, "must be the only one in base"),
        ({"base": ["inputs/att2in_scst", "inputs/coco"]}, "coco is no model's folder"),
        ({"base": []}, "base: it is []"),
        ({"features.per_model.vinvl.path": "inputs"}, "base has no vinvl"),
        ({"features.per_model.updown.path": "x"}, "Correct features.per_model.updown.path"),
        ({"features.per_model.updown.pth": "x"}, "Did you mean 'path'?"),
        ({"features.per_model.updown.tags": "x"}, "features.per_model.updown.path is missing"),
        ({"features.per_model.updown.path": "x", "base": None}, "it is for models in base"),
        ({"features.path": None}, "data.training_pictures: a backbone"),
        ({"finetune.per_model.updown.methods": ["sft"]}, "all models share it"),
        ({"finetune.per_model.updown.lrr": 1}, "finetune.per_model.updown.lrr is not a"),
        ({"decode.per_model.updown.beam_size": 0}, "decode.per_model.updown.beam_size: it is 0"),
        ({"comparisons.per_model.updown.nli_model": "x"}, "all models share it"),
        ({"comparisons.per_model.updown.nli.epoch": 1}, "Did you mean 'epochs'?"),
    ],
)
def test_a_fault_is_named_before_any_work(planned, changes, message):
    shutil.copytree("inputs/att2in_scst", "inputs/again")
    with pytest.raises(CapswitchError, match=re.escape(message)):
        look_at_inputs(load_params(overrides=changes, as_text=False))


def test_init_takes_a_list_of_bases_and_a_models_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ["base=[one, ./two]", "features.per_model.vinvl.path=feature.tsv"]
    init_study(tmp_path / "study", "paper", settings)
    params = load_params(tmp_path / "study" / "params.yaml")
    assert params.base == [str(tmp_path / "one"), str(tmp_path / "two")]
    assert params.features.per_model["vinvl"].path == str(tmp_path / "feature.tsv")


def make_corpus(folder):
    plan = read_plan()
    folder.mkdir()
    run_stage(Task(plan.jobs["corpus"], plan.context, folder))
    return plan.jobs["corpus"].fingerprint, json.loads((folder / "images.json").read_text())


def test_training_pictures_are_neither_hashed_nor_opened(planned, tmp_path):
    without = make_corpus(tmp_path / "without")
    assert len(without[1]["images"]) == 24
    write_text(Path("inputs/coco/train2014/COCO_train2014_000000001024.jpg"), "no picture")
    write_text(Path("inputs/coco/val2014/COCO_val2014_000000001025.jpg"), "nor is this restval one")
    assert make_corpus(tmp_path / "with") == without
    assert ".jpg (" not in (tmp_path / "with" / "findings.json").read_text()

    Path("inputs/coco/val2014/COCO_val2014_000000001001.jpg").unlink()
    with pytest.raises(CapswitchError, match=r"lacks .*COCO_val2014_000000001001"):
        make_corpus(tmp_path / "lacking")


@pytest.mark.parametrize(("preset", "has_training"), [("paper", False), ("coco", True)])
def test_only_a_study_that_reads_train2014_fetches_it(tmp_path, monkeypatch, preset, has_training):
    fetched = []
    monkeypatch.setattr(downloads, "fetch", lambda archives, _: fetched.extend(archives))
    monkeypatch.chdir(tmp_path)
    write_text(Path("params.yaml"), preset_params(preset))
    sources = Sources(models=[], images=0, data_digest=None, digests={})
    params = data_stage.select(StudyParameters(load_params(), sources))
    data_stage.run(params, Task(None, None, tmp_path))
    names = {archive.url.rpartition("/")[2] for archive in fetched}
    assert names - {"train2014.zip"} == {"caption_datasets.zip", "val2014.zip"}
    assert ("train2014.zip" in names) == has_training


def test_a_picture_that_any_base_trained_on_counts_as_trained(tmp_path):
    def pictures(*digests):
        sketches = np.zeros((len(digests), 64), "f4")
        return Fingerprints(np.array(digests, "u8"), sketches, np.zeros(len(digests), "f4"))

    TrainingPictures(pictures(1, 2), np.array([3, 4], "u8")).save(tmp_path / "first")
    TrainingPictures(pictures(2, 3), np.array([1, 4], "u8")).save(tmp_path / "second")
    both = TrainingPictures.of_all([tmp_path / "first", tmp_path / "second"])
    assert both.find(pictures(1, 2, 3, 4)) == {0, 1, 2}


def test_coco_trains_each_models_comparisons_as_the_paper_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launcher, "check_models", lambda *_, **__: None)
    methods = "comparisons.methods=[joint_ce, only_ce, cider_btw, nli, disc_cap]"
    settings = [methods, "comparisons.models=[updown, transformer]", "evaluate.metrics=[]"]
    write_text(Path("params.yaml"), preset_params("coco", settings))
    schedules = set()
    for job in read_plan().jobs.values():
        if job.stage == "retrain" and "rl" in job.params:
            retrain = job.params["retrain"]
            loop = job.params["rl"] | retrain["loop"]
            schedule = (loop["lr"], loop["epochs"], loop["batch_size"])
            schedules.add((job.params["model"], retrain["method"], *schedule))
    assert schedules == {
        ("updown", "joint_ce", 1e-4, 20, 10),
        ("updown", "only_ce", 1e-4, 20, 10),
        ("updown", "cider_btw", 5e-5, 50, 10),
        ("updown", "nli", 5e-5, 50, 16),
        ("updown", "disc_cap", 5e-5, 20, 128),
        ("transformer", "joint_ce", 1e-5, 25, 10),
        ("transformer", "only_ce", 1e-5, 25, 10),
        ("transformer", "cider_btw", 5e-6, 25, 10),
        ("transformer", "nli", 5e-6, 25, 16),
        ("transformer", "disc_cap", 5e-6, 25, 128),
    }
