"""A pretrained model's own tokenizer, as a vocabulary."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from transformers import AutoTokenizer

from capswitch.core.files import write_document
from capswitch.data.hub import Hub
from capswitch.data.tokens import tokenize
from capswitch.data.vocabulary import Vocabulary

_FOLDER = "tokenizer"


class Subwords(Vocabulary):
    """The model reads and writes pieces of words. Everything that measures it sees whole words."""

    has_whole_words = False

    def __init__(self, tokenizer: Any, start: int, end: int, size: int) -> None:
        self.tokenizer = tokenizer
        self.start = start
        self.end = end
        self.size = size
        # By the word, where a word is one piece. Ġ and ▁ mark a piece that begins a word.
        pieces = sorted(tokenizer.get_vocab().items())
        self.ids = {piece.lstrip("Ġ▁"): token for piece, token in pieces if token < size}
        unknown = tokenizer.unk_token_id
        self.unknown = None if unknown in (start, end) else unknown

    def __len__(self) -> int:
        return self.size

    def encode(self, tokenized: str, max_words: int | None = None) -> list[int]:
        text = _as_text(tokenized, max_words)
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(tokenize(self.spell(ids)))

    def spell(self, ids: Iterable[int]) -> str:
        tokens = [*ids, self.end]
        text = self.tokenizer.decode(tokens[: tokens.index(self.end)], skip_special_tokens=True)
        return " ".join(text.split())

    def token_texts(self) -> list[str]:
        # Tokenizers mark the start of a word in many ways, but all give its space after a word.
        word = self.tokenizer.encode("a", add_special_tokens=False)[-1]
        pairs = [[word, token] for token in range(min(self.size, len(self.tokenizer)))]
        texts = self.tokenizer.batch_decode(pairs, skip_special_tokens=True)
        first = self.tokenizer.decode([word], skip_special_tokens=True)
        return [text.removeprefix(first) for text in texts] + [""] * (self.size - len(texts))

    def save(self, path: Path) -> None:
        self.tokenizer.save_pretrained(path.with_name(_FOLDER))
        settings = {"start": self.start, "end": self.end, "size": self.size}
        write_document(path, "vocabulary", {"subwords": settings})

    @classmethod
    def load_beside(cls, path: Path, **settings: int) -> Self:
        """Load the tokenizer that `save` put in a folder beside the vocabulary's file."""
        hub = Hub(str(path.with_name(_FOLDER)), str(path), "a whole model, with its tokenizer")
        return cls(hub.load(AutoTokenizer), **settings)


class Answers(Subwords):
    """A chat model's vocabulary. It encodes a reference as the sentence that the model would write.

    That is `prefix`, a capital letter and a full stop. Any of `end_tokens` ends an answer.
    """

    def __init__(self, tokenizer: Any, prefix: str, end_tokens: list[int], size: int) -> None:
        super().__init__(tokenizer, end_tokens[0], end_tokens[0], size)
        self.prefix = prefix
        self.end_tokens = end_tokens
        self.unknown = None

    def encode(self, tokenized: str, max_words: int | None = None) -> list[int]:
        text = _as_text(tokenized, max_words)
        return self.encode_opening(f"{text[:1].upper()}{text[1:]}.")

    def encode_opening(self, text: str) -> list[int]:
        """Return the tokens of an answer that starts with exactly this text."""
        ids: list[int] = self.tokenizer.encode(self.prefix + text, add_special_tokens=False)
        return ids

    def spell(self, ids: Iterable[int]) -> str:
        return super().spell(self.end if token in self.end_tokens else token for token in ids)


def _as_text(tokenized: str, max_words: int | None) -> str:
    """Return a caption's first words as ordinary text, with each possessive back on its word."""
    return " ".join(tokenized.split()[:max_words]).replace(" 's", "'s")
