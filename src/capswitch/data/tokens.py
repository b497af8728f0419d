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
    """Return the text in lower case, with accents in their composed form."""
    return unicodedata.normalize("NFC", text).lower()


def tokenize(caption: str) -> list[str]:
    """Return the caption's words in lower case, without punctuation."""
    return _WORD.findall(lower(caption).translate(_BLANK_PUNCTUATION))


def tokenize_characters(caption: str) -> list[str]:
    """Return each letter or digit with its combining marks, for scripts that have no spaces."""
    tokens: list[str] = []
    for character in "".join(tokenize(caption)):
        if tokens and unicodedata.category(character)[0] == "M":
            tokens[-1] += character
        elif character not in _JOINERS:
            tokens.append(character)
    return tokens


def is_character(token: str) -> bool:
    """Return whether a token is one character, with any combining marks."""
    return all(unicodedata.category(mark)[0] == "M" for mark in token[1:])


def lacks_spaces(captions: Iterable[str]) -> bool:
    """Return whether `tokenize` would take whole phrases for words, in most of the text."""
    unspaced_characters = 0
    all_characters = 0
    for caption in islice(captions, 1000):
        unspaced_characters += sum(map(len, _UNSPACED.findall(caption)))
        all_characters += sum(map(len, tokenize(caption)))
    return 2 * unspaced_characters > all_characters


TOKENIZERS = {"words": tokenize, "characters": tokenize_characters}
