"""Workbooks, text files beside the images, shards and encodings."""

import json
import re
import subprocess
import tarfile
import textwrap

import openpyxl
import pandas as pd
import pytest

from capswitch.core.errors import CapswitchError
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.sheets import read_sheets
from capswitch.data.readers.source import Source
from capswitch.data.readers.text_files import read_text

from helpers import write_pictures

HEADER = ["image", "caption"]
NAMES = [f"{number}.jpg" for number in range(6)]


def entries_in(path, **choices):
    return Source.find(path).entries(Reading(**choices))


def workbook(path, sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    book.save(path / "a.xlsx")
    return path / "a.xlsx"


def rows_of(names):
    return [HEADER, *([name, "a dog runs"] for name in names)]


@pytest.mark.parametrize("titles", [("train", "test"), ("birds", "examples")])
def test_a_bad_cell_never_drops_its_sheet(tmp_path, titles):
    bad = [*rows_of(NAMES[:3]), ["3.jpg", "['a dog runs', 'a cat si"]]
    path = workbook(tmp_path, {titles[0]: bad, titles[1]: rows_of(NAMES[4:])})
    cause = "sheet 'train', row 5" if titles[0] == "train" else r"birds, examples.*data\.sheet"
    with pytest.raises(CapswitchError, match=cause):
        entries_in(path, skip_faulty=True)


def test_sheets_without_captions_are_left(tmp_path):
    sizes = [["image", "width"], ["0.jpg", 12]]
    sheets = {"Notes": [["Taken in May"]], "sizes": sizes, "data": rows_of(NAMES), "empty": []}
    assert [entry.file for entry in entries_in(workbook(tmp_path, sheets))] == NAMES


@pytest.mark.parametrize(
    "lists",
    [{"test": [["0.jpg"], ["1.jpg"]]}, {"Splits": [["0.jpg", "test"], ["1.jpg", "test"]]}],
)
def test_another_sheet_gives_the_split(tmp_path, lists):
    path = workbook(tmp_path, {"data": rows_of(NAMES), **lists})
    assert [entry.split for entry in entries_in(path)] == ["test"] * 2 + [""] * 4


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    rows = [
        ["Our captions"],
        ["image", "caption", "split"],
        ["0.jpg", "a dog runs", "test"],
        [None, "a dog jumps"],
        ["1.jpg", "a cat sits"],
        ["2.jpg", "a bird sings", "train"],
    ]
    merged = ["A1:C1", "A3:A4", "C3:C5", "A6:A7", "B6:B7", "C6:C7"]
    entries = entries_in(workbook(tmp_path, {"data": rows}, merged))
    assert [(entry.file, entry.captions, entry.split) for entry in entries] == [
        ("0.jpg", ["a dog runs", "a dog jumps"], "test"),
        ("1.jpg", ["a cat sits"], "test"),
        ("2.jpg", ["a bird sings"], "train"),
    ]


def test_an_error_cell_is_its_text(tmp_path):
    path = workbook(tmp_path, {"data": [["0.jpg", "#N/A"]]})
    assert openpyxl.load_workbook(path).active["B1"].data_type == "e"
    assert read_sheets(path) == {"data": [(1, ["0.jpg", "#N/A"])]}


def sidecars(folder, text):
    write_pictures(folder, NAMES)
    for name in NAMES:
        (folder / name).with_suffix(".txt").write_text(text)
    return folder


def test_paragraphs_stop_until_a_separator_is_named(tmp_path):
    sidecars(tmp_path, "A heron stands. Reeds lean.\r\n\r\nThe water is still.\r\n")
    with pytest.raises(CapswitchError, match=r"paragraphs.*data\.separator"):
        entries_in(tmp_path)
    captions = entries_in(tmp_path, separator="^")[0].captions
    assert captions == ["A heron stands. Reeds lean. The water is still."]


def test_wrapped_text_is_one_caption(tmp_path):
    text = "A grey heron stands in a shallow pond. Green reeds line the far bank and lean a little."
    assert entries_in(sidecars(tmp_path, textwrap.fill(text, 30)))[0].captions == [text]


@pytest.mark.parametrize("lines", [["a dog runs", "a dog jumps"], ["A dog runs.", "It is wet."]])
def test_a_caption_on_each_line_survives_one_odd_file(tmp_path, lines):
    sidecars(tmp_path, "\n".join(lines))
    (tmp_path / "0.txt").write_text("\n\n".join(lines))
    (tmp_path / "1.txt").write_text("A dog runs\na dog jumps.")
    entries = entries_in(tmp_path)
    assert entries[0].captions == entries[2].captions == lines
    assert entries[1].captions == ["A dog runs", "a dog jumps."]


def test_shards_are_read_after_the_command_that_unpacks_them(tmp_path):
    folder, loose = tmp_path / "my shards", sidecars(tmp_path / "loose", "a dog runs")
    folder.mkdir()
    for number, names in enumerate([NAMES[:3], NAMES[3:]]):
        keys = [name[:-4] for name in names]
        with tarfile.open(folder / f"0000{number}.tar", "w") as shard:
            for key in keys:
                (loose / f"{key}.json").write_text(json.dumps({"caption": "a dog runs"}))
                for suffix in (".jpg", ".txt", ".json"):
                    shard.add(loose / (key + suffix), key + suffix)
        table = pd.DataFrame({"key": keys, "caption": "a dog runs", "status": "success"})
        table.to_parquet(folder / f"0000{number}.parquet")
        (folder / f"0000{number}_stats.json").write_text('{"count": 3}')
    with pytest.raises(CapswitchError, match="unpack") as refusal:
        Source.find(folder)
    subprocess.run(["sh", "-c", re.search("for shard .*", str(refusal.value))[0]], check=True)
    assert [entry.captions for entry in entries_in(folder)] == [["a dog runs"]] * 6


def saved(folder, caption, encoding, plain_lines):
    text = "1.jpg,a dog runs on a beach\r\n" * plain_lines + f"2.jpg,{caption}\r\n"
    (folder / "a.csv").write_bytes(text.encode(encoding))
    return folder / "a.csv", text


WESTERN = [
    "A man in São Paulo eats a crêpe",
    "A sign reads \u201cStop\u201d",
    "The dog\u2019s ball is red",
    "Ein Mädchen läuft über die Straße.",
    "Une femme âgée boit un café près de la rivière.",
]


@pytest.mark.parametrize("plain_lines", [0, 20_000])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_unicode_and_windows_1252_are_read(tmp_path, encoding, plain_lines):
    for caption in WESTERN:
        path, text = saved(tmp_path, caption, encoding, plain_lines)
        assert read_text(path, Reading()) == text


@pytest.mark.parametrize("word", ["café", "naïve", "piñata", "dog\u2019s"])
def test_one_late_word_in_windows_1252_is_read_and_shown(tmp_path, word):
    path, text = saved(tmp_path, f"a {word}", "cp1252", 20_000)
    reading = Reading()
    assert read_text(path, reading) == text
    assert repr(word) in reading.warnings[0]


@pytest.mark.parametrize("lines", [1, 2000])
@pytest.mark.parametrize(
    ("caption", "encoding"),
    [
        *((caption, "mac_roman") for caption in [*WESTERN, "a naïve piñata"]),
        ("Černý pes běží přes louku", "cp1250"),
        ("собака бежит", "cp1251"),
        ("Bir köpek çimlerde koşuyor", "cp1254"),
        ("一只狗在跑。", "gbk"),
        ("犬が浜辺を走っている", "shift_jis"),
    ],
)
def test_another_code_page_stops_until_it_is_named(tmp_path, caption, encoding, lines):
    path, text = saved(tmp_path, "\r\n3.jpg,".join([caption] * lines), encoding, 0)
    with pytest.raises(CapswitchError, match=r"data\.encoding"):
        read_text(path, Reading())
    assert read_text(path, Reading(encoding=encoding)) == text


@pytest.mark.parametrize(("unicode_lines", "western_lines"), [(1, 50), (50, 1), (20_000, 1)])
def test_a_file_joined_from_two_encodings_stops(tmp_path, unicode_lines, western_lines):
    line = f"1.jpg,{WESTERN[-1]}\n"
    content = line.encode() * unicode_lines + line.encode("cp1252") * western_lines
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(CapswitchError, match=r"data\.encoding"):
        read_text(tmp_path / "a.csv", Reading())
