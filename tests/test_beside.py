"""Our figures beside Honda et al.'s, and which of them are called comparable."""

import html
import json

import pandas as pd
import pytest

from capswitch.report.beside import Beside, beside_tables, beside_text
from capswitch.report.comparability import BY_SHAPE, Features, Setup, is_karpathy_split
from capswitch.report.formats import markdown
from capswitch.report.published import MAIN_SCORES, WORD_SCORES, published_scores

SPLIT_SIZES = {"train": 113_287, "val": 5000, "test": 5000}
RELEASED_VSEPP = {
    "cnn_type": "resnet152",
    "embed_size": 1024,
    "finetune": True,
    "use_restval": True,
}
SETTINGS = {
    "base": "folder:1234",
    "vocabulary.tokenizer": "words",
    "finetune.procedure": "noisy",
    "finetune.lr": [1e-3, 1e-4, 1e-5, 1e-6],
    "finetune.beta_prime": [0.1, 1.0],
    "finetune.epochs": 1,
    "finetune.batch_size": 10,
    "decode.decoder": "beam",
    "decode.beam_size": 5,
    "decode.max_steps": 20,
    "decode.length_penalty": "none",
    "decode.suppress_unknown": True,
    "decode.ban_bad_endings": False,
}
FROM_SCRATCH = {key: value for key, value in SETTINGS.items() if key != "base"}
PAPERS = Setup(
    SPLIT_SIZES,
    ["391895", "60623", "483108", "384213", "386164"],
    Features(None, 2048, 10, 100),
    {"embedding_size": 512, "hidden_size": 512, "attention_size": 512, "dropout": 0.5},
    9488,
    SETTINGS,
    RELEASED_VSEPP,
)
METHODS = ("rl", "sft", "wft", "wft_bp")
STAND_INS = {"berts_plus", "tiger"}
RECALLS = {"r_at_1", "r_at_5", "r_at_10"}
ALL = {*MAIN_SCORES, *WORD_SCORES}


def beside(setup=PAPERS, methods=METHODS, gains=None, **renamed):
    """Return the comparison for an Att2in that beats each published figure by 1, or `gains`."""
    renamed = {"tiger": "tiger_like", **renamed}
    rows = [
        ("att2in", method, renamed.get(score, score), value + (gains or {}).get(score, 1))
        for method in methods
        for score, value in published_scores()["att2in", method].items()
    ]
    estimates = pd.DataFrame(rows, columns=["model", "method", "score", "mean"])
    return Beside(estimates, {"att2in": setup})


def not_comparable(frame, column="score"):
    return set(frame[~frame["comparable"]][column])


def test_karpathys_split_is_known_by_its_sizes_and_its_real_test_images(real_data):
    references = json.loads((real_data / "coco-scores" / "references.json").read_bytes())
    ids = [str(image["id"]) for image in references["images"]]
    assert is_karpathy_split(SPLIT_SIZES, ids)
    assert not is_karpathy_split(SPLIT_SIZES | {"train": 82_783}, ids)
    assert not is_karpathy_split(SPLIT_SIZES, list(map(str, range(5000))))


def test_with_the_papers_inputs_only_our_stand_ins_are_not_comparable():
    result = beside()
    assert not_comparable(result.frame) == STAND_INS
    assert set(result.frame["difference"]) == {1}
    assert list(result.cautions()) == [
        "Not comparable with the paper in BERTS+, TIGEr: ours is a stand-in for the authors' "
        "scorer.",
        BY_SHAPE,
    ]


@pytest.mark.parametrize(
    ("change", "scores", "reason"),
    [
        ({"split_sizes": SPLIT_SIZES | {"test": 500}}, ALL, "not Karpathy's split"),
        ({"features": Features("microsoft/resnet-101", 2048, 37, 37)}, ALL, "features.backbone"),
        ({"features": Features(None, 2048, 36, 36)}, ALL, "always 36 regions"),
        ({"features": Features(None, 2048, 4, 9)}, ALL, "4 to 9 regions"),
        ({"features": Features(None, 768, 10, 100)}, ALL, "768 values"),
        ({"sizes": PAPERS.sizes | {"hidden_size": 64}}, ALL, "hidden_size is 64, not 512"),
        ({"vocabulary_size": 10_000}, ALL, "vocabulary is 10000"),
        ({"settings": SETTINGS | {"decode.beam_size": 3}}, ALL, "beam_size is 3, not 5"),
        ({"settings": FROM_SCRATCH | {"ce.epochs": 30, "rl.epochs": 2}}, ALL, "rl.epochs is 2"),
        ({"settings": FROM_SCRATCH | {"ce.epochs": 30, "rl.epochs": 20}}, set(), "stand-in"),
        ({"vsepp": None}, RECALLS, "no VSE++ checkpoint"),
        ({"vsepp": RELEASED_VSEPP | {"cnn_type": "resnet50"}}, RECALLS, "resnet50"),
        ({"vsepp": RELEASED_VSEPP | {"finetune": False}}, RECALLS, "finetune is False"),
    ],
)
def test_another_input_touches_the_columns_that_rest_on_it(change, scores, reason):
    result = beside(PAPERS._replace(**change))
    assert not_comparable(result.frame) == scores | STAND_INS
    assert any(reason in caution for caution in result.cautions())


@pytest.mark.parametrize(("score", "touched"), [("cider", ALL), ("r_at_1", RECALLS)])
def test_a_base_of_the_right_sizes_must_also_score_as_the_released_one(score, touched):
    result = beside(gains={score: -6})
    assert not_comparable(result.frame) == touched | STAND_INS
    assert any("may not be the released ones" in caution for caution in result.cautions())
    trained = PAPERS._replace(settings=FROM_SCRATCH | {"ce.epochs": 30, "rl.epochs": 20})
    assert not_comparable(beside(trained, gains={score: -6}).frame) == STAND_INS


def test_another_grid_touches_only_the_switch():
    frame = beside(PAPERS._replace(settings=SETTINGS | {"finetune.lr": [0.03]})).frame
    assert not_comparable(frame[frame["score"] == "cider"], "method") == set(METHODS) - {"rl"}


def test_another_clip_touches_only_its_columns():
    frame = beside(clip_score="clip_like_score", ref_clip_score="ref_clip_like_score").frame
    assert not_comparable(frame) == {"clip_score", "ref_clip_score"} | STAND_INS


def test_another_procedure_or_a_reconstruction_touches_only_its_rows():
    setup = PAPERS._replace(settings=SETTINGS | {"finetune.procedure": "shared"})
    frame = beside(setup, ["rl", "sft", "nli", "only_ce"]).frame
    assert not_comparable(frame[frame["score"] == "cider"], "method") == {"sft", "nli"}


def test_the_tables_give_ours_the_papers_and_the_difference():
    frame = beside(spice="left out").frame
    lines = beside_text(frame)
    assert max(map(len, lines)) == 100
    words = [line.split()[:4] for line in lines]
    assert ["CIDEr", "118.4", "117.4", "+1.0"] in words
    assert ["BERTS+", "44.6†", "43.6", "+1.0"] in words
    assert ["SPICE", "20.5", "20.4", "19.5"] in words
    main, second = map(markdown, beside_tables(frame))
    assert "| 2,525 (paper 2,524, +1) |" in main
    assert "| - (paper 20.5) | 44.6† (paper 43.6, +1.0) |" in main
    assert "| 4.2 (paper 3.2, +1.0) | 10,455 (paper 10,454, +1) | 238.9 (paper 237.9, " in second


def test_a_study_that_is_only_named_coco_has_nothing_comparable(study):
    assert pd.read_csv(study.results / "summary" / "beside.csv").empty
    study.set({"data.name": "coco", "report.enabled": True})
    closing = study.run("snakemake").partition("Beside Honda et al.'s figures")[2]
    frame = pd.read_csv(study.results / "summary" / "beside.csv")
    assert not frame["comparable"].any()
    cider = frame.query("method == 'rl' and score == 'cider'").iloc[0]
    ours = pd.read_csv(study.results / "summary.csv").query("method == 'rl' and split == 'test'")
    assert cider["difference"] == pytest.approx(ours["cider"].item() - 117.4)
    page = html.unescape((study.results / "report" / "report.html").read_text())
    for text in (closing, page):
        assert "these 40 / 8 / 8 images are not Karpathy's split" in text
        assert "R@1, R@5, R@10: the retriever is no VSE++ checkpoint" in text
        assert f"{cider['ours']:.1f}†" in text
