"""Where a study departs from Honda et al.'s experiment, and which scores that touches.

Their inputs have no published checksums, so each is judged by its shape. A released model must also
score what they print for it.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from capswitch.report.published import published_label, published_scores

BY_SHAPE = (
    "No checksums are published for the paper's split, features, models or VSE++, so they are "
    "judged by their sizes, and a model in base also by its own CIDEr and R@1."
)
_SPLIT_SIZES = {"train": 113_287, "val": 5000, "test": 5000}
_FIRST_TEST_IDS = {"391895", "60623", "483108", "384213", "386164"}  # of Karpathy's split
_RECALLS = ("r_at_1", "r_at_5", "r_at_10")
# A score of a released model, the scores that it vouches for (none is all), and what it tests.
_FINGERPRINTS = (("cider", (), "its weights or features"), ("r_at_1", _RECALLS, "VSE++'s files"))
_SWITCHES = ("sft", "wft", "wft_bp", "focal", "anti_focal")
_RECONSTRUCTED_METHODS = ("cider_btw", "nli", "disc_cap", "visual_paraphrase")
_FINETUNING = {"finetune.procedure": "noisy", "finetune.epochs": 1, "finetune.batch_size": 10}
_GRID = {"finetune.lr": [1e-6, 1e-5, 1e-4, 1e-3], "finetune.beta_prime": [0.1, 1.0]}
# In points. The model zoo's own CIDEr for the three models is within 0.1 of the paper's.
_SAME_MODEL_TOLERANCE = 1.0
_BEAM_SEARCH = {
    "decode.decoder": "beam",
    "decode.beam_size": 5,
    "decode.max_steps": 20,
    "decode.length_penalty": "none",
    "decode.suppress_unknown": True,
    "decode.ban_bad_endings": False,
}
_VSEPP = {"cnn_type": "resnet152", "embed_size": 1024, "finetune": True, "use_restval": True}


class _PaperModel(NamedTuple):
    sizes: Mapping[str, int]
    epochs: Mapping[str, int]  # for a model that the study trains
    vocabulary_size: int = 9488
    feature_size: int = 2048
    decoding: Mapping[str, Any] = _BEAM_SEARCH
    grid: Mapping[str, list[float]] = _GRID


_MODELS = {
    "att2in": _PaperModel(
        {"embedding_size": 512, "hidden_size": 512, "attention_size": 512},
        {"ce.epochs": 30, "rl.epochs": 20},
    ),
    "updown": _PaperModel(
        {"embedding_size": 1000, "hidden_size": 1000, "attention_size": 512},
        {"ce.epochs": 30, "rl.epochs": 20},
    ),
    "transformer": _PaperModel(
        {
            "hidden_size": 512,
            "feedforward_size": 2048,
            "encoder_layers": 6,
            "decoder_layers": 6,
            "heads": 8,
        },
        {"ce.epochs": 15, "rl.epochs": 25},
    ),
    "vinvl": _PaperModel(
        {"hidden_size": 1024, "feedforward_size": 4096, "layers": 24, "heads": 16},
        {"ce.epochs": 60, "rl.epochs": 25},
        vocabulary_size=30_522,
        feature_size=2054,
        decoding=_BEAM_SEARCH | {"decode.max_steps": 19, "decode.length_penalty": "average"},
        grid={"finetune.lr": [1e-6, 1e-5], "finetune.beta_prime": [0.01, 0.1, 1.0]},
    ),
}


class Features(NamedTuple):
    """What a feature store holds."""

    backbone: str | None  # None for imported features
    size: int  # values for each region
    fewest_regions: int
    most_regions: int


class Setup(NamedTuple):
    """What one model's scores really rest on."""

    split_sizes: Mapping[str, int]
    test_ids: Collection[str]
    features: Features
    sizes: Mapping[str, Any]  # of the architecture, as the stored model has them
    vocabulary_size: int
    settings: Mapping[str, Any]  # of the jobs behind its test captions, by dotted key
    vsepp: Mapping[str, Any] | None  # the options that the retriever was trained with, if VSE++


class Departure(NamedTuple):
    """A reason for which some of a model's scores cannot be compared with the paper's."""

    reason: str
    scores: tuple[str, ...] = ()  # empty is all of them
    methods: tuple[str, ...] = ()  # likewise

    def touches(self, method: str, score: str) -> bool:
        touches_method = not self.methods or method in self.methods
        return touches_method and (not self.scores or score in self.scores)


def is_karpathy_split(sizes: Mapping[str, int], test_ids: Collection[str]) -> bool:
    """Return whether a corpus is all of Karpathy's split of COCO."""
    # One training picture is broken in the official archive, and may have been left out.
    missing = _SPLIT_SIZES["train"] - sizes["train"]
    is_whole = missing in (0, 1) and sizes["val"] == sizes["test"] == _SPLIT_SIZES["test"]
    return is_whole and set(test_ids) >= _FIRST_TEST_IDS


def departures(model: str, setup: Setup, scores: Mapping[str, float]) -> list[Departure]:
    """Return each way in which a model's setup is not the paper's. `scores` are its RL row's."""
    found = list(_setup_departures(model, setup, scores))
    if model in _MODELS and "base" in setup.settings:
        for score, touched, suspect in _FINGERPRINTS:
            if not any(departure.touches("rl", score) for departure in found):
                found += _score_departures(model, scores, score, touched, suspect)
    return found


def _score_departures(
    model: str, scores: Mapping[str, float], score: str, touched: tuple[str, ...], suspect: str
) -> Iterator[Departure]:
    """Yield a departure if the model, as it came, is far from its published score."""
    published = published_scores()[model, "rl"][score]
    if score in scores and round(abs(scores[score] - published), 4) > _SAME_MODEL_TOLERANCE:
        yield Departure(
            f"the model as it came has {published_label(score)} {scores[score]:.1f}, not "
            f"{published}, so {suspect} may not be the released ones",
            touched,
        )


def _setup_departures(model: str, setup: Setup, computed: Collection[str]) -> Iterator[Departure]:
    if not is_karpathy_split(setup.split_sizes, setup.test_ids):
        sizes = " / ".join(f"{setup.split_sizes[split]:,}" for split in _SPLIT_SIZES)
        yield Departure(f"these {sizes} images are not Karpathy's split (113,287 / 5,000 / 5,000)")
    elif unlike := _unlike(setup.settings, {"vocabulary.tokenizer": "words"}):
        yield Departure(unlike)
    if model in _MODELS:  # people's captions rest on no model
        yield from _model_departures(_MODELS[model], setup)
    yield from _metric_departures(setup, computed)


def _model_departures(paper: _PaperModel, setup: Setup) -> Iterator[Departure]:
    if fault := _features_fault(setup.features, paper.feature_size):
        yield Departure(f"the features are not the detector's ({fault})")
    sizes = {**setup.sizes, "the vocabulary": setup.vocabulary_size}
    if unlike := _unlike(sizes, {**paper.sizes, "the vocabulary": paper.vocabulary_size}):
        yield Departure(f"the model has other sizes ({unlike})")
    if "base" not in setup.settings and (unlike := _unlike(setup.settings, paper.epochs)):
        yield Departure(unlike)
    if unlike := _unlike(setup.settings, paper.decoding, most=1):
        yield Departure(unlike)
    grid = {key: sorted(setup.settings.get(key, ())) for key in paper.grid}
    if unlike := _unlike({**setup.settings, **grid}, {**_FINETUNING, **paper.grid}):
        yield Departure(unlike, methods=_SWITCHES)
    yield Departure("we have only reconstructed the method", methods=_RECONSTRUCTED_METHODS)


def _features_fault(features: Features, size: int) -> str | None:
    """Return what shows that these are not a detector's 10 to 100 regions, or None."""
    backbone, values, fewest, most = features
    if backbone:
        return "they are from features.backbone"
    if values != size:
        return f"{values:,} values for a region, not {size:,}"
    if fewest == most:
        return f"always {most} regions, not 10 to 100"
    if fewest < 10 or most > 100:
        return f"{fewest} to {most} regions, not 10 to 100"
    return None


def _metric_departures(setup: Setup, computed: Collection[str]) -> Iterator[Departure]:
    also = "; it also chose the switch's settings"
    if setup.vsepp is None:
        yield Departure(f"the retriever is no VSE++ checkpoint{also}", _RECALLS)
    elif unlike := _unlike(setup.vsepp, _VSEPP):
        yield Departure(f"this VSE++ is not the released one ({unlike}){also}", _RECALLS)
    if {"clip_like_score", "ref_clip_like_score"} & set(computed):
        reason = "the model is not the hub's CLIP ViT-B/32 with the published prefix"
        yield Departure(reason, ("clip_score", "ref_clip_score"))
    yield Departure("ours is a stand-in for the authors' scorer", ("berts_plus", "tiger"))


def _unlike(ours: Mapping[str, Any], theirs: Mapping[str, Any], most: int = 2) -> str:
    """Return the first values that differ, as in 'decode.beam_size is 3, not 5', or ''."""
    differing = [key for key in theirs if ours.get(key) != theirs[key]]
    return "; ".join(f"{key} is {ours.get(key)}, not {theirs[key]}" for key in differing[:most])
