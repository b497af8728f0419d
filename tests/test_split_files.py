"""The user's split is read, or the run stops. It is never replaced by ours."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from capswitch.core.errors import CapswitchError
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source

from helpers import write_pictures

SPLITS = {f"{n + 10}.jpg": split for n, split in enumerate(["test", "val", "train"] * 3)}
CAPTIONS = "image,caption\n" + "".join(f"{name},a dog on a beach\n" for name in SPLITS)
TABLE = pd.DataFrame({"image": list(SPLITS), "split": SPLITS.values()})
EACH = ("train", "val", "test")


def named(split):
    return [name for name in SPLITS if SPLITS[name] == split]


def lists(line="{}", path="{}.txt", top=""):
    """Return a list for validation and one for test. What they leave is for training."""
    return {
        path.format(split): top + "".join(line.format(name[:-4]) + "\n" for name in named(split))
        for split in ("val", "test")
    }


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path / "data", SPLITS)
    (tmp_path / "data" / "a.csv").write_text(CAPTIONS)
    return tmp_path / "data"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True, parents=True)
        if callable(content):
            content(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))


def splits_in(path, **choices):
    source = Source.find(path)
    reading = Reading(is_image=set(source.image_files()).__contains__, **choices)
    entries = source.entries(reading)
    rest = "train" if any(entry.split for entry in entries) else ""  # as `assemble` places them
    return {entry.file: entry.split or rest for entry in entries}


def sheet_for_each_split(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Made in May"]}).to_excel(book, sheet_name="About")
        for split in EACH:
            pd.DataFrame({"image": named(split)}).to_excel(book, sheet_name=split)


READABLE = {
    "comments": lists("{}.jpg  # seen by two people", top="# These are held out.\n\n# 12.jpg\n"),
    "another suffix": lists("{}.jpeg"),
    "paths": lists("C:\\my pictures\\{}.JPG"),
    "classes": lists("{}.jpg grey owl"),
    "the class 'train'": lists("{}.jpg train"),
    "a folder of lists": lists(path="splits/{}.txt"),
    "a folder for each": lists(path="{}/ids.txt"),
    "deep lists": lists(path="ImageSets/2012/Main/{}.txt"),
    "no suffix": lists(path="splits/{}"),
    "a list of the rest": lists() | {"train_val_list.txt": "\n".join(named("train"))},
    "notes above": lists(path="splits/{}.txt") | {"test_notes.txt": "We took these in May."},
    "xlsx": {"splits.xlsx": TABLE.to_excel},
    "sheets": {"splits.xlsx": sheet_for_each_split},
    "JSON Lines": {"splits.jsonl": TABLE.to_json(orient="records", lines=True)},
    "Parquet": {"splits.parquet": TABLE.to_parquet},
    "a label": {"splits.csv": TABLE.assign(label="great owl, grey").to_csv(index=False)},
    "a long label": {"splits.csv": TABLE.assign(label="great grey owl").to_csv()},
    "two words": {"splits.csv": TABLE.replace({"val": "Dev set", "test": "held out"}).to_csv()},
    "row numbers": {
        "partition.csv": TABLE.set_axis(range(18, 9, -1)).to_csv().replace(".jpg", ""),
    },
    "splits by name": {"splits.json": SPLITS},
    "a longer name": {"split_info.json": SPLITS},
    "lists in two places": {
        "val.txt": "\n".join(named("val")),
        "splits/test.txt": "\n".join(named("test")),
    },
    "a seed": {"splits.json": {"seed": 11} | {split: named(split) for split in EACH}},
    "a whole split and a pickle": {"splits.json": SPLITS, "splits.pkl": "never opened"},
}


@pytest.mark.parametrize("given", ["", "a.csv"])
@pytest.mark.parametrize("layout", READABLE)
def test_the_users_split_is_read(folder, layout, given):
    write(folder, READABLE[layout])
    assert splits_in(folder / given) == SPLITS


UNUSABLE = {
    "a pickle": ("splits.pkl", lambda path: path.write_bytes(pickle.dumps(SPLITS)), "format"),
    "NumPy": ("test_ids.npy", lambda path: np.save(path, [10, 13]), "format"),
    "YAML": ("splits.yaml", "test: [10.jpg]", "format"),
    "MATLAB": ("splits/all.mat", "", "format"),
    "an empty list": ("test.txt", "# none yet\n", "names none"),
    "other names": ("birds_test.txt", "img_a.jpg\nimg_b.jpg", "names none"),
    "one misspelt name": ("test.txt", "10.jpg\n13.jpg\nimg16.jpg", "img16.jpg"),
    "a misspelt first name": ("test.txt", "1O.jpg\n13.jpg", "1O.jpg"),
    "one line": ("test.txt", "10 13 16", "several columns"),
    "a column for each": ("splits.csv", "train,test\n12.jpg,10.jpg", "several columns"),
    "an unknown label": ("splits.csv", TABLE.replace("test", "query").to_csv(), "'query'"),
    "an unknown key": ("splits.json", {"val": named("val"), "query": named("test")}, "'query'"),
    "numbered labels": ("splits.csv", "10.jpg,0\n11.jpg,1", "does not say"),
    "two splits": ("splits.csv", TABLE.assign(old="train").to_csv(), "different splits"),
    "damaged JSON": ("splits.json", '{"test": [', "not valid JSON"),
    "a fold": ("splits/fold1.txt", "10.jpg\n11.jpg", "does not say"),
    "a lost split": ("splits.json", {"train": named("train"), "test": ["x.jpg"]}, "x.jpg"),
}


@pytest.mark.parametrize("given", ["", "a.csv"])
@pytest.mark.parametrize("layout", UNUSABLE)
def test_a_split_that_cannot_be_used_stops_a_study_but_no_scoring(folder, layout, given):
    name, content, cause = UNUSABLE[layout]
    write(folder, {name: content})
    with pytest.raises(CapswitchError, match=f"{name}.*{cause}"):
        splits_in(folder / given, skip_faulty=True)
    assert splits_in(folder / given, needs_splits=False).keys() == SPLITS.keys()


def test_a_name_that_fits_two_images_stops(folder):
    write(folder, {"a.csv": CAPTIONS + "10.png,a cat on a mat\n", "test.txt": "10.jpeg\n13.jpg"})
    with pytest.raises(CapswitchError, match=r"10\.jpeg could be 10\.jpg or 10\.png"):
        splits_in(folder)


def test_a_list_that_contradicts_the_captions_stops(folder):
    table = TABLE.assign(caption="a dog runs", split="train")
    write(folder, {"a.csv": table.to_csv(index=False), "test.txt": "10.jpg"})
    with pytest.raises(CapswitchError, match=r"10\.jpg is in train in the captions, and in test"):
        splits_in(folder)


def test_a_file_of_the_test_images_captions_stops(folder):
    write(folder, {"test_captions.csv": "10.jpg,a dog on a beach"})
    with pytest.raises(CapswitchError, match=r"test_captions\.csv names some of the images"):
        splits_in(folder / "a.csv")


def test_a_listed_picture_without_captions_is_no_misspelling(folder):
    write_pictures(folder, ["99.jpg"])
    write(folder, lists("{}.jpg\n99.jpg"))
    assert splits_in(folder) == SPLITS


def test_a_picture_called_test_does_not_hide_the_list(folder):
    write_pictures(folder, ["test.jpg"])
    write(folder, lists())
    assert splits_in(folder) == SPLITS


@pytest.mark.parametrize("given", ["", "captions.csv"])
def test_other_files_are_no_split(folder, given):
    (folder / "a.csv").rename(folder / "captions.csv")
    write_pictures(folder, ["test.jpg", "train_station.jpg"])
    others = {
        "train_station.txt": "platform",
        "train.py": "import torch",
        "train_log.csv": "epoch,loss\n10,2.5\n11,2.4",
        "train_config.yaml": "lr: 0.1",
        "test_notes.txt": "We took these in May.",
        "instances_val2017.json": {"images": [{"id": 10}]},
        "val_resnet101.tsv": "10\t" + "QUJD" * 500,
        "~$splits.xlsx": "",
    }
    write(folder, others)
    assert splits_in(folder / given) == dict.fromkeys(SPLITS, "")


def test_one_part_that_is_named_is_read_alone(folder):
    (folder / "a.csv").rename(folder / "train.csv")
    write(folder, {"test.csv": "image\n77.jpg\n78.jpg", "val.csv": "10.jpg,a cat on a mat"})
    assert splits_in(folder / "train.csv") == dict.fromkeys(SPLITS, "")


@pytest.mark.parametrize("beside", ["splits", "records"])
def test_an_unknown_split_inside_the_captions_stops(folder, beside):
    def records(names):
        return [{"image": name, "caption": "a dog runs"} for name in names]

    parts = {"train": named("train"), "query": named("test")}
    document = {split: records(names) for split, names in parts.items()}
    if beside == "splits":
        document = {"data": records(SPLITS), "splits": parts}
    write(folder, {"b.json": document})
    with pytest.raises(CapswitchError, match="'query'"):
        splits_in(folder / "b.json")


@pytest.mark.parametrize("groups", [["x", "x", "x"], ["x", "y", "x"], ["", "x", "y"]])
def test_folders_further_up_give_the_split(tmp_path, groups):
    for number, (name, split) in enumerate(SPLITS.items()):
        group = tmp_path / split / (groups[number // 3] if split == "test" else "x")
        write_pictures(group / "images", [name])
        with (group / "captions.txt").open("a") as file:
            file.write(f"{name}\t A dog on a beach.\n")
    assert splits_in(tmp_path) == SPLITS
