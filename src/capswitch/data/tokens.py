"""Split a caption into lower-case words or characters, without its punctuation."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

_JOINERS = "-'"
# A hyphen or an apostrophe stays inside a word; the possessive is a word of its own.
_WORD = re.compile(r"'s(?![^\s'-])|[^\s'-]+(?:(?:-|'(?!s(?![^\s'-])))[^\s'-]+)*")
# Longer than nearly any word: of Chinese or Japanese, or of Thai, Lao, Tibetan, Burmese or Khmer.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{4,}|[\u0e00-\u109f\u1780-\u17ff]{10,}")


class _BlankPunctuation(dict[int, str]):
    """A table for str.translate. Unlike the pattern \\w, it keeps combining marks."""

    def __missing__(self, code: int) -> str:
        character = "'" if code == 0x2019 else chr(code)
        kept = character in _JOINERS or unicodedata.category(character)[0] in "LMN"
        self[code] = character if kept else " "
        return self[code]


_BLANK_PUNCTUATION = _BlankPunctuation()


def lower(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def tokenize(caption: str) -> list[str]:
    return _WORD.findall(lower(caption).translate(_BLANK_PUNCTUATION))


def tokenize_characters(caption: str) -> list[str]:
    """Each letter or digit with its combining marks, for scripts that have no spaces."""
    tokens: list[str] = []
    for character in "".join(tokenize(caption)):
        if tokens and unicodedata.category(character)[0] == "M":
            tokens[-1] += character
        elif character not in _JOINERS:
            tokens.append(character)
    return tokens


def lacks_spaces(captions: Iterable[str]) -> bool:
    """Whether `tokenize` would take whole phrases for words."""
    sample = list(islice(captions, 1000))
    phrases = sum(len(run) for caption in sample for run in _UNSPACED.findall(caption))
    return 2 * phrases > sum(len(word) for caption in sample for word in tokenize(caption))


TOKENIZERS = {"words": tokenize, "characters": tokenize_characters}
