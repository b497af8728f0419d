"""`capswitch import` on wrapped, Lightning and adapter checkpoints, and what it records."""

import json
import os
import pickle
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch

import capswitch
from capswitch.data.features.files import FeatureEntry
from capswitch.data.features.importing import box_shares, with_size
from capswitch.models.architectures.object_relation import relations
from capswitch.models.captioner import Captioner
from capswitch.models.foreign.import_caution import import_caution

from helpers import CPU, command, command_json
from test_vinvl import save_released

WORDS = {"1": "a", "2": "bird", "3": "swims", "4": "UNK"}
OPTIONS = {
    "caption_model": "att2in2",
    "input_encoding_size": 4,
    "rnn_size": 4,
    "att_hid_size": 4,
    "att_feat_size": 4,
    "drop_prob_lm": 0.5,
    "max_length": 7,
}
LAYER_WIDTHS = {
    "att_embed.0": 4,
    "logit": 5,
    "ctx2att": 4,
    "core.a2c": 8,
    "core.i2h": 20,
    "core.h2h": 20,
    "core.attention.h2att": 4,
    "core.attention.alpha_net": 1,
}


def toolkit_weights():
    torch.manual_seed(0)
    weights = {"embed.0.weight": torch.randn(5, 4)}
    for layer, width in LAYER_WIDTHS.items():
        weights |= {f"{layer}.weight": torch.randn(width, 4), f"{layer}.bias": torch.randn(width)}
    return weights


def write_run(folder, prefix="", **options):
    folder.mkdir()
    weights = {prefix + key: tensor for key, tensor in toolkit_weights().items()}
    torch.save(weights, folder / "model-best.pth")
    infos = {"vocab": WORDS, "opt": Namespace(**OPTIONS, **options)}
    (folder / "infos_tiny-best.pkl").write_bytes(pickle.dumps(infos))
    return folder


def write_lightning(path, options=None, **beside):
    def pickled(value):
        return torch.tensor(list(pickle.dumps(value)), dtype=torch.uint8)

    state = {"_vocab": pickled(WORDS), "_opt": pickled(options or Namespace(**OPTIONS))}
    path.parent.mkdir(exist_ok=True)
    torch.save({"epoch": 3, "state_dict": toolkit_weights() | state, **beside}, path)
    return path


def imported_files(capsys, run, out):
    """Return the bytes of the files that do not depend on the checkpoint's name."""
    command(capsys, "import", run, "--out", out)
    names = ("weights.safetensors", "vocabulary.json", "switch.json")
    return {name: (out / name).read_bytes() for name in names}


@pytest.fixture
def plain(tmp_path, capsys):
    return imported_files(capsys, write_run(tmp_path / "plain"), tmp_path / "model")


@pytest.mark.parametrize(
    "prefix", ["module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."]
)
def test_a_wrapped_model_is_imported_as_the_plain_one(plain, tmp_path, capsys, prefix):
    assert imported_files(capsys, write_run(tmp_path / "run", prefix), tmp_path / "out") == plain


def test_an_oscar_model_with_a_compiled_part_is_imported_as_the_plain_one(tmp_path, capsys):
    run = tmp_path / "run"
    save_released(run)
    expected = imported_files(capsys, run, tmp_path / "plain")
    weights = torch.load(run / "pytorch_model.bin")
    wrapped = {"module." + key.replace("bert.", "bert._orig_mod."): weights[key] for key in weights}
    torch.save(wrapped, run / "pytorch_model.bin")
    assert imported_files(capsys, run, tmp_path / "out") == expected


@pytest.mark.parametrize("given", ["run", "run/last.ckpt"])
def test_a_lightning_checkpoint_needs_no_infos(plain, tmp_path, capsys, given):
    beside = {"hyper_parameters": Namespace(lr=0.1), "best_score": np.float64(1.1)}
    write_lightning(tmp_path / "run" / "last.ckpt", **beside)
    assert imported_files(capsys, tmp_path / given, tmp_path / "out") == plain


def test_of_several_lightning_checkpoints_one_must_be_named(tmp_path, capsys):
    for name in ("epoch=1.ckpt", "last.ckpt"):
        write_lightning(tmp_path / name)
    error = command(capsys, "import", tmp_path, "--out", tmp_path / "out", fails=True).err
    assert "epoch=1.ckpt" in error and "last.ckpt" in error and "Name one" in error


@pytest.mark.parametrize("place", ["options", "callbacks"])
def test_a_lightning_checkpoint_runs_no_code(tmp_path, capsys, place):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = write_lightning(tmp_path / "last.ckpt", **{place: MakesAFolder()})
    error = command(capsys, "import", path, "--out", tmp_path / "out", fails=True).err
    assert "last.ckpt names posix.mkdir" in error
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("given", [".", "adapter_model.safetensors"])
def test_an_adapter_must_be_merged_first(tmp_path, capsys, given):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    (tmp_path / "adapter_model.safetensors").write_bytes(b"")
    error = command(capsys, "import", tmp_path / given, "--out", tmp_path / "out", fails=True).err
    assert "adapter" in error and "merge_and_unload" in error


def test_json_describes_the_imported_model(tmp_path, capsys):
    run = write_run(tmp_path / "run", norm_att_feat=1)
    assert command_json(capsys, "import", run, "--out", tmp_path / "out") == {
        "out": str(tmp_path / "out"),
        "weights": str(run / "model-best.pth"),
        "architecture": "att2in",
        "vocabulary_size": 5,
        "feature_size": 4,
        "norm_att_feat": True,
        "methods": [],
    }


@pytest.mark.parametrize("option", [0, 1])
def test_an_import_records_norm_att_feat_either_way(tmp_path, capsys, option):
    out = tmp_path / "out"
    command(capsys, "import", write_run(tmp_path / "run", norm_att_feat=option), "--out", out)
    assert Captioner.load(out, CPU).settings["unit_regions"] is bool(option)
    assert import_caution(out) is None
    assert capsys.readouterr().err == ""


@pytest.fixture
def unrecorded(plain, tmp_path):
    """A folder as the first release wrote it, whatever the run's norm_att_feat was."""
    path = tmp_path / "model" / "model.json"
    document = json.loads(path.read_text())
    del document["settings"]["unit_regions"]
    path.write_text(json.dumps(document))
    return path.parent


def test_an_import_without_that_record_opens_and_says_so(unrecorded, tmp_path, capsys):
    np.savez(tmp_path / "7", feat=np.ones((3, 4), np.float32))
    printed = command(capsys, "caption", unrecorded, tmp_path / "7.npz", "--json")
    assert json.loads(printed.out)[0]["image_id"] == "7"
    assert "norm_att_feat" in printed.err and "capswitch import" in printed.err
    capswitch.load(unrecorded)
    assert "norm_att_feat" in capsys.readouterr().err


def test_a_studys_copy_of_such_an_import_says_so_too(unrecorded, tmp_path):
    features = {"backbone": None, "imported": "folder:0123"}
    model = Captioner.load(unrecorded, CPU)
    model.save(tmp_path / "export", features)
    assert "norm_att_feat" in import_caution(tmp_path / "export")
    trained_here = Captioner(model.vocabulary, "att2in", 4, model.settings["sizes"])
    trained_here.save(tmp_path / "trained", features)
    assert import_caution(tmp_path / "trained") is None


def test_the_caution_needs_no_torch():
    code = "import sys, capswitch.models.foreign.import_caution; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_boxes_relate_alike_without_the_pictures_size():
    boxes = np.array([[10, 20, 110, 90], [50, 5, 300, 200], [0, 100, 80, 150]], np.float32)
    known = box_shares(FeatureEntry(np.ones((3, 4)), boxes, (640, 480)), 3, "1")
    guessed = box_shares(with_size(FeatureEntry(np.ones((3, 4)), boxes)), 3, "1")
    assert guessed.max(0)[2:].tolist() == [1, 1]
    first, second = (relations(torch.from_numpy(each)[None]) for each in (known, guessed))
    assert torch.allclose(first, second, atol=1e-3)
