import argparse
import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import capswitch

from helpers import command, command_json


@pytest.fixture
def checkpoints(real_data):
    return real_data / "toolkit-checkpoints"


@pytest.fixture
def run(checkpoints, tmp_path):
    return shutil.copytree(checkpoints / "att2in", tmp_path / "run", copy_function=shutil.copyfile)


def expected_in(run):
    records = json.loads((run / "expected.json").read_text())
    return {str(each["image_id"]): each["beam5"] for each in records}


def captions_of(capsys, model, checkpoints, *options):
    results = command_json(capsys, "caption", model, checkpoints / "att", *options)
    return {each["image_id"]: each["caption"] for each in results}


@pytest.mark.parametrize("name", ["att2in", "updown", "transformer"])
def test_an_imported_checkpoint_gives_the_toolkits_captions(checkpoints, tmp_path, capsys, name):
    command(capsys, "import", checkpoints / name, "--out", tmp_path / "model")
    assert captions_of(capsys, tmp_path / "model", checkpoints) == expected_in(checkpoints / name)


def test_python_2s_pickles_open(checkpoints, run, tmp_path, capsys):
    path = run / "infos_att2in-best.pkl"
    infos = pickle.loads(path.read_bytes()) | {"best_val_score": np.float64(1.1), "note": "MARK"}
    path.write_bytes(pickle.dumps(infos, protocol=0).replace(b"VMARK\n", b"S'caf\\xe9'\n"))
    assert b"copy_reg" in path.read_bytes()
    weights = torch.load(run / "model-best.pth")
    torch.save(weights, run / "model-best.pth", _use_new_zipfile_serialization=False)
    command(capsys, "import", run, "--out", tmp_path / "model")
    assert captions_of(capsys, tmp_path / "model", checkpoints) == expected_in(run)


def test_a_fine_tuned_run_is_its_rl_model_at_detail_0(checkpoints, run, tmp_path, capsys):
    path, frozen = run / "infos_att2in-best.pkl", torch.load(run / "model-best.pth")
    infos = pickle.loads(path.read_bytes())
    options = vars(infos["opt"]) | {"caption_model": "poe_a2i2", "poe_temp": 1.0}
    path.write_bytes(pickle.dumps(infos | {"opt": argparse.Namespace(**options)}))
    tuned = frozen | {"logit.bias": torch.linspace(-9, 9, len(frozen["logit.bias"]))}
    torch.save(tuned | {f"base_model.{k}": v for k, v in frozen.items()}, run / "model-best.pth")
    command(capsys, "import", run, "--out", tmp_path / "model")
    assert capswitch.load(tmp_path / "model").methods == ["wft", "wft_bp"]
    assert captions_of(capsys, tmp_path / "model", checkpoints, "--detail", 0) == expected_in(run)
    assert captions_of(capsys, tmp_path / "model", checkpoints) != expected_in(run)


@pytest.mark.parametrize("file", ["infos_att2in-best.pkl", "model-best.pth"])
def test_a_pickle_that_names_a_callable_is_refused_unrun(run, tmp_path, capsys, file):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with (run / file).open("wb") as opened:
        (pickle.dump if file.endswith("pkl") else torch.save)({"opt": MakesAFolder()}, opened)
    said = command(capsys, "import", run, "--out", tmp_path / "model", fails=True).err
    assert f"{file} names posix.mkdir" in said
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("file", ["infos_att2in-best.pkl", "model-best.pth"])
def test_a_file_cut_short_is_named(run, tmp_path, capsys, file):
    (run / file).write_bytes((run / file).read_bytes()[:999])
    assert file in command(capsys, "import", run, "--out", tmp_path / "model", fails=True).err


def test_a_model_has_its_own_vocabulary_and_refuses_other_features(checkpoints, run, capsys):
    path = run / "infos_att2in-best.pkl"
    infos = pickle.loads(path.read_bytes())
    swap = {"a": "in", "in": "a"}
    infos["vocab"] = {n: swap.get(word, word) for n, word in reversed(infos["vocab"].items())}
    path.write_bytes(pickle.dumps(infos))
    command(capsys, "import", run, "--out", run / "model")
    model = capswitch.load(run / "model")
    (caption,) = model.caption(np.load(checkpoints / "att" / "1000.npz")["feat"])
    assert [swap.get(word, word) for word in caption.split()] == expected_in(run)["1000"].split()
    np.savez(run / "other", feat=np.ones((4, 47)))
    with pytest.raises(capswitch.CapswitchError, match="47 values for a region"):
        model.caption(run / "other.npz")
    with pytest.raises(capswitch.CapswitchError, match="cannot look at pictures"):
        model.caption(Image.new("RGB", (8, 8)))


def with_options(run, **more):
    (path,) = run.glob("infos*-best.pkl")
    infos = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps(infos | {"opt": argparse.Namespace(**vars(infos["opt"]) | more)}))


@pytest.mark.parametrize("name", ["att2in", "transformer"])
def test_a_run_with_norm_att_feat_scales_each_region(checkpoints, tmp_path, capsys, name):
    run = shutil.copytree(checkpoints / name, tmp_path / "run", copy_function=shutil.copyfile)
    command(capsys, "import", run, "--out", tmp_path / "plain")
    with_options(run, norm_att_feat=1)
    command(capsys, "import", run, "--out", tmp_path / "unit")
    raw = [np.load(file)["feat"] for file in sorted((checkpoints / "att").iterdir())]
    scaled = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in raw]
    plain, unit = (capswitch.load(tmp_path / each) for each in ("plain", "unit"))
    assert unit.caption(raw) == plain.caption(scaled) != plain.caption(raw)


@pytest.mark.parametrize("key", ["use_box", "use_bn", "logit_layers", "eos_idx"])
def test_an_option_that_we_cannot_follow_is_refused_by_name(run, tmp_path, capsys, key):
    with_options(run, **{key: 2})
    assert f"{key}=2" in command(capsys, "import", run, "--out", tmp_path / "m", fails=True).err
