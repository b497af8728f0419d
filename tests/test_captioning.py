"""Photographs, through the folder that a study exports."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import capswitch
from capswitch.data.features.store import FeatureStore
from capswitch.decoding import look_alikes

from helpers import command, command_json
from mock_hub import go_offline, serving


@pytest.fixture
def folder(complete, tmp_path):
    return shutil.copytree(complete.results / "export" / "att2in-seed0", tmp_path / "a model")


@pytest.fixture
def photos(complete):
    return sorted((complete.data / "images").glob("test-*"))


def decoded(study, method):
    folder = study.results / "decode_test" / "att2in-seed0"
    name = json.loads((folder / "selection.json").read_text())["chosen"][method]
    return json.loads((folder / f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("wft_bp", []),
        ("rl", ["--detail", 0]),
        ("sft", ["--method", "sft"]),
        ("reranked", ["--method", "reranked"]),
        ("distilled", ["--method", "distilled"]),
        ("rl", ["--method", "distilled", "--detail", 0]),
    ],
)
def test_a_raw_file_gets_the_pipelines_caption(complete, folder, photos, capsys, method, options):
    expected = decoded(complete, method)
    assert command_json(capsys, "caption", folder, *photos, *options) == expected
    assert command_json(capsys, "caption", folder, photos[3], *options) == expected[3:4]


def test_a_raw_file_gets_the_pipelines_features(complete, folder, photos):
    stored = FeatureStore(complete.results / "features" / "features.h5").read(photos[0].stem)
    assert np.array_equal(capswitch.load(folder)._features(photos[:1]).features[0], stored)


def test_paths_pictures_and_arrays_give_the_same_captions(folder, photos):
    model, pictures = capswitch.load(folder), [Image.open(path) for path in photos]
    arrays = np.stack(pictures)
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255
    expected = model.caption(photos, detail=0.5)
    for given in (map(str, photos), pictures, arrays, tensors):
        assert model.caption(given, detail=0.5) == expected
    assert model.caption(pictures[0], 0.5) == expected[:1]


def test_a_model_with_no_switch_captions_too(complete, photos, capsys):
    model = complete.results / "ce" / "att2in-seed0"
    assert command_json(capsys, "caption", model, *photos, "--beam-size", 2) == decoded(
        complete, "ce"
    )


def test_mistakes_are_named(folder, photos, capsys):
    (folder / "notes.jpg").write_text("no picture")
    for arguments, message in (
        ([folder, photos[0], "--detail", 2], "from 0 to 1"),
        ([folder, photos[0], "--method", "rerank"], "Did you mean 'reranked'?"),
        ([folder, folder / "notes.jpg"], "notes.jpg cannot be read as an image"),
        ([folder.parent, photos[0]], f"Give {folder}"),
        ([folder.with_name("a modle"), photos[0]], f"does not exist. Give {folder}"),
    ):
        assert message in command(capsys, "caption", *arguments, fails=True).err


def test_the_export_has_the_studys_decoder(study, photos, capsys):
    study.set({"decode.decoder": "greedy"})
    study.run("snakemake", "--until", "export")
    model = study.results / "export" / "att2in-seed0"
    assert command_json(capsys, "caption", model, *photos) == decoded(study, "wft_bp")


def test_pictures_of_one_name_are_told_apart_and_a_broken_one_is_skipped_on_request(
    folder, photos, tmp_path, capsys
):
    for name, photo in (("a", photos[0]), ("b", photos[1])):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "in" / name / "1.png")
    (tmp_path / "in" / "a" / "2.png").write_bytes(b"no picture")
    assert "2.png" in command(capsys, "caption", folder, tmp_path / "in", fails=True).err
    printed = command(capsys, "caption", folder, tmp_path / "in", "--skip-faulty", "--json")
    assert [each["image_id"] for each in json.loads(printed.out)] == ["a/1.png", "b/1.png"]
    assert "2.png" in printed.err


def test_an_export_on_the_hub_loads_by_its_name_and_again_offline(
    folder, photos, tmp_path, monkeypatch
):
    expected = capswitch.load(folder).caption(photos, method="reranked")
    with serving(tmp_path / "cache", monkeypatch) as hub:
        hub.publish("someone/switched", folder)
        assert capswitch.load("someone/switched").caption(photos, method="reranked") == expected
        go_offline(monkeypatch)
        assert capswitch.load("someone/switched").caption(photos, method="reranked") == expected


def test_contrastive_is_on_the_rl_model_unless_a_switch_is_named(folder, photos, monkeypatch):
    monkeypatch.setattr(look_alikes, "ENCODER", "pixels")
    bare = shutil.copytree(folder, folder.with_name("bare"))
    manifest = json.loads((bare / "switch.json").read_text())
    (bare / "switch.json").write_text(json.dumps(manifest | {"methods": {}, "default": None}))
    model = capswitch.load(folder)
    on_rl = model.caption(photos, method="contrastive")
    assert on_rl == capswitch.load(bare).caption(photos, method="contrastive")
    assert on_rl != model.caption(photos, method="contrastive+wft_bp")
    with pytest.raises(capswitch.CapswitchError, match=r"no method 'contrastive\+reranked'"):
        model.caption(photos, method="contrastive+reranked")
