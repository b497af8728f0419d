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
        """Return the words that occur `min_count` times or more in training, commonest first.

        The rule `toolkit` keeps those that occur more than `min_count` times over all splits.
        """
        if rule == "toolkit":
            counts = Counter(corpus.words(*SPLITS))
            min_count += 1
        else:
            counts = Counter(corpus.words("train"))
        kept = [word for word, count in counts.items() if count >= min_count]
        kept.sort(key=lambda word: (-counts[word], word))
        if not kept:
            raise CapswitchError(
                f"No word occurs {min_count} times in the captions. Lower vocabulary.min_count."
            )
        return cls([*kept, UNKNOWN] if len(kept) < len(counts) else kept)

    def encode(self, tokenized: str, max_words: int | None = None) -> list[int]:
        """Return a caption's ids, with no end token. With no UNK, unknown words are left out."""
        tokens = (self.ids.get(word, self.unknown) for word in tokenized.split())
        return [token for token in tokens if token is not None][:max_words]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the caption as the metrics take it: lower-case words, joined by single spaces."""
        words = []
        for token in ids:
            if token == self.end:
                break
            words.append(self.words[token - 1])
        return " ".join(words)

    def spell(self, ids: Iterable[int]) -> str:
        """Return the caption as the model wrote it, with any capitals and punctuation."""
        return self.decode(ids)

    def token_texts(self) -> list[str]:
        """Return what each token adds to a caption: a word, with the space before it."""
        return ["", *(f" {word}" for word in self.words)]

    def save(self, path: Path) -> None:
        write_document(path, "vocabulary", {"words": self.words}, indent=0)

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        stored = read_document(path, "vocabulary")
        if "subwords" in stored:
            from capswitch.data.subwords import Subwords  # brings transformers

            return Subwords.load_beside(path, **stored["subwords"])
        return cls(stored["words"])
