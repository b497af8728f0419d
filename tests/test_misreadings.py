"""Files that invite a wrong guess are read rightly, or refused with advice that can be followed."""

import io
import json
import random
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu

import capswitch
from capswitch.cli import main
from capswitch.core.errors import CapswitchError
from capswitch.data.assembly import assemble
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source
from capswitch.data.readers.text_files import read_text

from helpers import command, command_json, write_pictures

THINGS = ["dog", "cat", "boy", "bus", "cook", "boat", "bird", "horse"]
TRUTH = {f"{n}.jpg": [f"A {t} on a wet beach.", f"One {t}'s day"] for n, t in enumerate(THINGS)}
SAID = {f"{n}.jpg": f"a {thing} on a beach" for n, thing in enumerate(THINGS)}
SPLITS = dict(zip(TRUTH, ["test", "val", "train", "train"] * 2, strict=True))
ANY_WORD = ["--set", "vocabulary.min_count=1"]
CIDER = capswitch.score(SAID, TRUTH, metrics="cider")["cider"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_pictures(tmp_path / "data", TRUTH)
    (tmp_path / "truth.json").write_text(json.dumps(TRUTH))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def save(path, records):
    frame = pd.DataFrame(records)
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def examples(path, **choices):
    reading = Reading(**choices)
    corpus, files, _ = assemble(Source.find(path), reading)
    assert not reading.faults
    return {files[each.id]: each for each in corpus.examples}


def captions(path):
    return {file: each.captions for file, each in examples(path).items()}


def score(capsys, *files, references="truth.json", fails=False):
    asked = ["score", *files, "--references", references, "--metrics", "cider", "--json"]
    printed = command(capsys, *asked, fails=fails)
    return printed.err if fails else json.loads(printed.out)["cider"]


def test_the_shared_cases_give_their_right_results(real_data, capsys, monkeypatch, tmp_path):
    cases = sorted((real_data / "cases").glob("*/expect.json"))
    assert len(cases) >= 29
    for path in cases:
        case = json.loads(path.read_text())
        monkeypatch.chdir(shutil.copytree(path.parent, tmp_path / path.parent.name))
        status = main([*case["command"], "--json"])
        printed = capsys.readouterr()
        if status or "refuse" in case:
            word = case.get("refuse") or case.get("or_refuse") or case["or_say"]
            assert status == 1, path
            assert word in printed.err.lower(), path
            continue
        assert case.get("say", "") in printed.out, path
        found = json.loads(printed.out)
        for key, value in case.get("expect", {}).items():
            if key == "ids":
                assert set(value.values()) <= {each["image_id"] for each in found}, path
            elif key == "caption":
                assert found[0]["caption"] == value["of"], path
            else:
                expected = value if key == "sample" else pytest.approx(value, abs=0.01)
                assert found[key] == expected, path


def chat(text, who="from", what="value", names=("human", "gpt")):
    return [{who: names[0], what: "Say what you see here."}, {who: names[1], what: text}]


NESTINGS = {
    "LLaVA": chat,
    "messages": lambda t: chat(
        [{"type": "text", "text": t}], "role", "content", ("user", "assistant")
    ),
    "pairs": lambda text: [{"user": "Say what you see.", "assistant": text}],
    "raw": lambda text: [{"raw": text, "sentid": 7}],
    "pipeline": lambda text: [{"generated_text": text}],
    "chat pipeline": lambda text: [{"generated_text": chat(text, "role", "content")}],
    "a null": lambda text: [text, None],
    "a record": lambda text: {"text": text, "score": 0.5},
    "parts": lambda text: chat([{"text": text}], "role", "parts", ("user", "model")),
    "turns as columns": lambda text: {"from": ["human", "gpt"], "value": ["Say it now.", text]},
    "bare turns": lambda text: ["<image> Say it now.", text],
    "a fence": lambda text: f"```json\n{json.dumps({'caption': text})}\n```",
    "bytes": lambda text: repr(text.encode()),
    "JSON twice": lambda text: json.dumps({"caption": text}),
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_the_text_inside_a_nested_value_is_the_caption(folder, capsys, nesting, suffix):
    records = [{"image": file, "caption": NESTINGS[nesting](SAID[file])} for file in SAID]
    path = save(folder / f"a.{suffix}", records)
    assert score(capsys, path) == CIDER
    assert captions(path) == {file: [SAID[file]] for file in SAID}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([101, 1037, 3899], "token ids"),
        ("101 1037 3899 102", "token ids"),
        ("tensor([101, 1037])", "cut short|token ids"),
        ("[101 2023 2003 102]", "printed data"),
        ('c("a dog runs", "a cat sits")', "printed data"),
        ("Message(content='a dog runs')", "printed data"),
        (["a", "dog", "runs"], "single words"),
        (chat("A dog.") * 2, "several answers"),
        ([{"en": "a dog runs", "de": "ein Hund läuft"}], r"en, de"),
        ("['a dog runs', 'a cat si", "cut short"),
        ("['a dog runs' 'a cat sits' ... 'a bird sings']", "cut short"),
    ],
)
def test_what_is_no_caption_is_refused(folder, capsys, value, cause, suffix):
    path = save(folder / f"a.{suffix}", [{"image": file, "caption": value} for file in SAID])
    assert re.search(cause, score(capsys, path, fails=True))
    assert re.search(cause, score(capsys, "truth.json", references=path, fails=True))


@pytest.mark.parametrize(
    "text", ["[sign] a dog", "(a dog)", "{a} dog [1]", "[a dog, a cat]", "array(s) of dogs"]
)
def test_a_caption_with_brackets_stays_text(folder, text):
    path = save(folder / "a.csv", [{"image": file, "caption": text} for file in SAID])
    assert captions(path) == {file: [text] for file in SAID}


@pytest.mark.parametrize("seed", range(40))
def test_a_printed_list_gives_its_captions(folder, seed):
    chance = random.Random(seed)
    words = ["a", "dog's", '"red"', "café,", "[1]", "' '", "\\n", "runs"]
    lists = {n: [f"a big {' '.join(chance.choices(words, k=9))}" for _ in range(3)] for n in TRUTH}
    printers = [str, json.dumps, lambda n: str(tuple(n)), lambda n: str(np.array(n))]
    printers += [lambda n: repr(np.array(n, dtype=object)), lambda n: str(list(np.array(n)))]
    printer = printers[seed % len(printers)]
    records = [{"image": file, "captions": printer(lists[file])} for file in lists]
    assert captions(save(folder / "a.csv", records)) == lists


@pytest.mark.parametrize(
    ("human", "system"),
    [
        ("caption", "prediction"),
        ("caption", "generatedCaption"),
        ("gt_caption", "caption"),
        ("reference", "text"),
        ("ground_truth", "ours"),
        ("text", "model_output"),
        ("target", "hyp"),
        ("caption", "predicted_label"),
        ("author_caption", "generated_caption"),
    ],
)
@pytest.mark.parametrize("turned", [1, -1])
def test_results_take_the_systems_column_and_references_peoples(
    folder, capsys, human, system, turned
):
    cells = ([(human, TRUTH[n][0]), (system, SAID[n]), ("prompt", "Say it now.")] for n in SAID)
    records = [dict([("image_id", n), *row[::turned]]) for n, row in zip(SAID, cells, strict=True)]
    path = save(folder / "a.csv", records)
    printed = command(capsys, "score", path, "--references", path, "--metrics", "cider", "--json")
    expected = capswitch.score(SAID, {n: TRUTH[n][:1] for n in TRUTH}, metrics="cider")
    assert json.loads(printed.out) == expected
    for used, left in ((human, system), (system, human)):
        assert re.search(rf"a\.csv: .*captions from '{used}'\. Left: .*'{left}'", printed.err)
    (used,) = command_json(capsys, "check", path, *ANY_WORD)["columns"]
    assert (used["captions"], sorted(used["left"])) == ([human], sorted([system, "prompt"]))


@pytest.mark.parametrize("other", ["blip2", "text", "answer", "output_ids"])
def test_in_doubt_score_asks_and_its_advice_can_be_followed(folder, capsys, other):
    rival = [1, 2, 3] if other == "output_ids" else "some other text"
    path = save(
        folder / "my run.csv", [{"image": n, "caption": SAID[n], other: rival} for n in SAID]
    )
    said = score(capsys, path, fails=True)
    assert other in said
    advice = re.search(r"--set \S+=VALUE", said)[0].replace("VALUE", "caption")
    assert score(capsys, path, *shlex.split(advice)) == CIDER
    choices = {"captions.columns.caption": 2}
    assert capswitch.score(path, TRUTH, metrics="cider", choices=choices)["cider"] == CIDER


def test_each_file_of_score_takes_its_own_choices(folder, capsys):
    for name, column in (("first", "a"), ("second", "b")):
        rows = [
            {"image": n, "a": "not this one", "b": "nor this"} | {column: SAID[n]} for n in SAID
        ]
        save(folder / f"{name}.csv", rows)
    rows = [{"image": n, "en": text, "ru": "собака бежит"} for n in TRUTH for text in TRUTH[n]]
    pd.DataFrame(rows).to_csv("refs.csv", index=False, encoding="cp1251", sep="~")
    settings = ["first.columns.caption=a", "second.csv.columns.caption=3"]
    settings += ["references.encoding=cp1251", "references.separator=~"]
    asked = ["score", folder / "first.csv", folder / "second.csv", "--references", "refs.csv"]
    asked += ["--metrics=cider", *(f"--set={each}" for each in settings)]
    assert "--set references.columns.caption=" in command(capsys, *asked, fails=True).err
    scored = command_json(capsys, *asked, "--set=references.columns.caption=en")
    assert [each["cider"] for each in scored.values()] == [CIDER] * 2
    assert "first.sheet" in command(capsys, *asked, "--set=frist.sheet=a", fails=True).err


def rows_with(more):
    return [{"image": n, "caption": text, **more(n)} for n in TRUTH for text in TRUTH[n]]


def named(split):
    return [file for file in TRUTH if SPLITS[file] == split]


EACH = ("train", "val", "test")
PLAIN = pd.DataFrame(rows_with(lambda _: {})).to_csv(index=False)
OWN_SPLITS = {
    "a year": {"a.json": rows_with(lambda n: {"set": f"{SPLITS[n]}2014"})},
    "any header": {"a.json": rows_with(lambda n: {"Teil": SPLITS[n].upper()})},
    "nested": {"a.json": rows_with(lambda n: {"meta": {"subset": f"karpathy_{SPLITS[n]}"}})},
    "parts": {"a.json": {s: [{"image": n, "text": TRUTH[n]} for n in named(s)] for s in EACH}},
    "parts by image": {"a.json": {s: {n: TRUTH[n] for n in named(s)} for s in EACH}},
    "lists inside": {
        "a.json": {"data": rows_with(lambda _: {}), "splits": {s: named(s) for s in EACH}}
    },
    "lists": {"a.csv": PLAIN, **{f"{s}.txt": "\n".join(n[:-4] for n in named(s)) for s in EACH}},
    "a file of lists": {"a.csv": PLAIN, "splits.json": {s: named(s) for s in EACH}},
    "tables of names": {
        "a.csv": PLAIN,
        **{f"{s}.csv": "\n".join(["image", *named(s)]) for s in EACH},
    },
    "lists with labels": {
        "a.csv": PLAIN,
        **{f"{s}list.txt": " 3\n".join([*named(s), ""]) for s in EACH},
    },
    "records": {"a.csv": PLAIN, "data_split.json": [{"id": n, "part": SPLITS[n]} for n in SPLITS]},
    "a table": {"a.csv": PLAIN, "split.csv": pd.Series(SPLITS, name="split").to_csv()},
}


@pytest.mark.parametrize("layout", OWN_SPLITS)
def test_the_users_split_is_kept(folder, layout):
    for name, content in OWN_SPLITS[layout].items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    assert {file: each.split for file, each in examples(folder).items()} == SPLITS
    assert captions(folder) == TRUTH


def test_a_flag_keeps_test_images_from_training_and_an_unknown_split_is_named(folder, capsys):
    save(folder / "a.csv", rows_with(lambda n: {"is_train": SPLITS[n] != "test"}))
    assert [n for n, each in examples(folder).items() if each.split == "test"] == named("test")
    save(folder / "a.csv", rows_with(lambda n: {"partition": len(SPLITS[n])}))
    printed = command(capsys, "check", folder, *ANY_WORD, fails=True)
    assert "'partition' may be your split" in printed.out


@pytest.mark.parametrize("line", ["0 0.5 0.5 0.2 0.3", "some other words"])
def test_text_files_beside_a_table_are_both_named(folder, capsys, line):
    for file in TRUTH:
        (folder / file).with_suffix(".txt").write_text(line)
    (folder / "labels.csv").write_text(PLAIN)
    assert re.search(r"\*\.txt.*labels\.csv", command(capsys, "check", folder, fails=True).out)
    assert captions(folder / "labels.csv") == TRUTH
    if line[0] == "0":
        assert "boxes" in command(capsys, "check", folder / "*.txt", fails=True).out
    else:
        assert captions(folder / "*.txt") == {file: [line] for file in TRUTH}


def test_a_file_that_is_not_read_is_named_and_a_rival_is_asked_about(folder, capsys):
    (folder / "captions.csv").write_text(PLAIN)
    (folder / "sizes.csv").write_text("image,width\n0.jpg,12\n")
    assert re.search("Not read: .*sizes.csv", command(capsys, "check", folder, *ANY_WORD).out)
    save(folder / "metadata.csv", [{"file_name": n, "description": "by a friend"} for n in TRUTH])
    assert re.search("metadata.csv.*captions.csv", command(capsys, "check", folder, fails=True).out)


@pytest.mark.parametrize(
    "text", ["一只{}狗在海边跑。天很蓝。", "犬が{}浜辺を走っている", "สุนัขวิ่งบน{}ชายหาดในตอนเช้า"]
)
def test_a_script_without_spaces_names_the_tokenizer(text):
    truth = {n: [text.format(mark)] for n, mark in enumerate("大小黑")}
    said = {n: truth[n][0] for n in truth}
    with pytest.raises(CapswitchError, match="--tokenizer characters"):
        capswitch.score(said, truth)
    assert capswitch.score(said, truth, tokenizer="characters", metrics="rouge_l")["rouge_l"] == 100


def test_chinese_that_is_cut_into_words_is_scored():
    said = {1: "一只 狗 在 海边 跑", 2: "一辆 公交车 在 车站"}
    assert capswitch.score(said, said, metrics="rouge_l")["rouge_l"] == 100


def picture_bytes(number):
    Image.new("RGB", (12, 12), (30 * number, 0, 0)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@pytest.mark.parametrize("path", [None, "image.png", "{}", "../../{}"])
def test_parquet_gives_its_pictures_each_once(tmp_path, path):
    for split in EACH:
        records = [
            {
                "image": {"bytes": picture_bytes(int(n[0])), "path": path and path.format(n)},
                "text": t,
            }
            for n in named(split)
            for t in TRUTH[n]
        ]
        save(tmp_path / f"{split}-00000-of-00001.parquet", records)
    source = Source.find(tmp_path).unpacked(tmp_path / "a" / "b" / "out")
    corpus, files, _ = assemble(source, Reading())
    found = {(source.image_root / files[n.id]).read_bytes(): n for n in corpus.examples}
    assert len(source.image_files()) == len(found) == 8
    for name in TRUTH:
        example = found[picture_bytes(int(name[0]))]
        assert (example.captions, example.split) == (TRUTH[name], SPLITS[name])


@pytest.mark.parametrize("orient", ["columns", "split", "index", "records", "table"])
def test_each_of_pandass_json_layouts_is_read(folder, capsys, orient):
    pd.DataFrame({"image": list(SAID), "caption": SAID.values()}).to_json("a.json", orient=orient)
    assert score(capsys, "a.json") == CIDER


def test_flagged_captions_and_repeated_lists_count_as_their_own_tools_count_them(folder, capsys):
    junk = [{"image": file, "caption": "Quality issues", "is_precanned": True} for file in TRUTH]
    flagged = save(folder / "a.csv", junk + rows_with(lambda _: {"is_precanned": False}))
    repeated = [
        {"image": n, "caption_str": t, "reference_strs": TRUTH[n]} for n in TRUTH for t in TRUTH[n]
    ]
    assert captions(flagged) == captions(save(folder / "a.jsonl", repeated)) == TRUTH


def test_rows_that_a_sampler_repeats_count_once(folder, capsys):
    rows = [{"image_id": file, "caption": SAID[file]} for file in SAID]
    assert score(capsys, save(folder / "a.jsonl", rows + rows[:5])) == CIDER


def test_a_number_with_a_language_is_no_part_of_a_name(folder):
    lines = (f"{n}#enc#{k} {text}" for n in TRUTH for k, text in enumerate(TRUTH[n]))
    (folder / "a.caption.txt").write_text("\n".join(lines))
    assert captions(folder) == TRUTH


@pytest.mark.parametrize("header", ["", "url,caption\n"])
def test_addresses_are_to_be_downloaded_unless_their_pictures_are_there(folder, capsys, header):
    text = "".join(f"https://example.com/a/{n},{SAID[n]}\n" for n in SAID)
    (folder / "a.csv").write_text(header + text)
    assert len(captions(folder)) == 8
    (folder / "a.csv").write_text(header + text.replace(".jpg", "x?w=600"))
    assert "download them first" in command(capsys, "check", folder, fails=True).out


@pytest.mark.parametrize("plain_lines", [0, 20_000])
def test_western_text_is_read_and_other_code_pages_are_asked_for(tmp_path, plain_lines):
    def read(text, encoding, named=None, plain_lines=plain_lines):
        text = "1.jpg,a dog runs\n" * plain_lines + f"2.jpg,{text}\n"
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return read_text(tmp_path / "a.csv", Reading(encoding=named)) == text

    for text in (
        "un niño pequeño",
        "a man\u2019s café",
        "più bella è",
        "die Straße",
    ):
        for encoding in ("cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
            assert read(text, encoding), (text, encoding)
    for text, encoding in (
        ("pes běží", "cp1250"),
        ("żółty łabędź", "cp1250"),
        ("犬が走る", "cp932"),
    ):
        with pytest.raises(CapswitchError, match=r"data\.encoding"):
            read(text, encoding, plain_lines=0)
        assert read(text, encoding, named=encoding)


def test_check_warns_of_recalled_captions_and_of_equal_references(folder, capsys):
    same = {"0.jpg": "a dog runs", "4.jpg": "A dog runs.", "2.jpg": "a dog runs"}
    save(
        folder / "a.csv",
        [{"image": n, "text": same.get(n, SAID[n]), "set": SPLITS[n]} for n in SAID],
    )
    said = " ".join(command_json(capsys, "check", folder, *ANY_WORD)["warnings"])
    assert "2 of 2 test captions stand verbatim in training" in said
    assert re.search(r"2 test images have the same references.*at most 50\.0%", said)


def test_a_dangling_link_is_listed_among_the_other_faults(folder, capsys):
    (folder / "0.jpg").unlink()
    (folder / "0.jpg").symlink_to("gone.jpg")
    (folder / "1.jpg").unlink()
    (folder / "a.csv").write_text(PLAIN)
    said = command(capsys, "check", folder, *ANY_WORD, fails=True).out
    assert "0.jpg (a dangling link to gone.jpg)" in said
    assert "lacks 1.jpg" in said


def test_a_broken_picture_stops_only_a_study_that_needs_it(folder, capsys, tmp_path):
    name = "COCO_train2014_000000167126.jpg"
    (folder / name).write_bytes((folder / "0.jpg").read_bytes()[:-20])
    (folder / "a.csv").write_text(f"{PLAIN}{name},a broken picture\n")
    assert name in command(capsys, "check", folder, *ANY_WORD, fails=True).out
    assert command_json(capsys, "check", folder, "--preset", "coco", *ANY_WORD)["images"] == 8
    (tmp_path / "features").mkdir()
    for file in (*TRUTH, name):
        np.save(tmp_path / "features" / file[:-4], np.ones((2, 3), np.float32))
    assert (
        command_json(capsys, "check", folder, "--set=features.path=features", *ANY_WORD)["images"]
        == 9
    )


def test_bleu_1_to_4_are_pycocoevalcaps():
    truth = {n: [text.lower().rstrip(".") for text in TRUTH[n][:1]] for n in TRUTH}
    theirs, _ = Bleu(4).compute_score(truth, {n: [SAID[n]] for n in SAID}, verbose=0)
    ours = capswitch.score(SAID, truth, metrics=[f"bleu_{n}" for n in (1, 2, 3, 4)])
    for order, value in enumerate(theirs, start=1):
        for end in ("", "_low", "_high"):  # all images score alike
            assert ours[f"bleu_{order}{end}"] == pytest.approx(100 * value)


def test_an_accent_that_is_stored_apart_scores_as_one_that_is_not():
    truth = {1: ["a caf\u00e9 dog"], 2: ["a cat"]}
    said = {1: "a cafe\u0301 dog", 2: "a cat"}
    assert capswitch.score(said, truth, metrics="rouge_l")["rouge_l"] == 100


@pytest.mark.parametrize(
    "other",
    [
        {"gen_model": "llava 1.5 large"},
        {"generated_by": "a large model"},
        {"output_dir": "my first runs"},
        {"generation_config": {"decoding": "beam"}},
        {"reference": "Smith et al. 2019"},
    ],
    ids=str,
)
def test_a_field_about_the_captions_is_never_taken_for_them(folder, capsys, other):
    path = save(folder / "a.jsonl", [{"image": n, "caption": SAID[n], **other} for n in SAID])
    assert score(capsys, path) == CIDER
    assert captions(path) == {file: [SAID[file]] for file in SAID}


def test_one_answer_that_is_null_spoils_no_other(folder, capsys):
    def answer(name):
        message = {"role": "assistant", "content": None if name == "0.jpg" else SAID[name]}
        return {"model": "m", "choices": [{"message": message, "finish_reason": "stop"}]}

    path = save(folder / "a.jsonl", [{"custom_id": n, "response": answer(n)} for n in SAID])
    assert (
        score(capsys, path)
        == capswitch.score(SAID | {"0.jpg": ""}, TRUTH, metrics="cider")["cider"]
    )


def test_a_systems_file_does_not_win_a_folder(folder, capsys):
    (folder / "annotations.csv").write_text(PLAIN)
    (folder / "generated_captions.json").write_text(json.dumps(SAID))
    said = command(capsys, "check", folder, fails=True).out
    assert re.search("generated_captions.json and .*annotations.csv", said)


def test_lists_of_splits_drop_no_reference_and_an_unusable_one_is_named(folder, capsys):
    (folder.parent / "train.txt").write_text("0.jpg\n1.jpg")
    (folder.parent / "val.txt").write_text("1.jpg")
    assert (
        score(capsys, save(folder / "a.csv", [{"id": n, "text": SAID[n]} for n in SAID])) == CIDER
    )
    (folder / "train_test_split.txt").write_text("101 1\n102 0\n")
    assert "train_test_split.txt" in command(capsys, "check", folder, fails=True).out
