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
        self.tokenizer, self.start, self.end, self.size = tokenizer, start, end, size
        # By the word, where a word is one piece.
        pieces = tokenizer.get_vocab().items()
        self.ids = {piece.lstrip("Ġ▁"): n for piece, n in sorted(pieces) if n < size}
        unknown = tokenizer.unk_token_id
        self.unknown = None if unknown in (start, end) else unknown

    def __len__(self) -> int:
        return self.size

    def encode(self, tokenized: str, max_words: int | None = None) -> list[int]:
        text = " ".join(tokenized.split()[:max_words]).replace(" 's", "'s")
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(tokenize(self.spell(ids)))

    def spell(self, ids: Iterable[int]) -> str:
        listed = [*ids, self.end]
        text = self.tokenizer.decode(listed[: listed.index(self.end)], skip_special_tokens=True)
        return " ".join(text.split())

    def save(self, path: Path) -> None:
        self.tokenizer.save_pretrained(path.with_name(_FOLDER))
        own = {"start": self.start, "end": self.end, "size": self.size}
        write_document(path, "vocabulary", {"subwords": own})

    @classmethod
    def beside(cls, path: Path, **own: int) -> Self:
        hub = Hub(str(path.with_name(_FOLDER)), str(path), "a whole model, with its tokenizer")
        return cls(hub.load(AutoTokenizer), **own)


class Answers(Subwords):
    """Of a chat model, which is taught references as the sentences that it would write."""

    def __init__(self, tokenizer: Any, lead: str, ends: list[int], size: int) -> None:
        super().__init__(tokenizer, ends[0], ends[0], size)
        self.lead, self.ends = lead, ends
        self.unknown = None

    def encode(self, tokenized: str, max_words: int | None = None) -> list[int]:
        text = " ".join(tokenized.split()[:max_words]).replace(" 's", "'s")
        sentence = f"{self.lead}{text[:1].upper()}{text[1:]}."
        ids: list[int] = self.tokenizer.encode(sentence, add_special_tokens=False)
        return ids

    def spell(self, ids: Iterable[int]) -> str:
        return super().spell(self.end if each in self.ends else each for each in ids)
