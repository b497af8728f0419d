"""A column is read for what it clearly is. In doubt, the readers ask."""

import pandas as pd
import pytest

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.assembly import assemble
from capswitch.data.readers.caption_files import json_entries
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source

from helpers import command, command_json, write_pictures

NAMES = [f"{n}.jpg" for n in range(12)]
ANY_WORD = "--set=vocabulary.min_count=1"


@pytest.fixture
def table(tmp_path):
    """Return a function that writes a table with one more column, whose values repeat in turn."""
    write_pictures(tmp_path, NAMES)

    def write(header, values):
        rows = [
            {"image": name, "caption": f"a dog with {n} spots", header: values[n % len(values)]}
            for n, name in enumerate(NAMES)
        ]
        pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
        return tmp_path / "a.csv"

    return write


def splits(path, **choices):
    reading = Reading(**choices)
    corpus, _, _ = assemble(Source.find(path), reading)
    assert not reading.faults
    return {example.file: example.split for example in corpus.examples}


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("split", [0, 1, 2]),
        ("split", ["train", "train", "tst"]),
        ("split", ["train", "val", "tst"]),
        ("set", ["train", "train", "B"]),
        ("partition", ["A", "B"]),
        ("fold", [0, 1, 2, 3, 4]),
        ("split_id", [1, 2, 3]),
        ("train", [1, 1, 0]),
        ("is_valid", [1, 1, 0]),
        ("is_test", ["x", "", ""]),
        ("group", ["fit", "fit", "test"]),
        ("use", ["", "", "test"]),
    ],
)
def test_a_column_that_may_be_the_split_stops_until_it_is_called_none(
    table, capsys, header, values
):
    path = table(header, values)
    for skips in ("false", "true"):
        asked = ["check", path, ANY_WORD, f"--set=data.skip_faulty={skips}"]
        if skips == "false" and header in ("split", "set"):
            assert "not train, val or test" in command(capsys, *asked, fails=True).out
        assert "Set data.columns.split to none" in command(capsys, *asked, fails=True).out
    assert command_json(capsys, *asked, "--set=data.columns.split=none")["images"] == 12
    without_it = splits(path, columns={"split": "none"})
    assert without_it == splits(table("width", [640]))


@pytest.mark.parametrize(("header", "values"), [("train", [1, 1, 0]), ("use", ["", "", "test"])])
def test_a_doubtful_split_is_read_once_it_is_named(table, capsys, header, values):
    path = table(header, values)
    assert f"data.columns.split to '{header}'" in command(capsys, "check", path, fails=True).out
    found = splits(path, columns={"split": header})
    assert [name for name in NAMES if found[name] == "test"] == NAMES[2::3]


@pytest.mark.parametrize(
    ("header", "values"),
    [("dataset", ["coco"]), ("fold", [""]), ("object", ["train", "bus", "test tube"])],
)
def test_a_column_that_is_clearly_no_split_stops_nothing(table, header, values):
    assert splits(table(header, values)) == splits(table("width", [640]))


def test_a_split_that_shows_only_far_down_is_not_missed():
    records = [{"image": f"{n}.jpg", "caption": f"a dog {n}", "use": ""} for n in range(900)]
    records[-1]["use"] = "test"
    json_entries(records, "a.json", reading := Reading())
    assert "'use' may be your split" in reading.faults[0]


def test_skip_faulty_leaves_out_one_mistyped_split_if_all_three_remain(table):
    given = [*["train"] * 7, "tarin", "val", "val", "test", "test"]
    expected = {n: split for n, split in zip(NAMES, given, strict=True) if split != "tarin"}
    assert splits(table("split", given), skip_faulty=True) == expected


def column_taken(headers, of_system):
    reading = Reading(of_system=of_system)
    records = [{"image": n} | {key: f"a {key} of {n} here" for key in headers} for n in NAMES]
    json_entries(records, "a.json", reading)
    return reading.used[0].captions


@pytest.mark.parametrize(
    ("order", "of_system"),
    [
        (["reference", "caption", "text", "english", "prediction", "prompt"], False),
        (["prediction", "caption", "reference"], True),
    ],
)
def test_columns_are_taken_in_the_order_of_the_manual(order, of_system):
    for place, header in enumerate(order):
        assert column_taken(order[place:][::-1], of_system) == [header]


def test_a_tie_is_asked_about_and_a_prompt_is_no_result():
    with pytest.raises(CapswitchError, match="'text', 'description' could each be the caption"):
        column_taken(["text", "description"], of_system=False)
    with pytest.raises(CapswitchError, match="no column looks like the caption"):
        column_taken(["prompt"], of_system=True)


def test_a_question_is_not_taken_for_the_caption_beside_a_short_answer():
    records = [{"image": n, "question": "what is on it", "answer": "dogs"} for n in NAMES]
    with pytest.raises(CapswitchError, match="'question', 'answer' could each be"):
        json_entries(records, "a.json", Reading())


def test_peoples_captions_are_not_scored_beside_an_empty_prediction():
    records = [{"image": n, "caption": f"a dog {n} runs", "prediction": None} for n in NAMES]
    with pytest.raises(CapswitchError, match="'caption', 'prediction' could each be"):
        json_entries(records, "a.json", Reading(of_system=True))


TEXTS = {"1": "a dog runs", "2": "two cats sleep", "3": "one bird sings"}


def test_names_that_could_be_ids_or_files_are_asked_about():
    images = [
        {"imgid": int(n) % 3 + 1, "filename": f"{n}.jpg", "sentences": [TEXTS[n]]} for n in TEXTS
    ]
    references = {"images": images}
    with pytest.raises(CapswitchError, match=r"captions\.match.*id or file"):
        capswitch.score(TEXTS, references, metrics="rouge_l")
    for match, expected in (("file", 100), ("id", 0)):
        choices = {"captions.match": match}
        scores = capswitch.score(TEXTS, references, metrics="rouge_l", choices=choices)
        assert scores["rouge_l"] == expected


def test_an_image_in_two_splits_is_scored_against_all_its_references():
    references = [{"image": n, "caption": "no such words", "split": "train"} for n in TEXTS]
    references += [{"image": n, "caption": TEXTS[n], "split": "test"} for n in TEXTS]
    scores = capswitch.score(TEXTS, references, metrics="rouge_l")
    assert (scores["images"], scores["rouge_l"]) == (3, 100)


def test_a_reference_that_would_be_lost_stops_the_scoring():
    references = [{"image": n, "caption": text} for n, text in [*TEXTS.items(), ("", "a pug")]]
    with pytest.raises(CapswitchError, match="record 4: no image is named"):
        capswitch.score(TEXTS, references, metrics="rouge_l")
    images = [{"imgid": 1, "filename": f"{n}.jpg", "sentences": [TEXTS[n]]} for n in TEXTS]
    with pytest.raises(CapswitchError, match=r"two entries for the id 1: 1\.jpg and 2\.jpg"):
        capswitch.score(TEXTS, {"images": images}, metrics="rouge_l")


def test_a_file_without_a_single_caption_stops_the_scoring():
    empty = dict.fromkeys(TEXTS, "")
    with pytest.raises(CapswitchError, match="all its captions are empty"):
        capswitch.score(empty, TEXTS, metrics="rouge_l")
    with pytest.raises(CapswitchError, match="references have no caption"):
        capswitch.score(TEXTS, empty, metrics="rouge_l")
