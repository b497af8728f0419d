"""The human study's tools. All ratings here are generated."""

import json
import random

import pytest
from scipy import stats

from helpers import command, command_json, write_pictures


@pytest.fixture
def page(tmp_path, capsys):
    write_pictures(tmp_path / "images", [f"{n}.png" for n in range(12)])
    for name, caption in (("plain_rl", "a dog"), ("our_wft", "</script><b>a pug")):
        results = [{"image_id": n, "caption": caption} for n in range(12)]
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
    files = [tmp_path / "plain_rl.json", tmp_path / "our_wft.json"]
    options = ["--images", tmp_path / "images", "--out", tmp_path / "page", "--count", 10]
    command(capsys, "ratings", "export", *files, *options)
    assert "has a key" in command(capsys, "ratings", "export", *files, *options, fails=True).err
    return tmp_path / "page"


def save(page, name, answers):
    study = json.loads((page / "key.json").read_text())["study"]
    header = {"format": "capswitch.ratings", "version": 1, "study": study}
    (page / name).write_text(json.dumps(header | {"answers": answers}))
    return page / name


def test_the_page_is_blind_and_balanced_and_captions_stay_text(page):
    html = (page / "rate.html").read_text()
    assert not any(text in html for text in ("plain_rl", "our_wft", "<b>a pug"))
    screens = json.loads((page / "key.json").read_text())["screens"]
    assert sorted(screen["a"] for screen in screens) == ["our_wft"] * 5 + ["plain_rl"] * 5


def test_ratings_are_turned_back_to_their_systems_and_get_scipys_tests(page, capsys):
    chance, answers, ours, theirs = random.Random(0), [], [], []
    for screen in json.loads((page / "key.json").read_text())["screens"]:
        ours.append(chance.randint(3, 5))
        theirs.append(chance.randint(1, 4))
        mine, base = "ba" if screen["b"] == "our_wft" else "ab"
        answer = {f"{mine}_correctness": ours[-1], f"{base}_correctness": theirs[-1]}
        answer["detail"] = ours[-1] if mine == "b" else 6 - ours[-1]
        answers.append(answer | {"a_fluency": 5, "b_fluency": 5})
    asked = ["ratings", "read", page / "key.json", save(page, "one.json", answers)]
    row = command_json(capsys, *asked)["our_wft"]
    assert row["discriminativeness"] == pytest.approx(sum(ours) / 10)
    assert row["discriminativeness_p"] == pytest.approx(stats.ttest_1samp(ours, 3).pvalue)
    assert row["correctness_p"] == pytest.approx(stats.ttest_ind(ours, theirs).pvalue)
    assert "3.00" in command(capsys, *asked).out

    answers[3]["detail"] = 9
    save(page, "one.json", answers)
    assert "screen 4" in command(capsys, *asked, fails=True).err
