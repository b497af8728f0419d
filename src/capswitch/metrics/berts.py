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
from capswitch.metrics.retrieval import Vectors, normalize

_PUBLISHED_MODELS = ("google-bert/bert-base-uncased", "bert-base-uncased")
_LAYER = 8
_MATCH_THRESHOLD = 0.4  # the cosine above which two word pieces match
_IMAGES_AT_ONCE = 64
_BATCH_SIZE = 64


class WordPieces(NamedTuple):
    """A sentence as BERT's tokens, each with its contextual embedding."""

    tokens: list[str]
    vectors: Vectors  # [tokens, hidden], of unit length

    def without_stop_words(self) -> "WordPieces":
        kept = [i for i, token in enumerate(self.tokens) if token not in ENGLISH_STOP_WORDS]
        return WordPieces([self.tokens[i] for i in kept], self.vectors[kept])


class _ExtendedReferences:
    """An image's references, each extended by the pieces of the others that it does not match."""

    def __init__(self, references: Sequence[WordPieces]) -> None:
        self.tokens = [token for reference in references for token in reference.tokens]
        self.vectors = np.concatenate([reference.vectors for reference in references])
        lengths = [len(reference.tokens) for reference in references]
        reference_of_piece = np.repeat(np.arange(len(references)), lengths)
        matches = self.vectors @ self.vectors.T > _MATCH_THRESHOLD  # [pieces, pieces]
        matches_earlier = (matches & (reference_of_piece < reference_of_piece[:, None])).any(1)
        in_reference = reference_of_piece == np.arange(len(references))[:, None]
        is_redundant = matches_earlier | (in_reference @ matches)
        self.mask = in_reference | ~is_redundant  # [references, pieces]

    def recalls(self, candidate: WordPieces, weights: Any = 1.0) -> NDArray[np.float64]:
        """Return the candidate's recall of each extended reference, with a weight for each piece.

        Pieces that the candidate does not match leave the denominator too.
        """
        best_cosines = (self.vectors @ candidate.vectors.T).max(1, initial=0)
        counted = self.mask * (best_cosines > _MATCH_THRESHOLD) * weights
        recalls: NDArray[np.float64] = counted @ best_cosines / counted.sum(1).clip(min=1e-12)
        return recalls


class ImageScorer:
    """Scores candidates against the references of one image."""

    def __init__(self, references: Sequence[WordPieces]) -> None:
        self.all_words = _ExtendedReferences(references)
        without_stop_words = [reference.without_stop_words() for reference in references]
        self.content_words = _ExtendedReferences(without_stop_words)

    def __call__(self, candidate: WordPieces, idf: dict[str, float]) -> float:
        """Return the idf-weighted recall times that of content words, averaged over references."""
        weights = np.array([idf[token] for token in self.all_words.tokens])
        weighted_recalls = self.all_words.recalls(candidate, weights)
        content_recalls = self.content_words.recalls(candidate.without_stop_words())
        return float((weighted_recalls * content_recalls).mean())


class _Encoder(Pretrained):
    """BERT, cut off after the layer whose hidden states are compared."""

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation, "bert_model")
        self.layer = min(_LAYER, self.config.num_hidden_layers)
        self.config.num_hidden_layers = self.layer
        self.device = choose_device(evaluation.device)
        self.model = self.load_model(self.device)
        self.tokenizer = self.hub.load(AutoTokenizer)

    def document_frequencies(self, sentences: Sequence[str]) -> Counter[str]:
        """Return in how many of the sentences each token occurs."""
        token_sets = (set(self.tokenizer.tokenize(sentence)) for sentence in sentences)
        return Counter(token for tokens in token_sets for token in tokens)

    @torch.no_grad()
    def __call__(self, sentences: set[str]) -> dict[str, WordPieces]:
        """Return each sentence's embedded pieces, without the special tokens."""
        by_length = sorted(sentences, key=lambda sentence: (len(sentence), sentence))
        encoded = {}
        for start in range(0, len(by_length), _BATCH_SIZE):
            batch = by_length[start : start + _BATCH_SIZE]
            inputs = self.tokenizer(
                batch,
                padding=True,
                truncation=True,
                max_length=min(self.config.max_position_embeddings, 512),
                return_special_tokens_mask=True,
                return_tensors="pt",
            )
            mask = inputs.pop("special_tokens_mask") == 0
            input_ids = inputs["input_ids"]
            hidden = self.model(**inputs.to(self.device)).last_hidden_state.cpu()
            for row, sentence in enumerate(batch):
                tokens = self.tokenizer.convert_ids_to_tokens(input_ids[row][mask[row]].tolist())
                encoded[sentence] = WordPieces(tokens, normalize(hidden[row][mask[row]]))
        return encoded


def _idfs(
    encoder: _Encoder, references: Sequence[Sequence[str]], systems: Sequence[System]
) -> list[dict[str, float]]:
    """Return for each system the idf of the references' tokens, counting its captions too."""
    all_references = [reference for group in references for reference in group]
    in_references = encoder.document_frequencies(all_references)
    num_sentences = len(all_references) + len(references)
    idfs = []
    for system in systems:
        counts = in_references + encoder.document_frequencies(system.words)
        idfs.append(
            {token: math.log((num_sentences + 1) / (counts[token] + 1)) for token in in_references}
        )
    return idfs


@metric(
    "berts_plus",
    version=2,
    slow=True,
    reads=("bert_model",),
    table="quality",
    gives={"berts_plus": "BERTS+", "berts_like": "BERTS-like"},
)
def berts_plus(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield BERTS+, which is named BERTS-like with another model than the published one."""
    encoder = _Encoder(evaluation)
    references = [example.tokenized for example in evaluation.examples]
    idfs = _idfs(encoder, references, systems)
    scores = np.zeros((len(systems), len(references)))
    with progress_bar("BERTS+", len(references), unit="image") as bar:
        for start in range(0, len(references), _IMAGES_AT_ONCE):
            chunk = slice(start, start + _IMAGES_AT_ONCE)
            groups = [*references[chunk], *(system.words[chunk] for system in systems)]
            pieces = encoder({sentence for group in groups for sentence in group})
            for image, group in enumerate(references[chunk], start=start):
                scorer = ImageScorer([pieces[reference] for reference in group])
                for row, (system, idf) in enumerate(zip(systems, idfs, strict=True)):
                    scores[row, image] = scorer(pieces[system.words[image]], idf)
                bar.update()
    is_published = evaluation.settings["bert_model"] in _PUBLISHED_MODELS
    name = "berts_plus" if is_published else "berts_like"
    signature = evaluation.signature(
        tok=evaluation.tokenizer,
        df="references+captions",
        model=encoder.label,
        layer=encoder.layer,
        stop=f"scikit-learn-{len(ENGLISH_STOP_WORDS)}",
    )
    for values in scores:
        yield {name: Column.mean(values, signature)}
