"""BERTS+ (Yi, Deng and Hu 2020): recall of a reference that the other references extend."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from transformers import AutoTokenizer

from capswitch.core.devices import choose_device
from capswitch.core.progress import progress_bar
from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.pretrained import Pretrained
from capswitch.metrics.retrieval import Vectors, unit

_PUBLISHED_MODELS = ("google-bert/bert-base-uncased", "bert-base-uncased")
_LAYER = 8
_THRESHOLD = 0.4
_IMAGES_AT_ONCE = 64
_BATCH_SIZE = 64


class Pieces(NamedTuple):
    names: list[str]
    vectors: Vectors  # of unit length

    def without_stop_words(self) -> "Pieces":
        kept = [n for n, name in enumerate(self.names) if name not in ENGLISH_STOP_WORDS]
        return Pieces([self.names[n] for n in kept], self.vectors[kept])


class _Extended:
    """For each reference as the base, the pieces that it has or takes from the others."""

    def __init__(self, references: Sequence[Pieces]) -> None:
        self.names = [name for reference in references for name in reference.names]
        self.vectors = np.concatenate([reference.vectors for reference in references])
        owners = np.repeat(np.arange(len(references)), [len(each.names) for each in references])
        close = self.vectors @ self.vectors.T > _THRESHOLD
        said_earlier = (close & (owners < owners[:, None])).any(1)
        bases = owners == np.arange(len(references))[:, None]
        self.members = bases | ~(said_earlier | (bases @ close))  # [bases, pieces]

    def recalls(self, candidate: Pieces, weights: Any = 1.0) -> NDArray[np.float64]:
        """Pieces that the candidate does not match leave the denominator too."""
        best = (self.vectors @ candidate.vectors.T).max(1, initial=0)
        counted = self.members * (best > _THRESHOLD) * weights
        recalls: NDArray[np.float64] = counted @ best / counted.sum(1).clip(min=1e-12)
        return recalls


class ImageScorer:
    def __init__(self, references: Sequence[Pieces]) -> None:
        self.all_words = _Extended(references)
        self.content = _Extended([each.without_stop_words() for each in references])

    def __call__(self, candidate: Pieces, idf: dict[str, float]) -> float:
        weighted = self.all_words.recalls(
            candidate, np.array([idf[n] for n in self.all_words.names])
        )
        return float((weighted * self.content.recalls(candidate.without_stop_words())).mean())


class _Encoder(Pretrained):
    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation, "bert_model")
        self.layer = self.config.num_hidden_layers = min(_LAYER, self.config.num_hidden_layers)
        self.device = choose_device(evaluation.device)
        self.model, self.tokenizer = self.weights(self.device), self.hub.load(AutoTokenizer)

    def frequencies(self, sentences: Sequence[str]) -> Counter[str]:
        return Counter(piece for each in sentences for piece in set(self.tokenizer.tokenize(each)))

    @torch.no_grad()
    def __call__(self, sentences: set[str]) -> dict[str, Pieces]:
        ordered, encoded = sorted(sentences, key=lambda each: (len(each), each)), {}
        for first in range(0, len(ordered), _BATCH_SIZE):
            batch = ordered[first : first + _BATCH_SIZE]
            inputs = self.tokenizer(
                batch,
                padding=True,
                truncation=True,
                max_length=min(self.config.max_position_embeddings, 512),
                return_special_tokens_mask=True,
                return_tensors="pt",
            )
            real, ids = inputs.pop("special_tokens_mask") == 0, inputs["input_ids"]
            hidden = self.model(**inputs.to(self.device)).last_hidden_state.cpu()
            for n, sentence in enumerate(batch):
                names = self.tokenizer.convert_ids_to_tokens(ids[n][real[n]].tolist())
                encoded[sentence] = Pieces(names, unit(hidden[n][real[n]]))
        return encoded


@metric(
    "berts_plus",
    version=2,
    slow=True,
    reads=("bert_model",),
    table="quality",
    gives={"berts_plus": "BERTS+", "berts_like": "BERTS-like"},
)
def berts_plus(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    encoder = _Encoder(evaluation)
    groups = [example.tokenized for example in evaluation.examples]
    references = [each for group in groups for each in group]
    known, total = encoder.frequencies(references), len(references) + len(groups)
    frequencies = (known + encoder.frequencies(system.words) for system in systems)
    idfs = [{n: math.log((total + 1) / (each[n] + 1)) for n in known} for each in frequencies]
    scores = np.zeros((len(systems), len(groups)))
    with progress_bar("BERTS+", len(groups), unit="image") as bar:
        for first in range(0, len(groups), _IMAGES_AT_ONCE):
            part = slice(first, first + _IMAGES_AT_ONCE)
            texts = (*groups[part], *(system.words[part] for system in systems))
            pieces = encoder({each for group in texts for each in group})
            for image, group in enumerate(groups[part], start=first):
                scorer = ImageScorer([pieces[each] for each in group])
                for row, (system, idf) in enumerate(zip(systems, idfs, strict=True)):
                    scores[row, image] = scorer(pieces[system.words[image]], idf)
                bar.update()
    published = evaluation.settings["bert_model"] in _PUBLISHED_MODELS
    signature = evaluation.signature(
        tok=evaluation.tokenizer,
        df="references+captions",
        model=encoder.label,
        layer=encoder.layer,
        stop=f"scikit-learn-{len(ENGLISH_STOP_WORDS)}",
    )
    for values in scores:
        yield {"berts_plus" if published else "berts_like": Column.mean(values, signature)}
