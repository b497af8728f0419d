"""Copies of a picture, and what a base has seen, never end on both sides of a split of ours."""

import csv
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw

from capswitch.core.files import write_document
from capswitch.data.assembly import assemble
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source
from capswitch.data.splitting import Shares
from capswitch.data.training_pictures import TRAINING_PICTURES, TrainingPictures

from helpers import command, command_json

COUNT = 60
SAVINGS = {
    "bytes.png": shutil.copy,
    "half.jpg": lambda source, copy: Image.open(source).resize((80, 60)).save(copy, quality=60),
    "large.webp": lambda source, copy: Image.open(source).resize((400, 300)).save(copy),
    "rough.jpg": lambda source, copy: Image.open(source).save(copy, quality=25),
    "squeezed.png": lambda source, copy: Image.open(source).resize((100, 100)).save(copy),
}


def painting(seed, size=(160, 120)):
    blots = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC)


def write_table(folder, split_of=None):
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", *(["split"] if split_of else [])])
        for path in sorted(set(folder.iterdir()) - {folder / "captions.csv"}):
            split = [split_of(path.name)] if split_of else []
            rows.writerow([path.name, f"a picture called {path.stem}", *split])


def assembled(folder, split_of=None, seed=0, base=None):
    write_table(folder, split_of)
    reading = Reading()
    found = assemble(Source.find(folder), reading, shares=Shares(0.2, 0.2, seed), base=base)
    return {each.file: each.split for each in found.corpus.examples}, reading, found.pictures


def number(file):
    return int(file[:3])


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for seed in range(COUNT):
        painting(seed).save(folder / f"{seed:03}.png")
    return folder


def add_copies(folder, originals):
    for seed in originals:
        ending = list(SAVINGS)[seed % len(SAVINGS)]
        SAVINGS[ending](folder / f"{seed:03}.png", folder / f"{seed:03}-{ending}")


@pytest.mark.parametrize("seed", range(3))
def test_copies_join_their_originals_and_no_other_picture_moves(folder, seed):
    before, _, _ = assembled(folder, seed=seed)
    add_copies(folder, range(40))
    after, reading, _ = assembled(folder, seed=seed)
    assert after == {file: before[f"{number(file):03}.png"] for file in after}
    assert len(after) == COUNT + 40
    assert any(each.startswith("40 pictures are copies") for each in reading.warnings)


@pytest.mark.parametrize("given", [("train", "val"), ("train", "test"), ("train", "train")])
def test_copies_stay_together_where_we_complete_a_users_split(folder, given):
    add_copies(folder, range(COUNT))
    splits, _, _ = assembled(folder, lambda file: given[number(file) % 2])
    assert len({(number(file), split) for file, split in splits.items()}) == COUNT
    assert len(set(splits.values())) == 3


def test_a_copy_without_a_split_joins_its_original(folder):
    add_copies(folder, range(COUNT))
    names = ("train", "val", "test")
    splits, _, _ = assembled(folder, lambda file: "" if "-" in file else names[number(file) % 3])
    assert splits == {file: names[number(file) % 3] for file in splits}


def test_a_copy_of_a_listed_test_picture_is_not_trained_on(folder):
    add_copies(folder, range(10))
    write_table(folder)
    (folder / "test.txt").write_text("".join(f"{seed:03}.png\n" for seed in range(10)))
    corpus = assemble(Source.find(folder), Reading()).corpus
    assert all((each.split == "test") == (number(each.file) < 10) for each in corpus.examples)


def test_a_users_own_split_keeps_its_copies_and_says_so(folder):
    add_copies(folder, [1])
    names = ("train", "val", "test")
    splits, reading, _ = assembled(folder, lambda n: "test" if "-" in n else names[number(n) % 2])
    assert (splits["001.png"], splits["001-half.jpg"]) == ("val", "test")
    assert any("001.png (val) = 001-half.jpg (test)" in each for each in reading.warnings)


def shirt(seed):
    picture = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(picture).rectangle((50, 30, 170, 200), (30, 30, 40))
    picture.paste(painting(seed, (60, 60)), (80, 70))
    return picture


def scan(seed):
    body = Image.radial_gradient("L").convert("RGB")
    return Image.blend(body, painting(seed, body.size).convert("L").convert("RGB"), 0.2)


def page(seed):
    picture, chance = Image.new("RGB", (300, 400), "white"), random.Random(seed)
    for top in range(30, 370, 14):
        line = "".join(chance.choices("abcdefgh  ", k=45))
        ImageDraw.Draw(picture).text((30, top), line, "black")
    return picture


def line(seed):
    picture, chance = Image.new("RGB", (640, 200), "white"), random.Random(seed)
    ImageDraw.Draw(picture).text((10, 90), "".join(chance.choices("abcdenou", k=60)), "black")
    return picture


def swatch(seed):
    return Image.new("RGB", (32, 32), (seed, 0, 0))


@pytest.mark.parametrize("draw", [shirt, scan, page, line, swatch])
def test_look_alikes_are_no_copies(folder, draw):
    expected, _, _ = assembled(folder)
    for seed in range(COUNT):
        draw(seed).save(folder / f"{seed:03}.png")
    splits, reading, _ = assembled(folder)
    assert splits == expected
    assert not any("copies" in each for each in reading.warnings)


def test_a_folder_of_nothing_but_copies_is_refused(folder):
    for seed in range(2, COUNT):
        shutil.copy(folder / "000.png", folder / f"{seed:03}.png")
    assert "the others are copies" in assembled(folder)[1].faults[0]


def test_what_a_base_was_trained_on_stays_in_training(folder):
    first, _, base = assembled(folder)
    assert assembled(folder, base=base)[0] == first

    for path in sorted(folder.glob("*.png")):  # under other names, and saved again
        Image.open(path).resize((120, 90)).save(folder / f"{path.stem}b.jpg", quality=85)
        path.unlink()
    second, reading, listed = assembled(folder, seed=1, base=base)
    assert not reading.faults
    held_out = [file for file in second if second[file] != "train"]
    assert all(first[f"{number(file):03}.png"] != "train" for file in held_out)
    assert min(Counter(second.values()).values()) > 5
    assert set(listed.trained.digests) > set(base.trained.digests)


def test_a_base_that_has_seen_everything_is_refused(folder):
    first, _, base = assembled(folder)
    for file in (file for file in first if first[file] != "train"):
        (folder / file).unlink()
    assert "base was trained on the others" in assembled(folder, base=base)[1].faults[0]


def test_check_stops_where_the_users_split_tests_on_what_base_has_seen(folder, tmp_path, capsys):
    first, _, base = assembled(folder)
    base.save(tmp_path / "model" / TRAINING_PICTURES)
    assert len(TrainingPictures.load(tmp_path / "model" / TRAINING_PICTURES).trained) > 30
    settings = {"architecture": "att2in", "feature_size": 8}
    write_document(tmp_path / "model" / "model.json", "captioner", {"settings": settings})
    options = "--preset=smoke", "--set", f"base={tmp_path / 'model'}"
    write_table(folder, first.get)
    assert command_json(capsys, "check", folder, *options)["faults"] == []

    seen = next(file for file in first if first[file] == "train")
    write_table(folder, (first | {seen: "test"}).get)
    printed = command(capsys, "check", folder, *options, fails=True).out
    assert f"validation or test: {seen}" in printed


def test_a_study_on_anothers_export_tests_on_none_of_its_training_pictures(study):
    shutil.copytree(study.results / "export" / "att2in-seed0", study.root / "model")
    write_table(study.data / "images")
    study.set({"base": "../model", "data.path": "../photos/images", "vocabulary.min_count": 1})
    study.run("snakemake", "--until", "corpus")
    examples = json.loads((study.results / "corpus" / "corpus.json").read_text())["examples"]
    held_out = [each["file"] for each in examples if each["split"] != "train"]
    assert len(held_out) >= 4
    assert not [file for file in held_out if file.startswith("train")]
