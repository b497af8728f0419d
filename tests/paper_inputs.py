"""Stand-ins for the inputs of the preset `paper`, in the layouts in which they were released.

Run as a script, it fills a new study with random models of the real sizes and a generated COCO.
Such a study's scores mean nothing, but its logs/ give each stage's time and memory:

    capswitch init study --preset paper
    python tests/paper_inputs.py study --train 400 --val 80 --test 80
"""

import argparse
import json
import pickle
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers as hf
from PIL import Image
from ruamel.yaml import YAML
from vsepp_files import REAL_SIZE, write_vsepp

from capswitch.config.loading import assign

RELEASED = {"att2in": "att2in_scst", "updown": "updown_scst", "transformer": "trans_scst"}
# The toolkit's name of each run, and of its architecture.
_RUNS = {"att2in": "a2i2_sc", "updown": "tds_sc", "transformer": "trans_scl"}
_CAPTION_MODELS = {"att2in": "att2in2", "updown": "topdown", "transformer": "transformer"}
_TRAINING_IMAGES = 20
_SMALL_PICTURE = (64, 48)


class Sizes(NamedTuple):
    words: int  # with UNK
    region_values: int
    widths: dict  # by model: input_encoding_size and rnn_size
    attention: int
    layers: int  # in each half of the Transformer
    picture: tuple
    vsepp: dict  # arguments of write_vsepp


REAL = Sizes(
    words=9487,
    region_values=2048,
    widths={"att2in": (512, 512), "updown": (1000, 1000), "transformer": (512, 2048)},
    attention=512,
    layers=6,
    picture=(640, 480),
    vsepp=REAL_SIZE,
)
TINY = Sizes(30, 6, dict.fromkeys(RELEASED, (8, 12)), 4, 1, _SMALL_PICTURE, {})


def expected_captions(checkpoints, model):
    """Return what the authors' code says with beam 5, by image id."""
    records = json.loads((checkpoints / model / "expected.json").read_text())
    return {record["image_id"]: record["beam5"] for record in records}


def write_paper_inputs(inputs, checkpoints):
    """Fill inputs/ from toolkit-checkpoints, and return the keys that let the study run offline.

    The checkpoints' 24 images are validation and test. The training images borrow their features.
    """
    for model, folder in RELEASED.items():
        _copy_files(checkpoints / model, inputs / folder, "*.p*")
    _copy_files(checkpoints / "att", inputs / "cocobu_att", "*.npz")
    held_out = list(expected_captions(checkpoints, "att2in"))
    splits = {image: ("val", "test")[row % 2] for row, image in enumerate(held_out)}
    for row in range(_TRAINING_IMAGES):
        splits[2000 + row] = ("train", "restval")[row % 2]
        features = checkpoints / "att" / f"{held_out[row]}.npz"
        shutil.copyfile(features, inputs / "cocobu_att" / f"{2000 + row}.npz")
    known = " ".join(expected_captions(checkpoints, "transformer").values()).split()
    words = ["zeppelin", *sorted(set(known))]  # the models do not know the first
    write_vsepp(inputs, words)
    return _write_coco(inputs / "coco", splits, words, _SMALL_PICTURE)


def write_random_inputs(inputs, sizes=TINY, train=20, val=12, test=12):
    """Fill inputs/ with random models and features, and return the keys to run offline."""
    words = _words(sizes)
    for model, folder in RELEASED.items():
        _write_run(inputs / folder, model, sizes)
    names = [*["val"] * val, *["test"] * test]
    names += [("train", "restval")[row % 2] for row in range(train)]
    splits = dict(enumerate(names, 1000))
    (inputs / "cocobu_att").mkdir()
    for image in splits:
        regions = _random_regions(np.random.default_rng(image), sizes.region_values)
        np.savez_compressed(inputs / "cocobu_att" / f"{image}.npz", feat=regions)
    write_vsepp(inputs, words, **sizes.vsepp)
    return _write_coco(inputs / "coco", splits, words, sizes.picture)


def toolkit_shapes(model, sizes):
    """Return the shape of each tensor in the toolkit's state dict of that model."""
    width, hidden = sizes.widths[model]
    if model == "transformer":
        return _transformer_shapes(width, hidden, sizes)
    shapes = {"embed.0.weight": (sizes.words + 1, width)}
    shapes |= _linear("att_embed.0", sizes.region_values, hidden)
    shapes |= _linear("ctx2att", hidden, sizes.attention)
    shapes |= _linear("core.attention.h2att", hidden, sizes.attention)
    shapes |= _linear("core.attention.alpha_net", sizes.attention, 1)
    shapes |= _linear("logit", hidden, sizes.words + 1)
    if model == "att2in":
        shapes |= _linear("core.i2h", width, 5 * hidden)
        shapes |= _linear("core.h2h", hidden, 5 * hidden)
        return shapes | _linear("core.a2c", hidden, 2 * hidden)
    shapes |= _linear("fc_embed.0", sizes.region_values, hidden)
    for cell, inputs in (("core.att_lstm", width + 2 * hidden), ("core.lang_lstm", 2 * hidden)):
        shapes[f"{cell}.weight_ih"] = (4 * hidden, inputs)
        shapes[f"{cell}.weight_hh"] = (4 * hidden, hidden)
        shapes[f"{cell}.bias_ih"] = shapes[f"{cell}.bias_hh"] = (4 * hidden,)
    return shapes


def _transformer_shapes(width, feedforward, sizes):
    shapes = {"model.tgt_embed.0.lut.weight": (sizes.words + 1, width)}
    shapes["model.tgt_embed.1.pe"] = (1, 5000, width)
    shapes |= _linear("att_embed.0", sizes.region_values, width)
    shapes |= _linear("model.generator.proj", width, sizes.words + 1)
    for half, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "src_attn"])):
        norms = [f"model.{half}.norm"]
        for layer in (f"model.{half}.layers.{number}" for number in range(sizes.layers)):
            for attention in attentions:
                for number in range(4):
                    shapes |= _linear(f"{layer}.{attention}.linears.{number}", width, width)
            shapes |= _linear(f"{layer}.feed_forward.w_1", width, feedforward)
            shapes |= _linear(f"{layer}.feed_forward.w_2", feedforward, width)
            norms += [f"{layer}.sublayer.{number}.norm" for number in range(len(attentions) + 1)]
        shapes |= {f"{norm}.{part}": (width,) for norm in norms for part in ("a_2", "b_2")}
    return shapes


def _linear(name, inputs, outputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _write_run(folder, model, sizes):
    """Write model-best.pth, with random weights, and its infos."""
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for key, shape in toolkit_shapes(model, sizes).items():
        if key.endswith("a_2"):  # a norm's gain
            weights[key] = torch.ones(shape)
        else:
            weights[key] = torch.randn(shape, generator=generator) / shape[-1] ** 0.5
    width, hidden = sizes.widths[model]
    options = argparse.Namespace(
        caption_model=_CAPTION_MODELS[model],
        input_encoding_size=width,
        rnn_size=hidden,
        att_hid_size=sizes.attention,
        att_feat_size=sizes.region_values,
        num_layers=sizes.layers if model == "transformer" else 1,
        drop_prob_lm=0.5,
        seq_length=16,
    )
    vocabulary = {str(token): word for token, word in enumerate([*_words(sizes), "UNK"], 1)}
    folder.mkdir(parents=True)
    torch.save(weights, folder / "model-best.pth", _use_new_zipfile_serialization=False)
    infos = pickle.dumps({"vocab": vocabulary, "opt": options}, protocol=2)
    (folder / f"infos_{_RUNS[model]}-best.pkl").write_bytes(infos)


def _words(sizes):
    return [f"w{number}" for number in range(1, sizes.words)]


def _random_regions(random, values):
    """Return 10 to 100 regions, about 32 on average. As after a ReLU, half their values are 0."""
    count = np.clip(round(random.lognormal(3.3, 0.55)), 10, 100)
    return random.standard_normal((count, values), np.float32).clip(min=0)


def _copy_files(source, target, pattern):
    """Copy without the modes, as the test data is read-only."""
    target.mkdir(parents=True)
    for file in source.glob(pattern):
        shutil.copyfile(file, target / file.name)


def _write_coco(folder, splits, words, picture_size):
    """Write Karpathy's file and the pictures of validation and test, and return the study's keys.

    A caption has 7 to 14 words, drawn by Zipf's law.
    """
    random = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, len(words) + 1)
    (folder / "val2014").mkdir(parents=True)
    images = []
    for row, (image, split) in enumerate(splits.items()):
        part = "train2014" if split == "train" else "val2014"
        name = f"COCO_{part}_{image:012d}.jpg"
        sentences = []
        for length in random.integers(7, 15, size=5):
            drawn = random.choice(len(words), length, p=frequencies / frequencies.sum())
            tokens = [words[index] for index in drawn]
            sentences.append({"raw": " ".join(tokens).capitalize() + ".", "tokens": tokens})
        place = {"filepath": part, "filename": name, "imgid": row, "cocoid": image}
        images.append(place | {"split": split, "sentences": sentences})
        if split in ("val", "test"):
            pixels = random.integers(256, size=(6, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize(picture_size).save(folder / part / name)
    captions = folder / "dataset_coco.json"
    captions.write_text(json.dumps({"dataset": "coco", "images": images}))
    return {"data.path": str(captions), "evaluate.metrics": ["oor"]}


def _write_graders(inputs, words):
    """Write a random CLIP ViT-B/32 and BERT-base, and return the keys that score with them."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = hf.BertTokenizer(vocab={piece: token for token, piece in enumerate(pieces)})
    torch.manual_seed(0)
    clip = hf.CLIPModel(hf.CLIPConfig(text_config={"bos_token_id": 2, "eos_token_id": 3}))
    for part in (clip, hf.CLIPImageProcessorPil(), tokenizer):
        part.save_pretrained(inputs / "clip")
    for part in (hf.BertModel(hf.BertConfig()), tokenizer):
        part.save_pretrained(inputs / "bert")
    return {
        "evaluate.metrics": ["oor", "berts_plus", "clip_score", "ref_clip_score"],
        "evaluate.clip_model": str(inputs / "clip"),
        "evaluate.bert_model": str(inputs / "bert"),
    }


def main():
    parser = argparse.ArgumentParser(description="Fill a new study of `paper` at the real sizes.")
    parser.add_argument("study", type=Path)
    for split in ("train", "val", "test"):
        parser.add_argument(f"--{split}", type=int, required=True, metavar="IMAGES")
    arguments = parser.parse_args()
    yaml, params_file = YAML(), arguments.study / "params.yaml"
    params = yaml.load(params_file)
    inputs = arguments.study.resolve() / "inputs"
    keys = write_random_inputs(inputs, REAL, arguments.train, arguments.val, arguments.test)
    for key, value in (keys | _write_graders(inputs, _words(REAL))).items():
        assign(params, key, value)
    yaml.dump(params, params_file)


if __name__ == "__main__":
    main()
