"""CIDEr that its length penalty decides keeps its value, gives its cause, and gets no test."""

import json
import math
import warnings

import pytest

import capswitch
from capswitch.metrics.columns import Column
from capswitch.report.claims import claims
from capswitch.report.curves import Point
from capswitch.report.estimates import Row, estimates

from helpers import command, command_json

ANIMALS = ("dog", "cat", "heron", "horse", "goat", "mouse")


def captions(words, ending="in the"):
    """For each image, a caption of that many words, which starts with what the image shows."""
    filler = f"stands {ending} tall wet grass by an old stone wall".split() * 20
    return {name: " ".join(["one", name, *filler][:words]) for name in ANIMALS}


def references(*lengths):
    return {name: [captions(words)[name] for words in lengths] for name in ANIMALS}


@pytest.mark.parametrize(("usual", "other"), [(10, 45), (60, 10)], ids=["longer", "shorter"])
@pytest.mark.parametrize("order", [("usual", "other"), ("other", "usual")])
def test_a_cider_lost_to_length_has_its_cause_and_no_test(usual, other, order):
    lengths = {"usual": usual, "other": other}
    systems = {name: captions(lengths[name]) for name in order}
    with pytest.warns(UserWarning, match="other: CIDEr is low from length alone"):
        scored = capswitch.score(systems, references(usual, usual), metrics=["cider", "rouge_l"])
    assert scored["other"]["cider"] == pytest.approx(0, abs=0.001)
    cause = f"have {other} words on average and the references {usual}"
    assert cause in scored["other"]["cider_caution"]
    assert "cider_caution" not in scored["usual"]
    second = scored[order[1]]
    assert not {"cider_p", "cider_difference"} & second.keys()
    assert second["rouge_l_p"] < 0.05


@pytest.mark.parametrize(
    ("words", "reference_lengths"), [(3, (10, 11)), (18, (10, 11)), (55, (20, 45, 70, 95, 120))]
)
def test_ordinary_differences_in_length_keep_their_test(words, reference_lengths):
    systems = {"first": captions(reference_lengths[1]), "second": captions(words)}
    with warnings.catch_warnings(action="error", category=UserWarning):
        scored = capswitch.score(systems, references(*reference_lengths), metrics="cider")
    assert 0 < scored["second"]["cider_p"] <= 1
    assert "cider_caution" not in scored["second"]


def test_the_cause_gives_the_penalty_that_cider_applied():
    with pytest.warns(UserWarning, match=f"leaves {math.exp(-(12**2) / 72):.0%} of the score"):
        capswitch.score(captions(22), references(10, 10), metrics="cider")


def test_the_command_gives_the_cause_in_its_table_and_its_json(tmp_path, capsys):
    def write(name, by_image):
        listed = [{"image_id": image, "caption": text} for image, text in by_image.items()]
        (tmp_path / name).write_text(json.dumps(listed))
        return tmp_path / name

    files = [write("short.json", captions(10)), write("long.json", captions(45))]
    arguments = ["score", *files, "--references", write("references.json", captions(11))]
    arguments += ["--metrics", "cider"]
    assert "length" in command_json(capsys, *arguments)["long"]["cider_caution"]
    table = command(capsys, *arguments).out
    assert "0.0 (0.0 to 0.0, length penalty)" in table
    assert "long: CIDEr is low from length alone" in table
    assert "p = " not in table


def test_sets_lose_only_the_tests_that_rest_on_set_cider():
    def sets(words):
        return {name: [captions(words)[name], captions(words, "near")[name]] for name in ANIMALS}

    with pytest.warns(UserWarning, match="long: Set CIDEr is low from length alone"):
        scored = capswitch.score({"usual": sets(10), "long": sets(45)}, references(9, 10, 11))
    assert not {"set_cider_p", "human_distance_p", "rho_p"} & scored["long"].keys()
    assert {"self_cider_p", "set_bleu_4_p"} <= scored["long"].keys()


def test_one_seed_with_a_caution_withholds_the_tests_and_claims_that_rest_on_it():
    def row(method, base, seed, value, cautions):
        column = Column.mean([value, value + 1, value + 2], "")
        return Row("m", seed, method, base, {"set_cider": column, "self_cider": column}, cautions)

    rows = [row("rl", None, 0, 0, {}), row("rl", None, 1, 0, {"set_cider": "too long"})]
    rows += [row("partial_off_policy", "rl", seed, 1, {}) for seed in (0, 1)]
    table = estimates(rows).set_index(["method", "score"])
    assert table.loc[("rl", "set_cider"), "caution"] == "too long"
    assert table.loc[("partial_off_policy", "set_cider"), "mean"] == 200
    assert table["p"].dropna().index.tolist() == [("partial_off_policy", "self_cider")]
    point = Point("m", "partial_off_policy", {}, None, False, True, {}, {})
    claimed = claims([point], rows).set_index("measure")
    assert claimed["difference"].dropna().to_dict() == {"self_cider": 100}
    assert claimed.loc["set_cider", "caution"] == "too long"
