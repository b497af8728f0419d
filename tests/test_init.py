"""`capswitch init` writes paths that hold inside the study, and a schedule that fits the data."""

import base64
import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from capswitch.api.settings import parse_settings
from capswitch.config.loading import PARAMS, flatten, load_params, parse_yaml
from capswitch.core import registry
from capswitch.data.features.store import FeatureStore
from capswitch.pipeline.launcher import read_plan
from capswitch.provenance.execution import run_stage
from capswitch.stages.shared.task import Task

from helpers import CHECKOUT, command
from test_vinvl import VALUES, save_released

FILE_KEYS = [
    *("features.path", "features.boxes", "features.tags"),
    *("evaluate.retriever", "evaluate.objects", "evaluate.synonyms"),
    "evaluate.retriever_vocabulary",
]
MODEL_KEYS = [
    *("features.backbone", "retriever.text_encoder", "listener.text_encoder"),
    *("architectures.vinvl.bert", "comparisons.nli_model", "comparisons.reward_model"),
    *("evaluate.judge_model", "evaluate.clip_model", "evaluate.bert_model"),
    "evaluate.detector_model",
]
PLUGIN = """
from capswitch.extend import metric

@metric("listed")
def listed(captions, references, *, word_list="", mode="slow"):
    return [0.0] * len(captions)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(capsys, preset, *settings):
    """Return the values that `init` writes, by their dotted keys."""
    command(capsys, "init", "study", "--preset", preset, *(f"--set={each}" for each in settings))
    return flatten(parse_yaml(("study" / PARAMS).read_text(), PARAMS))


def as_mapping(key, value):
    section, *inner_keys = key.split(".")
    for inner_key in reversed(inner_keys):
        value = f"{{{inner_key}: {value}}}"
    return f"{section}={value}"


@pytest.mark.parametrize("spell", ["{}={}".format, as_mapping], ids=["dotted", "mapping"])
def test_every_file_and_folder_is_found_from_inside_the_study(tmp_path, capsys, spell):
    for key in FILE_KEYS:
        (tmp_path / key).touch()
    for key in [*MODEL_KEYS, "evaluate.corenlp"]:
        (tmp_path / key).mkdir()
    keys = [*FILE_KEYS, *MODEL_KEYS, "evaluate.corenlp"]
    written = init(capsys, "smoke", *(spell(key, key) for key in keys))
    assert {key: written[key] for key in keys} == {key: str(tmp_path / key) for key in keys}


def test_names_and_other_text_stay_as_they_are(tmp_path):
    values = {
        "listener.text_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "architectures.vinvl.bert": "bert-base-uncased",
        "features.backbone": "pixels",
        "comparisons.reward_model": "listener",
        "architectures.vinvl.masking": "few",
        "tracking.experiment": "birds",
    }
    for name in ("pixels", "listener", "few", "birds"):
        (tmp_path / name).mkdir()
    assert parse_settings([f"{key}={value}" for key, value in values.items()]) == values
    assert parse_settings(["features.tags=null"]) == {"features.tags": None}
    assert parse_settings(["data.path=2024"]) == {"data.path": str(tmp_path / "2024")}


def test_a_file_that_a_plugins_key_names_is_found_too(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(registry.METRICS, "plugged", {})
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "words.txt").touch()
    (tmp_path / "fast").mkdir()
    settings = ["evaluate.word_list=words.txt", "evaluate.mode=fast", "plugins=mine.py"]
    written = init(capsys, "smoke", *settings)
    assert written["evaluate.word_list"] == str(tmp_path / "words.txt")
    assert written["evaluate.mode"] == "fast"


def write_vinvl_release(folder):
    """Write small files with the names and layouts that docs/vinvl.md speaks of."""
    (folder / "coco_captioning_large_scst").mkdir()
    save_released(folder / "coco_captioning_large_scst" / "checkpoint-4-50000")
    sentences = [{"raw": "a dog on grass"}, {"raw": "cats on a dog"}]
    images = [
        {"cocoid": number, "filename": f"{number}.jpg", "split": split, "sentences": sentences}
        for number, split in enumerate(["train"] * 8 + ["val", "test"] * 2)
    ]
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images}))
    features = np.random.default_rng(0).random((len(images), 3, VALUES), "f4")
    with (folder / "feature.tsv").open("w") as rows, (folder / "label.tsv").open("w") as labels:
        for number, regions in enumerate(features):
            row = {"num_boxes": 3, "features": base64.b64encode(regions.tobytes()).decode()}
            print(number, json.dumps(row), sep="\t", file=rows)
            print(number, json.dumps([{"class": "dog"}, {"class": "grass"}]), sep="\t", file=labels)


def test_the_commands_in_the_vinvl_page_make_a_study_that_runs(tmp_path, capsys, monkeypatch):
    write_vinvl_release(tmp_path)
    page = (CHECKOUT / "docs" / "vinvl.md").read_text().replace("\\\n", "")
    for line in re.findall("^capswitch (.+)", page, re.MULTILINE):
        command(capsys, *shlex.split(line))
    monkeypatch.chdir(tmp_path / "vinvl")
    plan = read_plan()
    for name in ("corpus", "features", "rl/vinvl-seed0"):
        job = plan.jobs[name]
        job.folder.mkdir(parents=True)
        run_stage(Task(job, plan.context, job.folder))
    assert FeatureStore(plan.jobs["features"].folder / "features.h5").tags["0"] == "dog grass"
    assert (plan.jobs["rl/vinvl-seed0"].folder / "weights.safetensors").is_file()


def write_photos(folder, pictures, splits):
    """Write pictures of noise, and captions for as many of them as there are `splits`."""
    folder.mkdir()
    noise = np.random.default_rng(0).integers(256, size=(pictures, 16, 16, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    rows = [f"{n}.png,a dog on lawn number {n},{split}\n" for n, split in enumerate(splits)]
    (folder / "captions.csv").write_text("image,caption,split\n" + "".join(rows))


@pytest.mark.parametrize(
    ("train", "test", "settings", "epochs"),
    [
        pytest.param(100, 10, [], 6, id="enough"),
        pytest.param(100, 10, ["data.subset.train=20"], 30, id="a subset"),
        pytest.param(100, 10, ["data.subset={train: 20}"], 30, id="a subset as a mapping"),
        pytest.param(100, 10, ["data.subset.test=2"], 6, id="a subset of another split"),
        pytest.param(20, 90, [], 30, id="a small training split"),
        pytest.param(20, 10, [], 30, id="most pictures have no caption"),
        pytest.param(20, 10, ["ce={epochs: 3}"], 3, id="the user's own epochs"),
    ],
)
def test_ce_is_lengthened_for_the_images_that_it_trains_on(
    tmp_path, capsys, train, test, settings, epochs
):
    write_photos(tmp_path / "photos", 120, ["train"] * train + ["val"] * 10 + ["test"] * test)
    written = init(capsys, "photos", "data.path=photos", "ce.batch_size=4", *settings)
    assert written["ce.epochs"] == epochs  # the preset's 6, or enough for 150 steps


def test_data_with_a_fault_still_gets_a_study_and_a_stretched_schedule(tmp_path, capsys):
    write_photos(tmp_path / "photos", 120, ["train"] * 101 + ["val", "test"] * 10)
    init(capsys, "photos", "data.path=photos", "data.subset.train=40", "ce.decay_every=2")
    ce = load_params("study" / PARAMS).ce
    assert (ce.epochs, ce.decay_after, ce.decay_every) == (78, 26, 2)
