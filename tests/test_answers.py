"""Only a model's answer counts as its caption, and an error's text or a label is none."""

import json
import re
import shlex
import warnings

import pandas as pd
import pytest

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.readers.caption_files import json_entries
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source

from helpers import command, command_json, write_pictures

THINGS = ["dog", "cat", "boy", "bus", "cook", "boat", "bird", "horse"]
ANSWERS = {f"{n}.jpg": f"A {thing} on a beach." for n, thing in enumerate(THINGS)}
TRUTH = {
    f"{n}.jpg": [f"A {thing} on a wet beach.", f"One {thing}"] for n, thing in enumerate(THINGS)
}
ASK = "Describe the image."


def cider(captions, references=TRUTH, **options):
    with warnings.catch_warnings(action="ignore"):
        return capswitch.score(captions, references, metrics="cider", **options)["cider"]


def read(texts, of_system=True, **columns):
    """Return the captions as they are read, and the warnings."""
    reading = Reading(of_system=of_system, needs_splits=False)
    records = [{"image": f"{n}.jpg", "caption": text, **columns} for n, text in enumerate(texts)]
    entries = json_entries(records, "a.json", reading)
    return [text for entry in entries for text in entry.captions], reading.warnings


def wrapped(form):
    return [form.replace("{}", answer) for answer in ANSWERS.values()]


WRAPPERS = [
    f"User: {ASK}\nAssistant: {{}}",
    f"User:\n\n\n\n{ASK}\nAssistant: {{}}<end_of_utterance>",
    f"<|im_start|>User:<image>{ASK}<end_of_utterance>\nAssistant: {{}}<end_of_utterance>",
    f"USER: <image>\n{ASK} ASSISTANT: {{}}</s>",
    f"ER:  \n{ASK} ASSISTANT: {{}}",
    f"A chat between a curious human and an assistant. USER: <image> {ASK} ASSISTANT: {{}}",
    "<s> [INST] <image>\nWhat is shown [/INST] {} </s>",
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n<|vision_start|><|image_pad|>"
    f"{ASK}<|im_end|>\n<|im_start|>assistant\n{{}}<|im_end|>\n<|endoftext|>",
    f"system\nYou are a helpful assistant.\nuser\n{ASK}\nassistant\n{{}}",
    f"user\n\n{ASK}assistant\n\n{{}}",
    f"user\n{ASK}\nmodel\n{{}}",
    f"<bos><start_of_turn>user\n{ASK}<end_of_turn>\n<start_of_turn>model\n{{}}<end_of_turn>",
    f"<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{ASK}<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
    f"<|user|>\n<|image_1|>\n{ASK}<|end|>\n<|assistant|>\n{{}}<|end|>",
    f"### Human: {ASK} ### Assistant: {{}}",
    "Question: what is this? Answer: {}",
    "assistant\n{}",
    "<think>\nIt has sand. Answer: no.\n</think>\n\n{}",
    "It has sand.\n</think>\n\n{}",
    "<think>Sand.</think><answer>{}</answer>",
    f"user\n{ASK}\nassistant\n<think>\n\n</think>\n\n{{}}<|im_end|>",
    '<think>Sand.</think>{"caption": "{}"}',
    "</s><s>{}</s><pad><pad>",
    "<|endoftext|>{}<|endoftext|><|endoftext|>",
    "[CLS] {} [SEP] [PAD]",
    "<start> {} <end>",
    "startseq {} endseq",
    "\x1b[32m{}\x1b[0m",
    "{}<loc_12><loc_900>",
    "{}<\uff5cend\u2581of\u2581sentence\uff5c>",
]


@pytest.mark.parametrize("of_system", [True, False])
@pytest.mark.parametrize("form", WRAPPERS)
def test_the_answer_is_read_and_the_user_is_told_once(form, of_system):
    captions, (warning,) = read(wrapped(form), of_system)
    assert captions == list(ANSWERS.values())
    assert re.match(r"a\.json: removed .* from 8 of its 8 captions", warning)


@pytest.mark.parametrize(
    "form", [WRAPPERS[0], WRAPPERS[3], "<think>Sand.</think> {}", "Sand.</think>{}", "{}</s>"]
)
def test_one_wrapped_caption_among_plain_ones_gives_its_answer(form):
    answers = list(ANSWERS.values())
    assert read([wrapped(form)[0], *answers[1:]])[0] == answers


@pytest.mark.parametrize("prompt", ["Was zeigt das Bild", "<image>\nIn one line, please", ASK])
def test_a_prompt_column_is_taken_off_the_answers(prompt):
    echo = prompt.replace("<image>", "").lower()
    assert read(wrapped(f"{echo} {{}}"), prompt=prompt)[0] == list(ANSWERS.values())


def test_a_caption_that_extends_the_prompt_of_its_picture_stays_in_a_data_set():
    texts = wrapped("Oil on canvas. {}")
    assert read(texts, of_system=False, prompt="Oil on canvas.") == (texts, [])


LOOK_ALIKES = [
    'A sign that says "User: admin"',
    "A sign that says User: admin",
    'A screen shows "User: hi. Assistant: hello"',
    "A chef and his assistant: both smile",
    "A badge that reads ASSISTANT: Jane",
    "a <b> tag",
    "an <image> tag in an editor",
    "a key marked <end>",
    "[Start] button on a screen",
    "“<s>struck</s>” on a page",
    "Timeout: a coach talks to players",
    "a poster with <think> on it",
    "a slide with <think> and </think> tags",
    "a terminal shows <|endoftext|> in green",
    "<unk> with a UNK and a <unk>",
    "[UNK] on a table",
    "<PERSON> at a party",
    "What a beautiful picture! A dog jumps.",
    "User manual on a desk",
    "Error message on a screen",
    "Error 404 page on a laptop",
    "Failed jump over a fence",
    "Error bars: one for each group",
    "“Error: 404” on a screen",
    "#1 fan at a match",
    "null",
    "NA",
    "Sign('STOP') on a pole",
    'Sign("STOP"), red, on a pole (left)',
    "Man(age=30) walks a dog",
    "['OPEN'] on a door, \"CLOSED\" on another",
    '{"name": "Bob"} written on a whiteboard',
    "[1 2 3] on three blocks",
    "a screen that shows dtype: object",
]


@pytest.mark.parametrize("of_system", [True, False])
@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_a_real_caption_that_looks_alike_stays(text, of_system):
    texts = [text, *ANSWERS.values()]
    assert read(texts, of_system) == (texts, [])


@pytest.mark.parametrize(
    "form", ["a photo of {}", "<unk> {}", 'A sign says "User: hi". {}', "a <b> tag near {}"]
)
def test_an_opening_that_is_part_of_the_captions_stays(form):
    texts = [text.replace(". A", ", a") for text in wrapped(form)]
    assert read(texts) == (texts, [])


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("<think>\nIt may be this: {}", "<think> block that no answer follows"),
        ("<think>\nSand. Answer: {}", "<think> block that no answer follows"),
        ("<think>{}</think>", "<think> block that no answer follows"),
        ("[INST] {}", "prompt without an answer"),
        (f"User: {ASK}\nAssistant: {{}}\nUser: More.\nAssistant: Sand.", "goes on after"),
        ("[CLS] what is it [SEP] {} [SEP]", "special token between two texts"),
        ("describe the image {}", "a column 'prompt'"),
        (f"{ASK} {{}}", "a column 'prompt'"),
        (f"<image>{ASK} Be brief.\n{{}}", "a column 'prompt'"),
        ("caption en\n{}", "a column 'prompt'"),
        ("What is in this picture?{}", "a column 'prompt'"),
        ("<s>struck</s> text: {}", "special token between two texts"),
    ],
)
def test_an_answer_that_is_not_clear_stops(form, cause):
    for of_system in (True, False):
        with pytest.raises(CapswitchError, match=f"8 of 8 captions hold .*{cause}"):
            read(wrapped(form), of_system)


def test_reasoning_that_was_cut_before_its_only_tag_stops():
    texts = [*wrapped("Sand.\n</think>\n{}"), "Let me look. There is sand, and there may be a dog"]
    with pytest.raises(CapswitchError, match="1 of 9 captions hold a <think> block"):
        read(texts)


@pytest.mark.parametrize("form", ["Beschreibe das Bild. {}", "<OD>{}", "Caption: {}", "sos {} eos"])
def test_an_unknown_opening_is_asked_about_and_can_be_kept(form):
    captions = dict(zip(ANSWERS, wrapped(form), strict=True))
    with pytest.raises(CapswitchError, match=r"every caption has.*columns\.caption.*'caption'"):
        cider(captions)
    assert 0 < cider(captions, choices={"captions.columns.caption": "caption"}) < cider(ANSWERS)


def write_references(folder, shape, form):
    """Write TRUTH's first captions, each in the form, and return the path to give."""
    texts = {name: form.replace("{}", TRUTH[name][0]) for name in TRUTH}
    write_pictures(folder, TRUTH)
    if shape == "sidecars":
        for name, text in texts.items():
            (folder / name).with_suffix(".txt").write_text(text)
        return folder
    if shape in ("csv", "xlsx"):
        frame = pd.DataFrame({"image": list(texts), "caption": list(texts.values())})
        (frame.to_csv if shape == "csv" else frame.to_excel)(folder / f"a.{shape}", index=False)
        return folder
    if shape == "coco":
        document = {
            "images": [{"id": name, "file_name": name} for name in texts],
            "annotations": [{"image_id": name, "caption": texts[name]} for name in texts],
        }
    else:
        sentences = {name: [{"raw": text, "tokens": text.split()}] for name, text in texts.items()}
        document = {"images": [{"filename": n, "sentences": sentences[n]} for n in texts]}
    (folder / "a.json").write_text(json.dumps(document))
    return folder


SHAPES = ["coco", "karpathy", "csv", "xlsx", "sidecars"]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("form", [WRAPPERS[0], "<think>\nSand.\n</think>\n{}", "<start> {} <end>"])
def test_references_and_training_data_give_their_answers_in_every_format(tmp_path, shape, form):
    path = write_references(tmp_path, shape, form)
    firsts = {name: TRUTH[name][:1] for name in TRUTH}
    assert {tuple(n.captions) for n in Source.find(path).entries(Reading())} == {
        tuple(captions) for captions in firsts.values()
    }
    assert cider(ANSWERS, path) == cider(ANSWERS, firsts)


def test_supplied_tokens_lose_their_start_and_end():
    sentence = {"raw": "A dog runs.", "tokens": ["<start>", "a", "dog", "runs", "<end>"]}
    document = {"images": [{"filename": "0.jpg", "sentences": [sentence]}]}
    (entry,) = json_entries(document, "a.json", Reading())
    assert entry.tokenized == {"A dog runs.": "a dog runs"}


def test_flickr30k_entities_marks_are_no_words():
    marked = "[/EN#1/people/other A man] holds [/EN#0/notvisual it] on [/EN#22/scene a beach] ."
    assert read([marked], of_system=False)[0] == ["A man holds it on a beach ."]


def test_each_sample_of_a_set_gives_its_answer():
    assert read([wrapped(WRAPPERS[3])[:3]])[0] == list(ANSWERS.values())[:3]


@pytest.mark.parametrize(
    "failure",
    [
        "[ERROR]",
        "[error] timeout",
        "ERROR",
        "[NO RESPONSE]",
        "API call failed",
        "Failed to obtain answer via API.",
        "Error: 429 Too Many Requests",
        "Error code: 429 - {'error': {'message': 'Slow down'}}",
        "Error processing image 3.jpg",
        "openai.RateLimitError: slow down",
        'Traceback (most recent call last):\n  File "a.py", line 1',
        "CUDA out of memory. Tried to allocate 2 GiB",
        "<s>[ERROR]</s>",
        "#N/A",
        "nan",
        "None",
        "HTTPSConnectionPool(host='a', port=443): Read timed out.",
        "#NAME?",
        "#VALUE!",
        "#WERT!",
        {"error": {"message": "The server is busy"}},
    ],
    ids=str,
)
def test_an_errors_text_is_counted_and_quoted(failure):
    quote = re.escape(failure[:5] if isinstance(failure, str) else "Error")
    message = rf"2 of 8 captions hold an error's text: .{quote}.*\(2\).*1\.jpg, 5\.jpg"
    captions = [
        {"image_id": name, "caption": failure if name in ("1.jpg", "5.jpg") else text}
        for name, text in ANSWERS.items()
    ]
    with pytest.raises(CapswitchError, match=message):
        cider(captions)
    with pytest.raises(CapswitchError, match=message):
        cider(ANSWERS, captions)


def test_each_way_to_go_on_after_a_failure_works(tmp_path, capsys):
    (tmp_path / "truth.json").write_text(json.dumps(TRUTH))

    def score(first_row, fails=False):
        rows = [f"{name},{text}" for name, text in list(ANSWERS.items())[1:]]
        (tmp_path / "a.csv").write_text("\n".join(["image,prediction", first_row, *rows]))
        asked = ["score", tmp_path / "a.csv", "--references", tmp_path / "truth.json", "--json"]
        printed = command(capsys, *asked, "--metrics=cider", fails=fails)
        return printed.err if fails else json.loads(printed.out)

    assert re.search("quotation marks.*empty them.*delete those rows", score("0.jpg,#N/A", True))
    assert score("0.jpg,")["cider"] == cider(ANSWERS | {"0.jpg": ""})
    assert score("0.jpg,“#N/A”")["images"] == 8
    assert score("")["images"] == 7


@pytest.mark.parametrize("shape", SHAPES)
def test_an_errors_text_stops_training_in_every_format(tmp_path, capsys, shape):
    path = write_references(tmp_path, shape, "#N/A")
    printed = command(capsys, "check", path, fails=True).out
    assert "8 of 8 captions hold an error's text: '#N/A' (8)" in printed


def test_skip_faulty_leaves_an_errors_text_out_of_training(tmp_path, capsys):
    write_pictures(tmp_path, TRUTH)
    rows = [f"{name},{text}" for name in TRUTH for text in TRUTH[name]]
    (tmp_path / "a.csv").write_text("\n".join(["image,caption", "0.jpg,#NAME?", *rows]))
    asked = ["check", tmp_path, "--set=vocabulary.min_count=1"]
    assert "data.skip_faulty" in command(capsys, *asked, fails=True).out
    assert command_json(capsys, *asked, "--set=data.skip_faulty=true")["captions"] == 16


@pytest.mark.parametrize("header", ["projection", "label", "caption", "prediction"])
@pytest.mark.parametrize("labels", [["Frontal", "Lateral"], ["No finding", "Pleural effusion"]])
def test_a_column_of_labels_stops_unless_it_is_named(tmp_path, capsys, header, labels):
    write_pictures(tmp_path, TRUTH)
    table = tmp_path / "a.csv"
    pd.DataFrame({"image": list(TRUTH), header: labels * 4}).to_csv(table, index=False)
    asked = ["check", table, "--set=vocabulary.min_count=1"]
    assert f"'{header}' holds labels" in command(capsys, *asked, fails=True).out
    assert command_json(capsys, *asked, f"--set=data.columns.caption={header}")["captions"] == 8
    asked = ["score", table, "--references", table, "--metrics=rouge_l"]
    for _ in ("references", "captions"):
        advice = re.search(r"--set \S+=VALUE", command(capsys, *asked, fails=True).err)[0]
        asked += shlex.split(advice.replace("VALUE", header))
    assert command_json(capsys, *asked)["rouge_l"] == 100


def test_a_system_that_repeats_one_sentence_is_scored():
    assert cider(dict.fromkeys(TRUTH, "A dog on a beach.")) > 0
