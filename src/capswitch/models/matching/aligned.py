"""The retriever and the listener on a pretrained text encoder."""

from typing import TYPE_CHECKING, Any

from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.retriever import Listener, Retriever

if TYPE_CHECKING:
    from capswitch.models.matching.text_encoder import TextEncoder


class SentenceRetriever(Retriever):
    """A retriever with a `SentenceTower`."""

    def __init__(self, vocabulary: Vocabulary, encoder: "TextEncoder", **settings: Any) -> None:
        super().__init__(vocabulary, **settings, encoder=encoder)


class WordListener(Listener):
    """A listener that is given a `text_size`, and so has a `BagOfWordsTower`."""
