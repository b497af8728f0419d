"""`capswitch score` without references, and the metric `bags`."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import capswitch
from capswitch.api.workspace import preset_params
from capswitch.metrics import bags
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.retrieval import normalize
from capswitch.metrics.uncertainty import interval

from helpers import command, command_json, example, write_pictures
from pretrained_models import WORDS, save_random

NAMES = [f"{number}.png" for number in range(12)]
CAPTIONS = {name: f"a {WORDS[n]} {WORDS[n - 5]}" for n, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return str(save_random("clip", tmp_path_factory.mktemp("judge")))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    write_pictures(tmp_path / "photos", NAMES)
    return tmp_path / "photos"


@pytest.fixture
def score(photos, judge):
    def run(captions=CAPTIONS, references=None, bags=None, **options):
        if bags is not None:
            options["bags"] = photos.with_name("bags.json")
            options["bags"].write_text(bags if isinstance(bags, str) else json.dumps(bags))
        return capswitch.score(captions, references, images=photos, judge_model=judge, **options)

    return run


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_two_files_are_scored_and_compared_by_their_pictures_alone(photos, judge, capsys):
    for name, captions in {"same": dict.fromkeys(NAMES, "a dog"), "mine": CAPTIONS}.items():
        records = [
            {"image_id": file.removesuffix(".png"), "file": f"photos/{file}", "caption": text}
            for file, text in captions.items()
        ]
        write_lines(photos.with_name(f"{name}.jsonl"), records)
    asked = ["score", "same.jsonl", "mine.jsonl", "--images", "photos", "--judge-model", judge]
    same, mine = command_json(capsys, *asked).values()
    # One caption for all finds one picture of all, and one in each bag.
    assert same["judge_r_at_1"] == pytest.approx(100 / 12)
    assert same["bag_r_at_1"] == same["bag_r_at_1_low"] == same["bag_r_at_1_high"] == 20
    assert (same["duplicates"], mine["duplicates"]) == (pytest.approx(100 * 11 / 12), 0)
    assert (same["length"], mine["length"]) == (2, 3)
    assert mine["duplicates_p"] < 0.01
    assert mine["bag_r_at_1_p"] >= 0.4  # two bags prove nothing
    assert "|bags:2x5@" in mine["bag_r_at_1_signature"]
    assert "cider" not in mine
    assert "bag_r_at_1" in command(capsys, *asked).out


def test_the_test_of_duplicates_does_not_depend_on_the_order_of_the_images():
    captions = ["a dog", "a cat", "a dog", "a dog", "a cow", "a cat"]
    assert sum(bags.repeats(captions)) == pytest.approx(len(captions) - len(set(captions)))
    assert bags.repeats(captions[::-1]) == bags.repeats(captions)[::-1]


def test_a_study_with_the_judge_may_put_bags_into_its_own_table():
    settings = ["evaluate.metrics=[judge]", "report.table.columns=[bag_r_at_1, duplicates]"]
    assert "[bag_r_at_1, duplicates]" in preset_params("smoke", settings)
    with pytest.raises(capswitch.CapswitchError, match="for bag_r_at_1, add bags"):
        preset_params("smoke", settings[1:])


def test_given_bags_score_as_the_models_own_logits_do(score, photos, judge):
    given = [[0, 5, 7], [11, 2, 3, 8], [1, 10]]
    text = transformers.BertTokenizer.from_pretrained(judge)(
        list(CAPTIONS.values()), return_tensors="pt"
    )
    processor = transformers.CLIPImageProcessorPil.from_pretrained(judge)
    pixels = processor([Image.open(photos / name) for name in NAMES], return_tensors="pt")
    with torch.no_grad():
        logits = transformers.CLIPModel.from_pretrained(judge)(**text, **pixels).logits_per_text
    found = sum(bag[logits[n, bag].argmax()] == n for bag in given for n in bag)
    assert 0 < found < 9
    assert score(bags=given)["bag_r_at_1"] == pytest.approx(100 * found / 9)
    references = {name: ["a dog"] for name in NAMES}
    with_references = score(references=references, bags=given, metrics="surface")
    assert with_references["bag_r_at_1"] == pytest.approx(100 * found / 9)


def test_an_interval_resamples_whole_bags(monkeypatch):
    class Judge:
        """In every other bag of five, each caption finds its picture. In the rest, none does."""

        label = "judge"

        def __init__(self, *_):
            pass

        def embed_images(self, ids, paths):
            return np.eye(200, dtype=np.float32)

        def embed_captions(self, captions):
            return np.eye(200)[[n - n % 5 + (n + n // 5 % 2) % 5 for n in range(200)]]

    monkeypatch.setattr(bags, "PretrainedImageText", Judge)
    captions = [f"picture {n}" for n in range(200)]
    given = np.arange(200).reshape(40, 5).tolist()
    evaluation = Evaluation([example(n, "a dog") for n in range(200)], bags=given)
    (columns,) = bags.bags(evaluation, [System(captions, captions)])
    # By the binomial distribution of 40 bags. That of 200 pictures gives 43 to 57.
    assert columns["bag_r_at_1"].value == 50
    assert interval([columns["bag_r_at_1"]]) == pytest.approx((35, 65), abs=2.5)


def test_bags_hold_look_alikes_in_any_order_and_no_copies():
    rng = np.random.default_rng(0)
    kinds = np.arange(500) % 100
    vectors = normalize(rng.normal(size=(100, 32))[kinds] + 0.1 * rng.normal(size=(500, 32)))
    with_copies = np.concatenate([vectors, vectors[:300]])
    expected = {frozenset(range(kind, 500, 100)) for kind in range(100)}
    assert set(map(frozenset, bags.find_bags(with_copies))) == expected

    scattered, order = normalize(rng.normal(size=(203, 8))), rng.permutation(203)
    shuffled = {frozenset(order[bag]) for bag in bags.find_bags(scattered[order])}
    assert shuffled == set(map(frozenset, bags.find_bags(scattered)))


def test_a_tiny_folder_is_one_bag_without_an_interval_and_one_picture_is_none(score, photos):
    for name in NAMES[3:]:
        (photos / name).unlink()
    scores = score(dict.fromkeys(NAMES[:3], "a dog"))
    assert scores["bag_r_at_1"] == pytest.approx(100 / 3)
    assert "bag_r_at_1_low" not in scores

    for name in NAMES[1:3]:
        shutil.copy(photos / NAMES[0], photos / name)
    with pytest.warns(UserWarning) as said:
        scores = score(dict.fromkeys(NAMES[:3], "a dog"))
    assert (scores["bag_r_at_1"], scores["length"]) == (None, 2)
    assert "2 pictures are exact copies" in str(said[0].message)
    assert "two or more different pictures" in str(said[1].message)


@pytest.mark.parametrize("prefix", ["", "photos/", "/moved/from/photos/", "photos\\"])
def test_pictures_of_one_name_in_subfolders_stay_apart(score, photos, prefix):
    expected = score()
    paths = ["1.png", "1.jpg", *(f"{folder}/1.png" for folder in "abcdefgh"), "a/a/1.png", "x/y"]
    for name, path in zip(NAMES, paths, strict=True):
        (photos.with_name("new") / path).parent.mkdir(parents=True, exist_ok=True)
        (photos / name).rename(photos.with_name("new") / path)
    photos.with_name("new").replace(photos)
    captions = zip(paths, CAPTIONS.values(), strict=True)
    scores = score([{"image_id": n, "file": prefix + n, "caption": text} for n, text in captions])
    for key in ("images", "judge_cosine", "bag_r_at_1", "judge_r_at_1_signature"):
        assert scores[key] == pytest.approx(expected[key])


def test_other_pictures_give_another_signature(score, photos):
    before = score(metrics="surface")["length_signature"]
    Image.new("RGB", (9, 9), "pink").save(photos / NAMES[0])
    assert score(metrics="surface")["length_signature"] != before


def test_what_needs_references_is_refused_before_any_work(score):
    with pytest.raises(capswitch.CapswitchError, match=r"cider, oor cannot .* --references"):
        score("no such file", metrics=["judge", "cider", "oor"])
    with pytest.raises(capswitch.CapswitchError, match="Keep one caption for each picture"):
        score({name: ["a dog", "a cat"] for name in NAMES})
    with pytest.raises(capswitch.CapswitchError, match="--images, or people's captions"):
        capswitch.score(CAPTIONS)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("[[1, 2], [3", "not valid JSON"),
        ({"3": [[1, 2]]}, "holds no bags"),
        ([1, 2, 3], "bag 1: 1 is no list of ids"),
        ([[1, 2], [3, None]], "bag 2: .* no list of ids"),
        ([[1, 2], [3]], "bag 2: give it two or more"),
        ([[1, 2], ["2.png", 3]], "lists 2.png more than once"),
        ([[1, 99], [98, 2]], "not among those scored: 99, 98"),
    ],
)
def test_a_faulty_file_of_bags_is_refused(score, given, said):
    with pytest.raises(capswitch.CapswitchError, match=said):
        score(bags=given)


def test_a_bag_that_lacks_an_image_is_left_out_whole(score):
    with pytest.warns(UserWarning, match="1 of 3 bags are left out.*: 99"):
        scores = score(bags=[[1, 2.0], ["3", "4.png"], [5, 6, 99]])
    assert "|bags:2x2@" in scores["bag_r_at_1_signature"]
