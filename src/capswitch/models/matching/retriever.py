"""Models that say how well a caption fits an image: the retriever, and the listener built on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pack_padded_sequence

from capswitch.core.devices import send
from capswitch.core.products import in_float32_on_cpu, product
from capswitch.core.registry import load_entry
from capswitch.data.batches import Forced, Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.stepwise import gathered_gradients, linear
from capswitch.models.stored import StoredModel


class MatchingModel(StoredModel, ABC):
    @abstractmethod
    def all_pairs(self, regions: Regions, captions: Forced) -> Tensor:
        """Each caption against each image: [width, the caption's image, image]."""

    def read(self, captions: Sequence[Sequence[str]], device: torch.device) -> Forced:
        """Each image's captions, as words joined by spaces."""
        words = self.vocabulary
        encoded = [[[*words.encode(each), words.end] for each in group] for group in captions]
        return Forced.of(Sentences.pad(encoded), words.start, device)


class Retriever(MatchingModel):
    kind = "retriever"

    def __init__(
        self, vocabulary: Vocabulary, feature_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__(
            vocabulary, feature_size=feature_size, hidden_size=hidden_size, dropout=dropout
        )
        self.dropout = nn.Dropout(dropout)
        self.region = nn.Linear(feature_size, hidden_size)
        self.image = nn.Linear(feature_size + hidden_size, hidden_size)
        self.words = nn.Embedding(len(vocabulary), hidden_size)
        nn.init.normal_(self.words.weight, std=0.1)
        self.reader = nn.GRU(hidden_size, hidden_size, batch_first=True)

    @classmethod
    def untrained(cls, vocabulary: Vocabulary, folder: Path, settings: dict[str, Any]) -> Self:
        if "text_size" not in settings:
            return cls(vocabulary, **settings)
        build = load_entry("capswitch.models.matching.aligned:build")
        return cast(Self, build(cls.kind, vocabulary, folder, settings))

    def all_pairs(self, regions: Regions, captions: Forced) -> Tensor:
        images = self.embed_images(regions)
        return self.embed_captions(captions).transpose(0, 1) @ images.T

    def embed_images(self, regions: Regions) -> Tensor:
        """[images, hidden], of unit length. The maximum keeps what only one region shows."""
        features = self.dropout(regions.features)
        strongest = (self.region(features).relu() * regions.mask[..., None]).amax(1)
        joined = torch.cat([regions.mean(features), strongest], dim=-1)
        return normalize(self.image(joined).float(), dim=-1)

    def embed_captions(self, captions: Forced) -> Tensor:
        """[images, width, hidden], of unit length: the mean of the GRU's states."""
        words = self.dropout(self.words(captions.inputs.flatten(0, 1)))
        summed = summed_states(self.reader, words, captions.lengths.flatten())
        return torch.unflatten(normalize(summed, dim=-1), 0, captions.lengths.shape)


def summed_states(gru: nn.GRU, words: Tensor, lengths: Tensor) -> Tensor:
    """[captions, steps, size] -> [captions, size]. A CPU skips the padding, in quicker layers."""
    if not in_float32_on_cpu(words):
        real = torch.arange(words.shape[1]) < lengths[:, None]
        summed: Tensor = (gru(words)[0].float() * send(real, words.device)[..., None]).sum(1)
        return summed
    from_word, from_hidden, word_bias, hidden_bias = gru.parameters()
    packed, counts, order, _ = pack_padded_sequence(words, lengths, True, enforce_sorted=False)
    assert order is not None
    parts = [2 * gru.hidden_size, gru.hidden_size]
    states = [words.new_zeros(len(words), gru.hidden_size)]
    with gathered_gradients():
        for given in linear(packed, from_word, word_bias).split(counts.tolist()):
            hidden = states[-1][: len(given)]
            gates, offer = given.split(parts, -1)
            own_gates, recalled = linear(hidden, from_hidden, hidden_bias).split(parts, -1)
            reset, retain = (gates + own_gates).sigmoid().chunk(2, -1)
            states.append((offer + reset * recalled).tanh().lerp(hidden, retain))
    owners = torch.cat([order[:count] for count in counts.tolist()])
    return states[0].index_add(0, owners, torch.cat(states[1:]))


class Listener(Retriever):
    kind = "listener"
    rivals: Tensor  # [images, hidden]: training images, embedded once training has ended

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_size: int,
        hidden_size: int,
        dropout: float,
        temperature: float,
        rivals: int,
    ) -> None:
        super().__init__(vocabulary, feature_size, hidden_size, dropout)
        self.settings |= {"temperature": temperature, "rivals": rivals}
        self.register_buffer("rivals", torch.zeros(rivals, hidden_size))

    def fits(self, regions: Regions, captions: Forced) -> Tensor:
        """The log-odds of each caption's own image against all rivals: [images, width].

        A cosine alone would be as high for a caption that is true of many images.
        """
        said = self.embed_captions(captions) / self.settings["temperature"]
        own = (said * self.embed_images(regions)[:, None]).sum(-1)
        fits: Tensor = own - self.rivalry(said)
        return fits

    def rivalry(self, said: Tensor) -> Tensor:
        """How well all rivals together fit embeddings that are divided by the temperature."""
        return product(said, self.rivals.T).logsumexp(-1)
