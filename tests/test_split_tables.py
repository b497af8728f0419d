"""A table or sheet of any name gives the user's split, if it has a column of splits."""

import json

import pandas as pd
import pytest

from capswitch.core.errors import CapswitchError
from capswitch.data.assembly import assemble
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source

from helpers import write_pictures

SPLITS = {f"p{n}.jpg": ("train", "train", "val", "test")[n % 4] for n in range(12)}
CAPTIONS = pd.DataFrame({"image": list(SPLITS), "caption": [f"a dog in {n}s" for n in range(12)]})
TABLE = pd.DataFrame({"image": list(SPLITS), "width": 224, "split": list(SPLITS.values())})


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path, SPLITS)
    CAPTIONS.to_csv(tmp_path / "captions.csv", index=False)
    return tmp_path


def splits_in(path):
    return {n.file: n.split for n in assemble(Source.find(path), Reading()).corpus.examples}


@pytest.mark.parametrize("named", ["", "captions.csv"])
@pytest.mark.parametrize("name", ["images.csv", "metadata.csv", "info.xlsx", "images.jsonl"])
def test_a_second_table_gives_the_split(folder, name, named):
    if name.endswith("jsonl"):
        (folder / name).write_text("\n".join(map(json.dumps, TABLE.to_dict("records"))))
    else:
        (TABLE.to_csv if name.endswith("csv") else TABLE.to_excel)(folder / name, index=False)
    assert splits_in(folder / named) == SPLITS


def test_a_second_sheet_gives_the_split(folder):
    (folder / "captions.csv").unlink()
    with pd.ExcelWriter(folder / "data.xlsx") as book:
        CAPTIONS.to_excel(book, sheet_name="captions", index=False)
        TABLE.to_excel(book, sheet_name="images", index=False)
    assert splits_in(folder) == SPLITS


def test_labels_win_over_a_files_name_and_numbers_stop(folder):
    table = TABLE.rename(columns={"split": "partition"})
    table.to_csv(folder / "list_eval_partition.csv", index=False)
    assert splits_in(folder) == SPLITS
    table["partition"] = table["partition"].map({"train": 0, "val": 1, "test": 2})
    table.to_csv(folder / "list_eval_partition.csv", index=False)
    with pytest.raises(CapswitchError, match="puts every image into val"):
        splits_in(folder)


def test_a_test_folder_counts_beside_a_list_for_validation(tmp_path):
    places = {f"{'test' if s == 'test' else 'train'}/{name}": s for name, s in SPLITS.items()}
    write_pictures(tmp_path, places)
    CAPTIONS.to_csv(tmp_path / "captions.csv", index=False)
    (tmp_path / "val.txt").write_text("\n".join(n for n in SPLITS if SPLITS[n] == "val"))
    assert {file.rpartition("/")[2]: s for file, s in splits_in(tmp_path).items()} == SPLITS
