"""The one check of a study's inputs, by `capswitch check` and before a run."""

import re
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import lmdb
import numpy as np
import pytest

from capswitch.api.workspace import preset_params
from capswitch.config.loading import load_params
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_bytes, write_text
from capswitch.pipeline.early_checks import check_disk
from capswitch.pipeline.input_files import missing_inputs
from capswitch.pipeline.launcher import read_plan

from helpers import command, command_json
from paper_inputs import write_random_inputs

BY_HAND = ["att2in_scst", "updown_scst", "trans_scst", "cocobu_att"]


@pytest.fixture(autouse=True)
def paper(tmp_path, monkeypatch):
    """A study without inputs/, on a machine with 100 GB free and no network."""

    def refuse(*address, **_):
        pytest.fail(f"looked up {address}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.chdir(tmp_path)
    write_text(Path("params.yaml"), preset_params("paper", ["evaluate.metrics=[oor, spice]"]))
    leave_free(monkeypatch, 100e9)


def leave_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=int(size)))


def write_features(images=3):
    Path("inputs/cocobu_att").mkdir(parents=True)
    for image in range(images):
        np.savez(f"inputs/cocobu_att/{image}.npz", feat=np.ones((10, 25), "f2"))


def test_check_and_a_run_name_all_that_is_missing_at_once(capsys):
    with pytest.raises(CapswitchError) as refusal:
        read_plan()
    for said in (str(refusal.value), command(capsys, "check", fails=True).out):
        assert re.findall(r"inputs/(\w+) does not exist\. Get .*https://", said) == BY_HAND
        assert "infos_tds_sc-best.pkl" in said
        archives = re.findall(r"Downloads: .*/(.*)", said)
        assert archives == ["runs.tar", "vocab.tar", "caption_datasets.zip", "val2014.zip"]
        assert "The metric spice will stay empty" in said
        assert (
            "about 43.0 GB for the data and the study's copy of the features, of 100.0 GB free"
            in said
        )
        assert "GPU memory" in said
    assert not Path("inputs").exists()


def test_inputs_that_are_there_but_unusable_are_named_with_the_missing_ones(capsys):
    Path("inputs/att2in_scst").mkdir(parents=True)
    write_text(Path("inputs/updown_scst/model-best.pth"), "without its infos")
    write_text(Path("inputs/cocobu_att/cocobu_att.tar"), "not unpacked")
    settings = ["--set=evaluate.objects=objects.json", "--set=data.path=nowhere"]
    faults = "\n".join(command_json(capsys, "check", *settings, fails=True)["faults"])
    for fault in (
        "att2in_scst is empty. Get Att2in+self_critical",
        "updown_scst has no infos_*.pkl",
        "trans_scst does not exist",
        "cocobu_att holds no features",
        "objects.json does not exist. Correct evaluate.objects.",
        "nowhere does not exist. Correct data.path.",
    ):
        assert fault in faults


def test_a_lone_base_in_a_missing_inputs_is_not_sought_on_the_hub():
    with pytest.raises(CapswitchError, match="att2in_scst does not exist"):
        read_plan({"base": "inputs/att2in_scst"})


def test_vsepp_is_downloaded_only_to_the_presets_own_paths():
    params = load_params(overrides={"evaluate.retriever": "mine/model_best.pth.tar"}, as_text=False)
    *_, checkpoint, vocabulary = missing_inputs(params)
    assert checkpoint.archive is None and vocabulary.archive is None
    assert "runs.tar" in checkpoint.message and "vocab.tar" in vocabulary.message


def test_a_download_starts_only_if_the_disk_has_room(monkeypatch, capsys):
    write_features()
    leave_free(monkeypatch, 13e9)  # the archive and its pictures take 6.6 GB each
    with pytest.raises(CapswitchError, match=r"about 13\.2 GB, and this disk has 13\.0 GB free"):
        check_disk(load_params())
    assert "Free some space" in command_json(capsys, "check", fails=True)["faults"][-1]
    part = Path("results/.unfinished/data/attempt/files/archives/val2014.part")
    write_bytes(part, b"")
    with part.open("r+b") as file:
        file.truncate(300_000_000)  # sparse
    check_disk(load_params())


def test_only_a_size_that_is_known_refuses_a_run(monkeypatch):
    write_text(Path("params.yaml"), preset_params("coco"))
    leave_free(monkeypatch, 60e9)
    with pytest.raises(CapswitchError, match=r"about 94\.8 GB"):  # 20.1, and twice 37.4
        check_disk(load_params())
    check_disk(load_params(overrides={"features.backbone": "of/unknown-width"}, as_text=False))


def test_features_are_measured_also_as_an_lmdb_in_the_folder(capsys):
    write_text(Path("params.yaml"), preset_params("smoke", ["features.path=inputs/cocobu_att"]))
    write_features()
    settings = ["--set=evaluate.metrics=[]"]
    assert command_json(capsys, "check", *settings)["disk_bytes"] == 3 * 10 * 25 * 4
    files = list(Path("inputs/cocobu_att").iterdir())
    with (
        lmdb.open("inputs/cocobu_att/cocobu_att.lmdb", subdir=False) as database,
        database.begin(write=True) as writing,
    ):
        for file in files:
            writing.put(file.stem.encode(), file.read_bytes())
            file.unlink()
    assert command_json(capsys, "check", *settings)["disk_bytes"] == 3 * 10 * 25 * 4


def replace_features(shape):
    for file in Path("inputs/cocobu_att").iterdir():
        np.savez(file, feat=np.ones(shape, "f4"))


def cut_weights():
    weights = Path("inputs/att2in_scst/model-best.pth")
    weights.write_bytes(weights.read_bytes()[:5000])


def copy_att2in_as_updown():
    shutil.rmtree("inputs/updown_scst")
    shutil.copytree("inputs/att2in_scst", "inputs/updown_scst")


def nest_updown():
    Path("inputs/updown_scst").rename("nested")
    Path("inputs/updown_scst").mkdir()
    Path("nested").rename("inputs/updown_scst/updown_scst")


def link_to_nothing():
    shutil.rmtree("inputs/trans_scst")
    Path("inputs/trans_scst").symlink_to("/unmounted/trans")


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: replace_features((10, 4)), "trained on 6 values for a region, but .* has 4"),
        (lambda: replace_features(6), "has one vector for each image"),
        (cut_weights, "model-best.pth is damaged"),
        (copy_att2in_as_updown, "are both att2in"),
        (nest_updown, "one level down"),
        (lambda: Path("inputs/trans_scst/model-best.pth").unlink(), "lacks model-best.pth"),
        (link_to_nothing, "is a link to /unmounted/trans"),
    ],
)
def test_check_refuses_a_released_model_that_could_not_run(capsys, mistake, said):
    keys = write_random_inputs(Path("inputs"), train=2, val=2, test=2)
    settings = [f"--set={key}={value}" for key, value in keys.items()]
    settings.append("--set=evaluate.metrics=[]")
    assert not command_json(capsys, "check", *settings)["faults"]
    mistake()
    faults = command_json(capsys, "check", *settings, fails=True)["faults"]
    assert re.search(said, "\n".join(faults))
