"""The inputs of the preset `paper`, in small: toolkit-checkpoints, with a COCO made up for them."""

import json
import shutil

import numpy as np
from PIL import Image

RELEASED = {"att2in": "att2in_scst", "updown": "updown_scst", "transformer": "trans_scst"}
TRAINING_IMAGES = 20
_RETRIEVER = """import zlib

import numpy as np
from PIL import Image


class Retriever:
    def __init__(self, device):
        pass

    def embed_images(self, ids, paths):
        return [np.asarray(Image.open(path).resize((2, 2))).ravel() - 127.5 for path in paths]

    def embed_captions(self, captions):
        return [np.random.default_rng(zlib.crc32(c.encode())).normal(size=12) for c in captions]
"""


def expected_captions(checkpoints, model):
    """Return what the authors' code says with beam 5, by image id."""
    records = json.loads((checkpoints / model / "expected.json").read_text())
    return {record["image_id"]: record["beam5"] for record in records}


def write_paper_inputs(inputs, checkpoints):
    """Fill a study's inputs/ but for VSE++, and return the keys that let it run offline.

    The checkpoints' 24 images are validation and test. The training images borrow their features,
    and have no pictures. A Python file stands in for VSE++.
    """
    for model, folder in RELEASED.items():
        _copy_files(checkpoints / model, inputs / folder, "*.p*")
    _copy_files(checkpoints / "att", inputs / "cocobu_att", "*.npz")
    held_out = list(expected_captions(checkpoints, "att2in"))
    splits = {image: ("val", "test")[row % 2] for row, image in enumerate(held_out)}
    for row in range(TRAINING_IMAGES):
        splits[2000 + row] = ("train", "restval")[row % 2]
        features = checkpoints / "att" / f"{held_out[row]}.npz"
        shutil.copyfile(features, inputs / "cocobu_att" / f"{2000 + row}.npz")
    _write_coco(inputs / "coco", splits, _words(checkpoints))
    (inputs / "retriever.py").write_text(_RETRIEVER)
    return {
        "data.path": str(inputs / "coco" / "dataset_coco.json"),
        "evaluate.retriever": str(inputs / "retriever.py"),
        "evaluate.retriever_vocabulary": None,
        "evaluate.metrics": ["oor"],
    }


def _copy_files(source, target, pattern):
    """Copy without the modes, as the test data is read-only."""
    target.mkdir(parents=True)
    for file in source.glob(pattern):
        shutil.copyfile(file, target / file.name)


def _words(checkpoints):
    """Return some words that the models know, and one that they do not."""
    said = " ".join(expected_captions(checkpoints, "transformer").values())
    return [*sorted(set(said.split())), "zeppelin"]


def _write_coco(folder, splits, words):
    """Write Karpathy's file, and in val2014 the pictures of validation and test."""
    random = np.random.default_rng(0)
    (folder / "val2014").mkdir(parents=True)
    images = []
    for row, (image, split) in enumerate(splits.items()):
        part = "train2014" if split == "train" else "val2014"
        name = f"COCO_{part}_{image:012d}.jpg"
        captions = [random.choice(words, 7).tolist() for _ in range(5)]
        sentences = [
            {"raw": " ".join(each).capitalize() + ".", "tokens": each} for each in captions
        ]
        place = {"filepath": part, "filename": name, "imgid": row, "cocoid": image}
        images.append(place | {"split": split, "sentences": sentences})
        if split in ("val", "test"):
            pixels = random.integers(256, size=(6, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((64, 48)).save(folder / part / name)
    (folder / "dataset_coco.json").write_text(json.dumps({"dataset": "coco", "images": images}))
