"""CLIPScore and RefCLIPScore (Hessel et al. 2021). With another model they have other names."""

from collections.abc import Iterator, Sequence

import numpy as np

from capswitch.metrics import DEFAULT_SETTINGS
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.metrics.ranking import Vectors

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


def clip_score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    scorer = _Scorer(evaluation)
    for system in systems:
        scores = scorer.scores(scorer.embed(system.captions))
        yield {scorer.name: Column.mean(scores, scorer.signature)}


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
