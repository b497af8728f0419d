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
from capswitch.metrics.ptb import ptb_tokenize
from capswitch.metrics.retrieval import Vectors, recall_columns

_RESCALE = 2.5  # the paper's w, which stretches cosines to about 0 to 1


class _ClipScorer:
    """The model of `clip_model`, with the evaluation's images embedded."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.model = PretrainedImageText(evaluation, "clip_model", float16=True)
        # A script without spaces has no PTB tokens, and CLIP reads it best as it is written.
        self.uses_ptb = evaluation.official_tokenizer == "ptb"
        self.prefix = evaluation.settings["clip_prefix"]
        keys = ("clip_model", "clip_prefix")
        is_published = all(evaluation.settings[key] == DEFAULT_SETTINGS[key] for key in keys)
        self.column_name = "clip_score" if is_published else "clip_like_score"
        self.signature = evaluation.signature(
            model=self.model.label, prefix=repr(self.prefix), tok="ptb" if self.uses_ptb else "none"
        )
        self.image_vectors = self.model.embed_images(evaluation.ids, evaluation.images or [])

    def embed(self, captions: Sequence[str]) -> Vectors:
        """Return a unit vector for each caption's PTB tokens, with the prefix before them."""
        if self.uses_ptb:
            captions = [ptb_tokenize(caption) for caption in captions]
        return self.model.embed_captions([self.prefix + caption for caption in captions])

    def scores(self, caption_vectors: Vectors) -> Vectors:
        """Return each image's CLIPScore, given the vector of its caption: [images, size]."""
        scores: Vectors = _RESCALE * (caption_vectors * self.image_vectors).sum(1).clip(min=0)
        return scores


@metric(
    "clip_score",
    version=3,
    slow=True,
    reads=("clip_model", "clip_prefix"),
    table="quality",
    gives={"clip_score": "CLIPScore", "clip_like_score": "CLIP-like"},
)
def clip_score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield the rescaled cosine of a caption and its image."""
    scorer = _ClipScorer(evaluation)
    for system in systems:
        scores = scorer.scores(scorer.embed(system.captions))
        yield {scorer.column_name: Column.mean(scores, scorer.signature)}


@metric(
    "ref_clip_score",
    version=3,
    slow=True,
    reads=("clip_model", "clip_prefix"),
    table="quality",
    gives={"ref_clip_score": "RefCLIPScore", "ref_clip_like_score": "RefCLIP-like"},
)
def ref_clip_score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield the harmonic mean of CLIPScore and the caption's cosine with its nearest reference."""
    scorer = _ClipScorer(evaluation)
    num_references = np.array([len(example.captions) for example in evaluation.examples])
    first_reference = num_references.cumsum() - num_references
    references = [caption for example in evaluation.examples for caption in example.captions]
    reference_vectors = scorer.embed(references)
    for system in systems:
        caption_vectors = scorer.embed(system.captions)
        cosines = (reference_vectors * caption_vectors.repeat(num_references, axis=0)).sum(1)
        nearest = np.maximum.reduceat(cosines, first_reference).clip(min=0)
        clip_scores = scorer.scores(caption_vectors)
        harmonic = 2 * clip_scores * nearest / (clip_scores + nearest).clip(min=1e-12)
        yield {f"ref_{scorer.column_name}": Column.mean(harmonic, scorer.signature)}


@metric(
    "judge",
    version=2,
    slow=True,
    reads=("judge_model",),
    table="retrieval",
    gives={"judge_r_at_1": "Judge R@1", "judge_r_at_5": "Judge R@5", "judge_r_at_10": "Judge R@10"},
)
def judge(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield R@K by a model that has no part in training, reranking or selection."""
    model = PretrainedImageText(evaluation, "judge_model")
    signature = evaluation.signature(model=model.label)
    for columns in recall_columns(evaluation, systems, model, signature):
        yield {f"judge_{name}": column for name, column in columns.items()}
