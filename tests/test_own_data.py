"""Users' data, in every layout and as people really save it."""

import csv
import io
import json
import random
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from capswitch.cli import main
from capswitch.core.errors import CapswitchError
from capswitch.data import limits
from capswitch.data.assembly import assemble
from capswitch.data.images import open_image
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.source import Source
from capswitch.data.splitting import Shares, complete_splits

from helpers import command, command_json, write_pictures

TEXTS = ['A "café" dog, wet; and 50% | more', "null", "NA", "Two cats sleep", "a bird's nest"]
CLEAN = {f"{n:03}": [TEXTS[n % 5], f"photo number {n} of ours"] for n in range(1, 13)}
ROWS = [(f"{image}.jpg", caption) for image in CLEAN for caption in CLEAN[image]]
ANY_WORD = ["--set", "vocabulary.min_count=1"]


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path / "pictures", [f"{image}.jpg" for image in CLEAN])
    return tmp_path


def captions_in(path, **choices):
    reading = Reading(**choices)
    corpus, files, _ = assemble(Source.find(path), reading)
    assert not reading.faults
    return {files[each.id][-7:-4]: each.captions for each in corpus.examples}


def table(rows, separator=",", ending="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, **options).writerows(rows)
    return text.getvalue()


def numbered(form):
    return "".join(form.format(file, n % 2, caption) for n, (file, caption) in enumerate(ROWS))


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


COCO = {
    "images": [{"id": int(n), "file_name": f"{n}.jpg"} for n in CLEAN],
    "annotations": [{"image_id": int(file[:3]), "caption": caption} for file, caption in ROWS],
}
KARPATHY = [{"filename": f"{n}.jpg", "sentences": [{"raw": c} for c in CLEAN[n]]} for n in CLEAN]
LAYOUTS = {
    "COCO": {"annotations/captions_val2017.json": json.dumps(COCO)},
    "Karpathy": {"dataset_birds.json": json.dumps({"images": KARPATHY})},
    "Flickr30k": {"results_20130124.token": numbered("{}#{}\t{}\n")},
    "Kaggle's Flickr8k": {"captions.txt": table([("image", "caption"), *ROWS])},
    "Kaggle's Flickr30k": {
        "results.csv": "image_name| comment_number| comment\n" + numbered("{}| {}| {}\n")
    },
    "JSON Lines": {"all.jsonl": lines({"image": file, "text": text} for file, text in ROWS)},
    "an image folder": {
        "pictures/metadata.jsonl": lines({"file_name": f"{n}.jpg", "text": CLEAN[n]} for n in CLEAN)
    },
    "sidecars": {f"pictures/{n}.txt": "\r\n".join(CLEAN[n]) for n in CLEAN},
    "a column for each": {
        "a.csv": table([("id", "caption_1", "caption_2"), *((n, *CLEAN[n]) for n in CLEAN)])
    },
    "pandas, with its index": {"a.csv": pd.DataFrame(ROWS).to_csv()},
    "no quotes": {"a.csv": "".join(f"{file},{caption}\n" for file, caption in ROWS)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised(folder, layout):
    for name, text in LAYOUTS[layout].items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    assert captions_in(folder) == CLEAN


@pytest.mark.parametrize("seed", range(200))
def test_a_table_saved_in_any_way_gives_the_clean_corpus(folder, seed):
    chance = random.Random(seed)
    spell = chance.choice(
        [str, str.upper, lambda n: n[:3], lambda n: str(int(n[:3])), "C:\\pictures\\{}".format]
    )
    header = chance.choice([["image", "caption"], ["File Name", "Text"], ["Bild", "Satz"], None])
    rows = [header] * bool(header) + [[spell(file), caption] for file, caption in ROWS]
    if chance.random() < 0.3:
        rows = [row[::-1] for row in rows]
    if chance.random() < 0.3:
        rows = [[*row, "", ""] for row in rows]
    if chance.random() < 0.3:
        rows = [["Our captions"], [], *rows]
    for _ in range(chance.randrange(3)):
        rows.insert(chance.randrange(len(rows)), chance.choice([[], ["", ""]]))
    if chance.random() < 0.15:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([int(cell) if cell.isdigit() else cell for cell in row])
        book.save(folder / "captions.xlsx")
    else:
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        ending = chance.choice(["\n", "\r\n", "\r"])
        text = table(rows, chance.choice(",;\t|"), ending, quoting=quoting)
        encoding = chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        (folder / "captions.csv").write_bytes(text.encode(encoding))
        try:
            captions_in(folder)
        except CapswitchError as error:  # one accent may not tell Windows-1252 from Mac Roman
            assert encoding == "cp1252" and "data.encoding" in str(error)
            assert captions_in(folder, encoding=encoding) == CLEAN
            return
    assert captions_in(folder) == CLEAN


@pytest.mark.parametrize("seed", range(60))
def test_a_damaged_file_gives_a_report_and_no_traceback(folder, capsys, seed):
    chance = random.Random(seed)
    name, text = next(iter(chance.choice(list(LAYOUTS.values())).items()))
    content = bytearray(text.encode())
    for _ in range(3):
        place = chance.randrange(len(content))
        content[place : place + chance.randrange(9)] = chance.choice(
            [b"", b'"', b"\xff", b"[", b"\n"]
        )
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    status = main(["check", str(folder), "--json", *ANY_WORD])
    assert status == bool(json.loads(capsys.readouterr().out)["faults"])


def test_an_ambiguous_table_names_the_key_that_settles_it(folder):
    rows = [("file", "en", "de"), *((file, caption, "ein Hund") for file, caption in ROWS)]
    (folder / "a.csv").write_text(table(rows))
    with pytest.raises(CapswitchError, match=r"'en', 'de'.*data\.columns\.caption"):
        captions_in(folder)
    assert captions_in(folder, columns={"caption": "en"}) == CLEAN


@pytest.mark.parametrize(
    ("text", "encoding"), [("собака бежит", "cp1251"), ("一只狗在跑。", "gbk")]
)
def test_other_scripts_are_kept_and_a_code_page_is_never_guessed(folder, text, encoding):
    content, expected = table((f"{n}.jpg", text) for n in CLEAN), {n: [text] for n in CLEAN}
    (folder / "a.csv").write_text(content)
    assert captions_in(folder) == expected
    (folder / "a.csv").write_bytes(content.encode(encoding))
    with pytest.raises(CapswitchError, match=r"data\.encoding"):
        captions_in(folder)
    assert captions_in(folder, encoding=encoding) == expected


def splits_of(count, seed=0):
    entries = [Entry(f"{n}.jpg", ["a dog"]) for n in range(count)]
    complete_splits(entries, Shares(seed=seed), Reading())
    return [entry.split for entry in entries]


@pytest.mark.parametrize("seed", range(5))
def test_a_made_split_is_seeded_never_empty_and_stays_put(seed):
    for count in range(6, 40):
        assert min(map(splits_of(count, seed).count, ("train", "val", "test"))) >= 2
    assert splits_of(2000, seed)[:100] == splits_of(100, seed) != splits_of(100, seed + 1)
    assert splits_of(2000, seed).count("test") == pytest.approx(200, abs=45)


def test_images_are_converted_as_a_viewer_shows_them(tmp_path):
    red, turned = Image.new("RGB", (8, 4), "red"), Image.Exif()
    turned[0x0112] = 6
    red.save(tmp_path / "turned.JPG", exif=turned)
    assert open_image(tmp_path / "turned.JPG").size == (4, 8)
    for name, picture, colour in (
        ("grey.png", Image.new("L", (8, 4), 90), (90, 90, 90)),
        ("cmyk.jpg", red.convert("CMYK"), (255, 0, 0)),
        ("palette.gif", red.quantize(), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (8, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("deep.png", Image.fromarray(np.full((4, 8), 128 * 257, np.uint16)), (128, 128, 128)),
    ):
        picture.save(tmp_path / name)
        assert open_image(tmp_path / name).getpixel((0, 0)) == pytest.approx(colour, abs=2)


def test_all_faults_are_named_at_once_and_skipping_is_a_choice(folder, capsys):
    broken = folder / "pictures" / "001.jpg"
    broken.write_bytes(broken.read_bytes()[:-20])
    rows = [(*row, "train") for row in [*ROWS, ("gone.jpg", "a yak"), ("002.jpg", "...")]]
    (folder / "a.csv").write_text(table([*rows, ("003.jpg", "a dog", "test")]))
    said = command(capsys, "check", folder, *ANY_WORD, fails=True).out
    for fault in ("read: pictures/001.jpg", "lacks gone.jpg", "words for pictures/002.jpg"):
        assert fault in said
    assert "in two splits: pictures/003.jpg" in said
    report = command_json(capsys, "check", folder, *ANY_WORD, "--set", "data.skip_faulty=true")
    assert (report["images"], report["captions"], report["faults"]) == (10, 20, [])


def test_uneven_captions_and_a_leaked_copy_are_only_warnings(folder, capsys):
    (folder / "pictures" / "012.jpg").write_bytes((folder / "pictures" / "001.jpg").read_bytes())
    split = ["train"] * 8 + ["val"] * 2 + ["test"] * 2
    rows = [(f"{n}.jpg", "a dog", name) for n, name in zip(CLEAN, split, strict=True)]
    (folder / "a.csv").write_text(table(rows + rows[:1] * 8))
    said = " ".join(command_json(capsys, "check", folder)["warnings"])
    assert "one caption for pictures/002.jpg, pictures/003.jpg, pictures/004.jpg and 8 more" in said
    assert "pictures/001.jpg (train) = pictures/012.jpg (test)" in said


def test_check_counts_real_coco_annotations(real_data, capsys):
    path = real_data / "coco-mini"
    document = json.loads((path / "annotations" / "captions_val2017.json").read_text())
    report = command_json(capsys, "check", path)
    assert (report["images"], report["captions"]) == (100, len(document["annotations"]))
    assert report["feature_bytes"] == 100 * 10 * 384 * 4


def test_past_a_limit_comes_a_refusal(folder, capsys):
    def refusal(name):
        return command(capsys, "check", folder / name, *ANY_WORD, fails=True).out

    (folder / "deep.json").write_text("[" * 100_000)
    assert "64 levels" in refusal("deep.json")
    (folder / "long.csv").write_text(table([*ROWS, ("001.jpg", "a " * 10_001)]))
    assert "20,000 characters" in refusal("long.csv")
    Image.new("1", (16_000, 16_000)).save(folder / "pictures" / "002.jpg", "PNG")
    assert "250,000,000 pixels" in refusal("long.csv")
    with zipfile.ZipFile(folder / "large.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("sheet", bytes(limits.FREE_EXPANSION_BYTES + 1))
    assert "100 times" in refusal("large.xlsx")


@pytest.mark.parametrize("other_cat", [[], ["cats/4.png"]])
def test_a_missing_image_is_never_replaced_by_its_namesake(tmp_path, capsys, other_cat):
    files = [f"dogs/{n}.png" for n in range(8)] + other_cat
    write_pictures(tmp_path, files)
    (tmp_path / "a.csv").write_text(table((name, "a pet") for name in [*files, "cats/3.png"]))
    assert "lacks cats/3.png" in command(capsys, "check", tmp_path, fails=True).out


@pytest.mark.parametrize("row", ["{}\t一只狗在跑", "{},a dog runs,test", "{},dog"])
def test_a_table_of_ids_without_a_header_or_images_loses_no_row(tmp_path, row):
    (tmp_path / "a.txt").write_text("\n".join(map(row.format, range(1, 41))))
    assert len(Source.find(tmp_path / "a.txt").entries(Reading())) == 40


def test_a_title_with_commas_never_cuts_a_caption(folder):
    text = "My birds,collected 2024,by me\n" + LAYOUTS["no quotes"]["a.csv"]
    (folder / "a.csv").write_text(text)
    with pytest.raises(CapswitchError, match="line 1 could be a title or the header"):
        captions_in(folder)


def test_a_hosts_description_of_the_data_is_not_taken_for_captions(folder):
    (folder / "dataset-metadata.json").write_text('{"title": "Birds"}')
    (folder / "metadata.csv").write_text(table(ROWS))
    assert captions_in(folder) == CLEAN


def test_images_of_one_name_are_split_by_their_folders():
    entries = [Entry(f"item{n}/front.png", ["a hat"]) for n in range(300)]
    complete_splits(entries, Shares(), Reading())
    assert sum(entry.split == "test" for entry in entries) == pytest.approx(30, abs=15)
