"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.data.corpus import SPLITS, Corpus

# Corpus words are lower case, so this never collides with one.
UNKNOWN = "UNK"


class Vocabulary:
    """Id 0 starts, ends and pads a caption. Words count from 1."""

    start = 0
    end = 0
    has_whole_words = True

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.ids = {word: number for number, word in enumerate(self.words, start=1)}
        self.unknown = self.ids.get(UNKNOWN)

    def __len__(self) -> int:
        return len(self.words) + 1

    @classmethod
    def build(cls, corpus: Corpus, min_count: int, rule: str = "train") -> "Vocabulary":
        """Keep words seen `min_count` times or more in training.

        The rule `toolkit` keeps those seen more than `min_count` times over all splits.
        """
        splits, least = (SPLITS, min_count + 1) if rule == "toolkit" else (("train",), min_count)
        counts = Counter(corpus.words(*splits))
        kept = sorted((w for w in counts if counts[w] >= least), key=lambda w: (-counts[w], w))
        if not kept:
            raise CapswitchError(
                f"No word occurs {least} times in the captions. Lower vocabulary.min_count."
            )
        return cls([*kept, UNKNOWN] if len(kept) < len(counts) else kept)

    def encode(self, tokenized: str, max_words: int | None = None) -> list[int]:
        """Without an UNK to stand for it, an unknown word is left out."""
        found = (self.ids.get(word, self.unknown) for word in tokenized.split())
        return [number for number in found if number is not None][:max_words]

    def decode(self, ids: Iterable[int]) -> str:
        """As the metrics take it: lower-case words, joined by single spaces."""
        words = []
        for number in ids:
            if number == self.end:
                break
            words.append(self.words[number - 1])
        return " ".join(words)

    def spell(self, ids: Iterable[int]) -> str:
        """As the model wrote it."""
        return self.decode(ids)

    def save(self, path: Path) -> None:
        write_document(path, "vocabulary", {"words": self.words}, indent=0)

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        stored = read_document(path, "vocabulary")
        if "subwords" in stored:
            from capswitch.data.subwords import Subwords  # brings transformers

            return Subwords.beside(path, **stored["subwords"])
        return cls(stored["words"])
