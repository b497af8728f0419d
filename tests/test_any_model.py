"""Chat models with no study, by their folder or their name."""

import json

import numpy as np
import pytest
from PIL import Image

import capswitch
from capswitch import CapswitchError
from capswitch.decoding import look_alikes
from capswitch.decoding.contrastive import DETAILED_PROMPT

from chat_models import save_chat_model
from helpers import command, command_json
from mock_hub import go_offline, serving
from test_chat import PICTURES, PROMPT, STEPS, generated

OPTIONS = {"prompt": PROMPT, "max_tokens": STEPS}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(tmp_path / "cache", monkeypatch) as server:
        yield server


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, picture in enumerate(PICTURES):
        picture.save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl", "paligemma"])
def test_a_chat_models_folder_gives_the_captions_of_generate(tmp_path, photos, family):
    folder = save_chat_model(family, tmp_path / "model")
    model = capswitch.load(folder, batch_size=2, **OPTIONS)
    assert model.caption(photos) == generated(folder, PICTURES)


def test_a_picture_is_one_tile_unless_its_native_size_is_asked_for(tmp_path):
    tiled = save_chat_model("idefics3_tiles", tmp_path / "tiled")
    one_tile = generated(save_chat_model("idefics3", tmp_path / "one tile"), PICTURES)
    assert capswitch.load(tiled, **OPTIONS).caption(PICTURES) == one_tile
    native = capswitch.load(tiled, image_size="native", **OPTIONS).caption(PICTURES)
    assert native == generated(tiled, PICTURES) != one_tile


def test_a_chat_model_on_the_hub_captions_and_a_new_revision_is_not_mixed_in(
    hub, tmp_path, photos, capsys, monkeypatch
):
    folder = save_chat_model("llava", tmp_path / "model")
    hub.publish("someone/chat", folder)
    np.savez(photos / "0.npz", latents=np.ones(3))  # as trainers of image models leave there
    given = ["someone/chat", photos, "--prompt", PROMPT, "--max-tokens", STEPS]
    expected = generated(folder, PICTURES)
    command(capsys, "caption", *given, "--sidecars")
    assert [path.read_text().strip() for path in sorted(photos.glob("*.txt"))] == expected
    (folder / "README.md").write_text("Another revision")
    hub.publish("someone/chat", folder)
    assert "at revision" in command(capsys, "caption", *given, "--sidecars", fails=True).err
    go_offline(monkeypatch)
    assert [row["caption"] for row in command_json(capsys, "caption", *given)] == expected


def test_contrastive_changes_a_chat_models_captions_and_one_picture_gets_its_own(
    tmp_path, photos, monkeypatch
):
    monkeypatch.setattr(look_alikes, "ENCODER", "pixels")
    model = capswitch.load(save_chat_model("llava", tmp_path / "model"), **OPTIONS)
    together = model.caption(photos, 1, method="contrastive")
    alone = [model.caption(picture, 1, method="contrastive")[0] for picture in PICTURES]
    assert together != alone == model.caption(photos, 0, method="contrastive")
    assert model.caption(PICTURES, 1, method="contrastive") == together


def test_contrastive_asks_for_detail_unless_it_is_given_a_prompt(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(look_alikes, "ENCODER", "pixels")
    folder = save_chat_model("llava", tmp_path / "model")
    model = capswitch.load(folder, max_tokens=STEPS)
    assert model.one_caption(None, "contrastive", None, 0).settings["prompt"] == DETAILED_PROMPT
    assert all(text.startswith("The") for text in model.caption(photos, method="contrastive"))
    prompted = capswitch.load(folder, **OPTIONS).caption(photos, method="contrastive")
    assert not any(text.startswith("The") for text in prompted)


def test_a_picture_that_the_processor_refuses_is_named_alone(tmp_path, photos, capsys):
    Image.new("RGB", (2, 900)).save(photos / "narrow.png")
    folder = save_chat_model("qwen2_vl", tmp_path / "model")
    printed = command(capsys, "caption", folder, photos, "--max-tokens", 2, fails=True)
    assert "narrow.png does not suit" in printed.err
    assert len(printed.out.splitlines()) == len(PICTURES)


@pytest.mark.parametrize(
    "path", ["results/typo", "results/export/typo", "./a/b", "../b", "/a/b", "typo", "~/b", "a/b/"]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path, path):
    (tmp_path / "results").mkdir()
    with pytest.raises(CapswitchError, match="does not exist"):
        capswitch.load(path)
    assert hub.requests == []


def test_models_that_cannot_be_used_are_refused_with_the_cause(hub, tmp_path):
    with pytest.raises(CapswitchError, match="Correct its name"):
        capswitch.load("someone/nothing")
    (folder := tmp_path / "model").mkdir()
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for config, cause in (
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "code of its own"),
        ({"model_type": "blip"}, "preset pretrained"),
        ({"model_type": "bert"}, "a chat model that takes pictures"),
    ):
        (folder / "config.json").write_text(json.dumps(config))
        hub.publish(name := f"someone/{config['model_type']}", folder)
        for place in (folder, name):
            with pytest.raises(CapswitchError, match=cause):
                capswitch.load(place)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(CapswitchError, match="final_logit_softcapping"):
        capswitch.load(save_chat_model("final_logit_softcapping", tmp_path / "capped"))
