"""Scores by a pretrained image-text model: the judge, and CLIPScore (Hessel et al. 2021).

With another model than the published one, the CLIP scores have other names.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from capswitch.core.registry import metric
from capswitch.metrics import DEFAULT_SETTINGS
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.metrics.retrieval import Vectors, recalls

_STRETCH = 2.5


class _Scorer:
    def __init__(self, evaluation: Evaluation) -> None:
        self.model = PretrainedImageText(evaluation, "clip_model")
        self.prefix = evaluation.settings["clip_prefix"]
        keys = ("clip_model", "clip_prefix")
        published = all(evaluation.settings[key] == DEFAULT_SETTINGS[key] for key in keys)
        self.name = "clip_score" if published else "clip_like_score"
        self.signature = evaluation.signature(model=self.model.label, prefix=repr(self.prefix))
        self.images = self.model.embed_images(evaluation.ids, evaluation.images or [])

    def embed(self, captions: Sequence[str]) -> Vectors:
        return self.model.embed_captions([self.prefix + caption for caption in captions])

    def scores(self, captions: Vectors) -> Vectors:
        scores: Vectors = _STRETCH * (captions * self.images).sum(1).clip(min=0)
        return scores


@metric(
    "clip_score",
    version=2,
    slow=True,
    reads=("clip_model", "clip_prefix"),
    table="quality",
    gives={"clip_score": "CLIPScore", "clip_like_score": "CLIP-like"},
)
def clip_score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    scorer = _Scorer(evaluation)
    for system in systems:
        scores = scorer.scores(scorer.embed(system.captions))
        yield {scorer.name: Column.mean(scores, scorer.signature)}


@metric(
    "ref_clip_score",
    version=2,
    slow=True,
    reads=("clip_model", "clip_prefix"),
    table="quality",
    gives={"ref_clip_score": "RefCLIPScore", "ref_clip_like_score": "RefCLIP-like"},
)
def ref_clip_score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    scorer = _Scorer(evaluation)
    counts = np.array([len(example.captions) for example in evaluation.examples])
    references = scorer.embed([each for one in evaluation.examples for each in one.captions])
    for system in systems:
        captions = scorer.embed(system.captions)
        cosines = (references * captions.repeat(counts, axis=0)).sum(1)
        nearest = np.maximum.reduceat(cosines, counts.cumsum() - counts).clip(min=0)
        seen = scorer.scores(captions)
        harmonic = 2 * seen * nearest / (seen + nearest).clip(min=1e-12)
        yield {f"ref_{scorer.name}": Column.mean(harmonic, scorer.signature)}


@metric(
    "judge",
    version=2,
    slow=True,
    reads=("judge_model",),
    table="retrieval",
    gives={"judge_r_at_1": "Judge R@1", "judge_r_at_5": "Judge R@5", "judge_r_at_10": "Judge R@10"},
)
def judge(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """R@K by a model that has no part in training, reranking or selection."""
    model = PretrainedImageText(evaluation, "judge_model")
    for columns in recalls(evaluation, systems, model, evaluation.signature(model=model.label)):
        yield {f"judge_{name}": column for name, column in columns.items()}
