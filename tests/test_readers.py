import json
import random
from collections import Counter

import pytest

from capswitch.core.errors import CapswitchError
from capswitch.data.assembly import assemble
from capswitch.data.corpus import Corpus
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source
from capswitch.data.scenes import write_scenes
from capswitch.data.tokens import tokenize, tokenize_characters
from capswitch.data.vocabulary import Vocabulary

from helpers import example

CAPTIONS = "Flickr8k.token.txt"
FLICKR8K_SPLITS = [f"Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test")]
SPLITS = ["train", "restval", "val", "val", "test", "test"]


def read(source, needs_images=False):
    reading = Reading()
    corpus, *_ = assemble(source, reading, needs_images=needs_images)
    if reading.faults:
        raise CapswitchError("\n".join(reading.faults))
    return corpus


def karpathy(folder, change=lambda images: None):
    images = [
        {
            "filepath": "val2014",
            "filename": f"{n}.jpg",
            "imgid": n,
            "cocoid": 100 + n,
            "split": split,
            "sentences": [{"raw": "A Café's T-shirt.", "tokens": ["A", "Café", "tshirt"]}],
        }
        for n, split in enumerate(SPLITS)
    ]
    change(images)
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images}))
    return Source.find(folder)


def flickr(folder, encoding="utf-8", newline="\n"):
    files = {
        CAPTIONS: [
            f"{n}.jpg#{k}\tA café\u2028dog , number {k} ." for n in range(7) for k in (0, 1)
        ],
        **{name: [f"{2 * n}.jpg", f"{2 * n + 1}.jpg"] for n, name in enumerate(FLICKR8K_SPLITS)},
    }
    folder.mkdir(exist_ok=True)
    for name, lines in files.items():
        text = newline.join([*lines, "", ""])
        (folder / name).write_bytes(
            text.replace("\u2028", " " if encoding == "cp1252" else "\u2028").encode(encoding)
        )
    return Source.find(folder)


def test_real_flickr8k_is_read_despite_its_stray_key_and_unsplit_images(real_data):
    corpus = read(Source.find(real_data / "flickr8k"), needs_images=True)
    assert Counter(each.split for each in corpus.examples) == {
        "train": 6000,
        "val": 1000,
        "test": 1000,
    }
    assert {len(each.captions) for each in corpus.examples} == {5}
    assert len(Vocabulary.build(corpus, 5)) == 2538


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_flickr8k_files_saved_anywhere_give_the_same_words(tmp_path, encoding, newline):
    flickr(tmp_path / "Flickr8k_text", encoding, newline)
    examples = read(Source.find(tmp_path)).examples
    assert [each.id for each in examples] == list("012345")
    assert examples[0].tokenized == ["a café dog number 0", "a café dog number 1"]


def test_a_spreadsheets_quotes_and_a_keys_case_lose_no_caption(tmp_path):
    source = flickr(tmp_path)
    with (tmp_path / CAPTIONS).open("a") as file:
        file.write('"0.JPG#2"\t"One more"\n')
    assert read(source).examples[0].tokenized[2] == "one more"


def test_a_broken_flickr8k_line_is_named(tmp_path):
    source = flickr(tmp_path)
    with (tmp_path / CAPTIONS).open("a") as file:
        file.write("no key here\n")
    source.entries(reading := Reading())
    assert "token.txt, line 16: the caption is empty" in reading.warnings[0]


def test_karpathy_json_merges_restval_and_lowers_supplied_tokens(tmp_path):
    examples = read(karpathy(tmp_path)).examples
    assert [each.split for each in examples[:3]] == ["train", "train", "val"]
    assert (examples[0].id, examples[0].file) == ("100", "val2014/0.jpg")
    assert examples[0].tokenized == ["a café tshirt"]
    flickr_style = karpathy(tmp_path, lambda images: [each.pop("cocoid") for each in images])
    assert read(flickr_style).examples[0].id == "0"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images: images[1].update(split="x"), r"images\[1\]: the split is 'x'"),
        (lambda images: images[2].update(sentences=[7]), r"images\[2\]: .* is numbers"),
        (lambda images: images[2].update(sentences=[]), r"no caption for val2014/2\.jpg"),
        (lambda images: images[2].update(sentences=[{"raw": "..."}]), "without words"),
        (lambda images: images[4].update(cocoid=100), r"in two splits: val2014/0\.jpg"),
        (lambda images: images[3].update(cocoid=float("nan")), r"images\[3\]: 'cocoid' is nan"),
        (lambda images: images[3].update(cocoid=100.0), "in two splits"),
        (lambda images: images.pop(), "fewer than 2 images in test"),
    ],
)
def test_faults_in_karpathy_json_are_named(tmp_path, change, message):
    with pytest.raises(CapswitchError, match=message):
        read(karpathy(tmp_path, change))


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A man's T-shirt, -- (red).", ["a", "man", "'s", "t-shirt", "red"]),
        ("the dog 's 'sit' o\u2019clock", ["the", "dog", "'s", "sit", "o'clock"]),
        ("Cafe\u0301 Собака", ["café", "собака"]),
        ("कुत्ता दौड़ता", ["कुत्ता", "दौड़ता"]),
    ],
)
def test_tokens(caption, words):
    assert tokenize(caption) == words


def test_a_script_without_spaces_is_cut_into_characters():
    assert tokenize_characters("一只狗在跑。") == list("一只狗在跑")


def test_tokenizing_twice_changes_nothing():
    chance = random.Random(0)
    for _ in range(2000):
        words = tokenize("".join(chance.choices("aSsé1 -'.\u2028", k=12)))
        assert tokenize(" ".join(words)) == words


def test_the_two_vocabulary_rules():
    corpus = Corpus(
        [example(0, "five " * 5 + "four " * 4), example(1, "four four held", split="test")]
    )
    assert Vocabulary.build(corpus, 5).words == ["five", "UNK"]
    assert Vocabulary.build(corpus, 5, "toolkit").words == ["four", "UNK"]
    assert Vocabulary.build(corpus, 5).encode("five held") == [1, 2]


def test_a_count_that_drops_no_word_makes_no_unk():
    vocabulary = Vocabulary.build(Corpus([example(0, "a dog")]), 1)
    assert (vocabulary.words, vocabulary.unknown) == (["a", "dog"], None)
    assert vocabulary.decode(vocabulary.encode("a new dog")) == "a dog"


def test_scenes_are_repeatable_image_files_with_a_long_tail(tmp_path):
    for name in ("first", "second"):
        write_scenes(tmp_path / name, {"train": 300, "val": 2, "test": 2}, seed=0)
    source = Source.find(tmp_path / "first")
    corpus = read(source)
    for file in ["dataset_scenes.json", *source.image_files()]:
        assert (tmp_path / "first" / file).read_bytes() == (tmp_path / "second" / file).read_bytes()
    counts = sorted(Counter(corpus.words("train")).values())
    assert sum(counts[: len(counts) // 2]) < 0.1 * sum(counts)
