"""Metrics of caption sets, against pycocoevalcap, SciPy and values worked out by hand."""

import json
import math
import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from scipy.stats import pearsonr

import capswitch
from capswitch.metrics.columns import Column
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.human_distance import correlation, human_distance
from capswitch.metrics.set_diversity import self_cider
from capswitch.metrics.sets import score_sets
from capswitch.report.claims import claims
from capswitch.report.curves import Point
from capswitch.report.estimates import Row
from capswitch.switch.selection import nearest_to_people

from helpers import command, command_json, example


def sentences(seed, images=12, each=5):
    chance, words = random.Random(seed), [f"w{n}" for n in range(6)]
    return [
        [" ".join(chance.choices(words, k=chance.randint(4, 12))) for _ in range(each)]
        for _ in range(images)
    ]


def scored(sets, references=None, metrics=("bleu_4",)):
    references = references or sentences(0, len(sets))
    evaluation = Evaluation([example(n, *group) for n, group in enumerate(references)])
    return score_sets(evaluation, metrics, {"ours": sets})


def values(sets):
    return {name: column.value for name, column in scored(sets).systems["ours"].items()}


def test_identical_captions_have_self_cider_0_and_disjoint_ones_100():
    same = values([["a dog runs on grass"] * 5] * 3)
    apart = values([[" ".join(f"{a}{b}" for b in "pqrst") for a in "abcde"]] * 3)
    for name in ("self_cider", "self_cider_cosine"):
        assert (same[name], apart[name]) == pytest.approx((0, 100), abs=1e-9)
    assert (same["mbleu_4"], apart["mbleu_4"]) == pytest.approx((100, 0))
    assert (same["div_1"], same["div_2"], apart["div_1"], apart["div_2"]) == (20, 16, 100, 80)


def test_the_two_conventions_by_hand():
    def expected(*sizes):
        return math.log(sum(n**0.5 for n in sizes) / max(sizes) ** 0.5) / math.log(2)

    mirrored = np.array([[1, 0.6], [0.1, 1]])  # the upper triangle counts
    assert self_cider(mirrored, singular=True) == pytest.approx(expected(1.6, 0.4))
    indefinite = np.array([[1.0, 3], [3, 1]])
    assert self_cider(indefinite, singular=True) == pytest.approx(expected(4, 2))
    assert self_cider(indefinite, singular=False) == 0
    assert values([["", ""]] * 3)["self_cider"] == 0


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_set_scores_equal_pycocoevalcaps(seed):
    sets, references = sentences(seed), dict(enumerate(sentences(0)))
    places = [{n: [group[place]] for n, group in enumerate(sets)} for place in range(5)]
    others = [{n: g[:place] + g[place + 1 :] for n, g in enumerate(sets)} for place in range(5)]
    ours = values(sets)
    cider = np.mean([Cider().compute_score(references, each)[0] for each in places])
    bleu = np.mean([Bleu(4).compute_score(references, each, verbose=0)[1][3] for each in places])
    mutual = [Bleu(4).compute_score(*n, verbose=0)[0][3] for n in zip(others, places, strict=True)]
    assert ours["set_cider"] == pytest.approx(100 * cider)
    assert ours["set_bleu_4"] == pytest.approx(100 * bleu, abs=0.02)
    assert ours["mbleu_4"] == pytest.approx(100 * np.mean(mutual), abs=0.02)


def test_the_human_curve_drops_the_worst_references_first():
    def references(name):
        return [f"{name} b c d", "p q r s", f"{name} b c d", f"{name} b c d", "t u v w"]

    people = scored([["x", "y"]] * 2, [references("a"), ["k l m n"]]).human
    assert people == {}  # one image is no corpus
    people = scored([["x", "y"]] * 3, [references("a"), references("e"), ["k l m n"]]).human
    accuracy = [point["set_cider"].value for point in people.values()]
    assert accuracy == pytest.approx([1000 * 6 / 20, 1000 * 6 / 12, 1000])
    diversity = [point["self_cider"].value for point in people.values()]
    assert diversity[0] > diversity[1] > diversity[2] == 0


def columns(accuracy, diversity):
    given = {"set_cider": accuracy, "self_cider": diversity}
    return {name: Column.mean(np.atleast_1d(each), "", scale=1) for name, each in given.items()}


def test_the_distance_is_to_the_nearest_place_on_the_curve():
    curve = [columns(60, 90), columns(70, 90), columns(70, 80)]
    for place, expected in (((65, 86), 4), ((57, 94), 5), ((72, 85), 2), ((70, 90), 0)):
        assert human_distance(columns(*place), curve).value == pytest.approx(expected)
    cells = {"near": (40, 40, 3), "far": (60, 60, 9)}
    keys = ("set_cider", "self_cider", "human_distance")
    assert nearest_to_people({n: dict(zip(keys, cells[n], strict=True)) for n in cells}) == "near"
    assert (
        nearest_to_people({n: dict(zip(keys[:2], cells[n], strict=False)) for n in cells}) == "far"
    )


def test_rho_is_scipys_on_values_scaled_by_peoples_spread():
    a, d, noise, more = np.random.default_rng(0).uniform(0, 1, (4, 50))
    people, ours = columns(9 * a, d), columns(a + noise, 3 * d + more)
    alone = correlation(ours, people, "set_cider").value
    assert alone == pytest.approx(100 * pearsonr(a, a + noise)[0])

    def scaled(first, second):
        return np.r_[(first - first.mean()) / (9 * a).std(), (second - second.mean()) / d.std()]

    expected = pearsonr(scaled(9 * a, d), scaled(a + noise, 3 * d + more))[0]
    assert correlation(ours, people, "set_cider", "self_cider").value == pytest.approx(
        100 * expected
    )
    assert correlation(columns(a, 0 * d + 7), people, "self_cider").value == 0


def test_a_curves_height_over_another_is_taken_where_both_were_measured():
    def point(method, setting, accuracy, diversity):
        found = columns([accuracy - 1, accuracy + 1], [diversity] * 2)
        scores = {name: column.value for name, column in found.items()}
        place = ({"x": setting}, setting and "x", method == "partial_off_policy", True)
        return Point("m", method, *place, scores, found)

    points = [point("rl", None, 60, 20), point("partial_off_policy", 1, 40, 60)]
    points += [point("top_k", 1, 45, 40), point("top_k", 2, 15, 80)]
    points += [point("top_p", 1, 9, 70), point("top_p", 2, 5, 90)]
    table = claims(points, [Row("m", 0, "partial_off_policy", "rl", columns(1, 1))])
    above, apart = table.to_dict("records")
    # At 40 the gap is 50 - 45, and at 60 it is 40 - 30.
    assert [above[key] for key in ("difference", "low", "from", "to")] == [7.5, 7.5, 40, 60]
    assert math.isnan(apart["difference"])


def test_the_score_command_takes_sets_and_compares_them(tmp_path, capsys):
    def write(name, groups):
        listed = [{"image_id": n, "caption": c} for n, group in enumerate(groups) for c in group]
        (tmp_path / name).write_text(json.dumps(listed))
        return tmp_path / name

    files = write("five.json", sentences(1)), write("three.json", sentences(2, each=3))
    options = ("--references", write("truths.json", sentences(0)), "--metrics", "cider,bleu_4")
    five, three = command_json(capsys, "score", *files, *options).values()
    assert five["self_cider"] == pytest.approx(values(sentences(1))["self_cider"])
    assert five["self_cider_low"] < five["self_cider"] < five["self_cider_high"]
    assert {"set_cider_p", "human_ex2_self_cider", "rho", "mbleu_4"} <= three.keys()
    assert "cider" not in five
    assert "human_distance" in command(capsys, "score", files[0], *options).out
    mixed = write("mixed.json", [*sentences(1)[:-1], ["w1"]])
    assert "several to score sets" in command(capsys, "score", mixed, *options, fails=True).err
    uneven = write("uneven.json", [sentences(1)[0][:4], *sentences(1)[1:]])
    assert "1 images do not have 5 captions: 0." in command(capsys, "score", uneven, *options).err
    by_id = dict(enumerate(sentences(1))), dict(enumerate(sentences(0)))
    assert capswitch.score(*by_id, metrics="cider")["set_cider"] == five["set_cider"]
