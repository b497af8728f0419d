"""Split a caption into lower-case words or characters, without its punctuation."""

import re
import unicodedata

_JOINERS = "-'"
# A hyphen or an apostrophe stays inside a word; the possessive is a word of its own.
_WORD = re.compile(r"'s(?![^\s'-])|[^\s'-]+(?:(?:-|'(?!s(?![^\s'-])))[^\s'-]+)*")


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


TOKENIZERS = {"words": tokenize, "characters": tokenize_characters}
