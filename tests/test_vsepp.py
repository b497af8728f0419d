"""VSE++ against the authors' outputs and other libraries' layers, and its refusals."""

import json
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import threading
from argparse import Namespace
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.nn.functional import normalize
from vsepp_files import write_vocabulary, write_vsepp

import capswitch
from capswitch.cli import main
from capswitch.metrics import vsepp
from capswitch.metrics.given_retriever import load_retriever
from capswitch.metrics.nltk_tokens import nltk_tokenize
from capswitch.models.foreign.torch_file import read_torch_file

from helpers import write_pictures

WORDS = ["a", "red", "dog", "cat", "."]
CAPTIONS = {"0": "a dog", "1": "A red cat.", "2": "a zebra"}
REFERENCES = {"0": ["a red dog"], "1": ["a cat"], "2": ["a bird"]}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_vsepp(tmp_path_factory.mktemp("vsepp"), WORDS, num_layers=2)


@pytest.fixture
def pictures(tmp_path):
    write_pictures(tmp_path / "images", [f"{image}.png" for image in REFERENCES])
    return sorted((tmp_path / "images").iterdir())


def load(checkpoint, vocabulary, cache=None):
    return load_retriever(str(checkpoint), str(vocabulary), "cpu", cache)[1]


def resaved(small, path, change=lambda content: None, **options):
    """Save the checkpoint again, zipped as PyTorch does today, with other options or content."""
    content = torch.load(small.checkpoint, weights_only=False)
    vars(content["opt"]).update(options)
    change(content)
    torch.save(content, path)
    return path


def test_embeddings_and_recalls_are_those_of_the_authors_code(real_data, tmp_path, capsys):
    folder, coco = real_data / "vsepp", real_data / "coco-mini"
    content = torch.load(folder / "without_cnn.pth.tar", weights_only=False)
    resnet = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    content["model"][0] |= {f"cnn.module.{k}": v for k, v in resnet.items() if k[:3] != "fc."}
    checkpoint, vocabulary = tmp_path / "model_best.pth.tar", folder / "vocab" / "coco_vocab.pkl"
    torch.save(content, checkpoint, _use_new_zipfile_serialization=False)
    expected = json.loads((folder / "expected.json").read_text())

    arguments = ["score", folder / "captions.json", "--images", coco / "val2017", "--json"]
    arguments += ["--references", coco / "annotations" / "captions_val2017.json"]
    arguments += ["--metrics", "retrieval", "--retriever", checkpoint]
    assert main([*map(str, arguments), "--retriever-vocabulary", str(vocabulary)]) == 0
    scores = json.loads(capsys.readouterr().out)
    for column in ("r_at_1", "r_at_5", "r_at_10"):
        assert scores[column] == pytest.approx(expected[column])

    model = load(checkpoint, vocabulary, tmp_path / "cache" / "capswitch" / "embeddings")
    results = json.loads((folder / "captions.json").read_text())
    captions = {str(row["image_id"]): row["caption"] for row in results}
    ids = list(expected["embeddings"])
    ours = {
        "image": model.embed_images(ids, [coco / "val2017" / f"{n:0>12}.jpg" for n in ids]),
        "caption": model.embed_captions([captions[image] for image in ids]),
    }
    for kind, vectors in ours.items():
        theirs = [expected["embeddings"][image][kind] for image in ids]
        assert np.abs(vectors - theirs).max() < 1e-4


@pytest.mark.parametrize(
    "cnn_type",
    ["resnet18", *(pytest.param(f"resnet{n}", marks=pytest.mark.full) for n in (34, 101, 152))],
)
def test_other_sizes_give_what_transformers_resnet_and_a_plain_gru_do(cnn_type, pictures, tmp_path):
    checkpoint, vocabulary, layers = write_vsepp(
        tmp_path, WORDS, cnn_type, num_layers=2, use_abs=True
    )
    model = load(checkpoint, vocabulary)
    pixels = torch.stack([vsepp.read_pixels(file) for file in pictures]).permute(0, 3, 1, 2)
    with torch.no_grad():
        images = layers.fc(normalize(layers.cnn(pixels).pooler_output.flatten(1)))
        rows = ([1, 4, 6, 2], [1, 4, 5, 7, 8, 2], [1, 4, 3, 2], [1, 2])
        captions = torch.stack([layers.rnn(layers.embed(torch.tensor(r)))[0][-1] for r in rows])
    found = model.embed_images(list(CAPTIONS), pictures)
    assert found == pytest.approx(normalize(images).abs().numpy(), abs=1e-5)
    found = model.embed_captions([*CAPTIONS.values(), ""])
    assert found == pytest.approx(normalize(captions).abs().numpy(), abs=1e-5)


def test_a_picture_is_not_turned_by_its_exif(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise).save(tmp_path / "plain.jpg")
    Image.fromarray(noise).save(tmp_path / "turned.jpg", exif=exif)
    assert vsepp.read_pixels(tmp_path / "turned.jpg").equal(
        vsepp.read_pixels(tmp_path / "plain.jpg")
    )


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes as Python 2's `str`, and tensors as PyTorch 0.2 did on a GPU."""

    def save_as_str(self, value):
        data = value if isinstance(value, bytes) else value.encode()
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch = pickle._Pickler.dispatch | {str: save_as_str, bytes: save_as_str}

    def reducer_override(self, value):
        if type(value) is OrderedDict:
            return OrderedDict, ([list(item) for item in value.items()],)
        if torch.is_tensor(value):
            view = slice(value.storage_offset(), 12)
            return torch._utils._rebuild_tensor, (view, 0, tuple(value.shape), value.stride())
        return NotImplemented

    def persistent_id(self, value):
        if isinstance(value, slice):
            view = (f"view{value.start}", value.start, value.stop - value.start)
            return "storage", torch.cuda.FloatStorage, "1", "cuda:0", 12, view
        return None


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_a_file_of_python_2_with_views_of_a_cuda_storage_is_read_as_pytorch_reads_it(tmp_path):
    flat = torch.arange(12.0)
    weights = OrderedDict(first=flat[:6].view(2, 3), second=flat[6:].view(3, 2).T)
    content = {"model": weights, "opt": Namespace(cnn_type="resnet152"), "sum": np.float64(0.9)}
    with (tmp_path / "old").open("wb") as file:
        for part in (
            torch.serialization.MAGIC_NUMBER,
            1001,
            {"little_endian": True},
            content,
            ["1"],
        ):
            Python2Pickler(file, 2).dump(part)
        file.write(struct.pack("<q", 12) + flat.numpy().tobytes())
    theirs = torch.load(tmp_path / "old", "cpu", weights_only=False, encoding="latin1")
    ours = read_torch_file(tmp_path / "old")
    assert ours["opt"].cnn_type == "resnet152"
    for key, tensor in weights.items():
        assert (
            ours["model"][key].read().tolist() == theirs["model"][key].tolist() == tensor.tolist()
        )


def test_a_zipped_checkpoint_and_a_vocabulary_of_main_give_the_same(small, pictures, tmp_path):
    write_vocabulary(tmp_path / "words.pkl", WORDS, module="__main__", protocol=0)
    first = load(small.checkpoint, small.vocabulary)
    second = load(resaved(small, tmp_path / "zipped.pth"), tmp_path / "words.pkl")
    assert np.array_equal(first.embed_captions(["a cat"]), second.embed_captions(["a cat"]))
    assert np.array_equal(*(model.embed_images(["0"], pictures[:1]) for model in (first, second)))


def test_jobs_that_run_at_once_embed_each_picture_once(small, pictures, tmp_path, monkeypatch):
    read, read_pixels, together = [], vsepp.read_pixels, threading.Barrier(2)
    monkeypatch.setattr(vsepp, "read_pixels", lambda file: read.append(file) or read_pixels(file))

    def job(_):
        model = load(small.checkpoint, small.vocabulary, tmp_path / "embeddings")
        together.wait(60)
        return model.embed_images(list(CAPTIONS), pictures)

    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(*pool.map(job, range(2)))
    assert read == pictures


def test_the_signature_follows_the_content_of_both_files(small, pictures, tmp_path):
    def signature(checkpoint, vocabulary):
        files = {"retriever": checkpoint, "retriever_vocabulary": vocabulary}
        scores = capswitch.score(
            CAPTIONS, REFERENCES, metrics="surface", images=pictures[0].parent, **files
        )
        return scores["r_at_1_signature"]

    write_vocabulary(tmp_path / "same.pkl", WORDS)
    write_vocabulary(tmp_path / "other.pkl", WORDS[::-1])
    first = signature(small.checkpoint, small.vocabulary)
    assert signature(small.checkpoint, tmp_path / "same.pkl") == first
    assert signature(small.checkpoint, tmp_path / "other.pkl") != first
    assert signature(resaved(small, tmp_path / "b", use_abs=True), small.vocabulary) != first


def refusal(checkpoint, vocabulary, images="."):
    files = {"retriever": checkpoint, "retriever_vocabulary": vocabulary}
    with pytest.raises(capswitch.CapswitchError) as raised:
        capswitch.score(CAPTIONS, REFERENCES, images=images, **files)
    return str(raised.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cnn_type": "vgg19"}, "its cnn_type is vgg19"),
        ({"data_name": "coco_precomp"}, "precomputed features"),
        ({"measure": "order"}, "its measure is order"),
        ({"no_imgnorm": True}, "no_imgnorm"),
        ({"word_dim": None}, "word_dim or num_layers is missing"),
        ({"cnn_type": "resnet34"}, "layer1.2.conv1.weight"),
        ({"num_layers": 1}, "rnn.weight_ih_l1"),
    ],
)
def test_another_model_is_refused(small, tmp_path, options, message):
    assert message in refusal(resaved(small, tmp_path / "other.pth", **options), small.vocabulary)


def test_wrong_files_are_named_with_the_remedy(small, tmp_path):
    checkpoint, vocabulary, _ = small
    with tarfile.open(tmp_path / "runs.tar", "w") as archive:
        archive.add(vocabulary, "runs/any")
    write_vocabulary(tmp_path / "f8k_vocab.pkl", WORDS[1:])
    write_vocabulary(tmp_path / "coco_precomp_vocab.pkl", WORDS)
    (tmp_path / "cut.pth.tar").write_bytes(checkpoint.read_bytes()[:-1])
    (tmp_path / "page.pth.tar").write_text("<html>Not found</html>")
    (tmp_path / "words.pkl").write_bytes(pickle.dumps(WORDS))
    (tmp_path / "mine.py").write_text("class Retriever: ...")
    for files, message in [
        ((checkpoint, None), "also give --retriever-vocabulary"),
        ((None, vocabulary), "--retriever names none"),
        ((tmp_path / "mine.py", vocabulary), "--retriever names none"),
        ((checkpoint.parent, vocabulary), "is no file. As --retriever, give"),
        ((tmp_path / "runs.tar", vocabulary), "runs.tar is an archive. Unpack it"),
        ((checkpoint, tmp_path / "runs.tar"), "use vocab/coco_vocab.pkl"),
        ((vocabulary, checkpoint), "coco_vocab.pkl is no VSE++ checkpoint"),
        ((tmp_path / "page.pth.tar", vocabulary), "is no VSE++ checkpoint"),
        ((tmp_path / "cut.pth.tar", vocabulary), "is cut short"),
        ((checkpoint, tmp_path / "words.pkl"), "is no vocabulary of VSE++"),
        ((checkpoint, tmp_path / "f8k_vocab.pkl"), "with 8 words, is not the vocabulary"),
        ((checkpoint, tmp_path / "coco_precomp_vocab.pkl"), "Give the coco_vocab.pkl"),
        ((checkpoint, vocabulary, None), "Say where they are, with --images"),
    ]:
        assert message in refusal(*files)


def test_weights_that_give_nan_and_a_missing_picture_are_refused(small, pictures, tmp_path):
    def spoil(content):
        content["model"][1]["embed.weight"].fill_(torch.nan)

    model = load(resaved(small, tmp_path / "nan.pth", spoil), small.vocabulary)
    with pytest.raises(capswitch.CapswitchError, match="gives NaN"):
        model.embed_captions(["a dog"])
    with pytest.raises(capswitch.CapswitchError, match=r"1 of 2 are missing .* that of b"):
        model.embed_images(["a", "b"], [pictures[0], None])


def test_neither_file_can_run_code(small, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "words.pkl").write_bytes(pickle.dumps(MakesFolder()))
    zipped = resaved(small, tmp_path / "zipped.pth", extra=MakesFolder())
    torch.save(MakesFolder(), tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    for checkpoint in (zipped, tmp_path / "old.pth"):
        assert "mkdir, which is not among the plain data" in refusal(checkpoint, small.vocabulary)
    assert "mkdir, which is not" in refusal(small.checkpoint, tmp_path / "words.pkl")
    assert not (tmp_path / "made").exists()


def test_the_files_are_checked_without_pytorch(small):
    script = (
        "import sys; from capswitch.metrics.given_retriever import *\n"
        "check_retriever(*sys.argv[1:], RetrieverKeys(*'abc'), has_images=True)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, small.checkpoint, small.vocabulary], check=True)


def test_a_study_selects_with_it_and_scores_again_when_a_file_changes(study):
    words = ["a", "red", "blue", "green", "square", "circle", "triangle"]
    checkpoint, vocabulary, _ = write_vsepp(study.root, words)
    study.set({"evaluate.retriever": str(checkpoint)})
    assert "also give evaluate.retriever_vocabulary" in study.run("snakemake", "-n", fails=True)

    study.set({"evaluate.retriever_vocabulary": "../vocab/coco_vocab.pkl"})
    with study.watching() as worked:
        study.run("snakemake")
    assert worked == {"score_val", "decode_test", "score_test", "export", "summary"}
    scores = json.loads((study.results / "score_val/att2in-seed0/scores.json").read_text())
    assert "model:vse++@" in scores["systems"]["rl"]["signatures"]["r_at_1"]
    shards = (study.results / ".embeddings").rglob("*.safetensors")
    assert [len(load_file(shard)["rows"]) for shard in shards] == [8, 8]  # val and test, once

    write_vocabulary(vocabulary, words[::-1])
    assert "Changed: evaluate.retriever_vocabulary" in study.run("snakemake", "-n")


# On the right, what NLTK 3.10's word_tokenize gives for the caption in lower case.
@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("A man's dog, who can't swim.", "a man 's dog , who ca n't swim ."),
        ('A sign says "Stop!" (in red)', "a sign says `` stop ! '' ( in red )"),
        ("Mr. Smith has 1,000 t-shirts at 10:30...", "mr. smith has 1,000 t-shirts at 10:30 ..."),
        ("Two dogs. The dogs' toy cannot be seen", "two dogs . the dogs ' toy can not be seen"),
        ("black/white & $3.50 -- UNK", "black/white & $ 3.50 -- unk"),
    ],
)
def test_captions_get_nltks_tokens(caption, tokens):
    assert nltk_tokenize(caption) == tokens.split()
