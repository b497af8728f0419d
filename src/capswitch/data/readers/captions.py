"""Choose which fields of a record are its captions.

A file often has people's captions beside a system's. Their names say which is which, and where
they do not, we ask: the wrong one gives a plausible score.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from capswitch.data.names import is_image_name
from capswitch.data.readers.failures import is_failure
from capswitch.data.readers.reading import words_of

# Whole names, as lower-case letters alone, that leave the author open.
_CAPTION = ("caption", "captions")
_NEUTRAL = (
    *(*_CAPTION, "captiontext", "sentence", "sentences", "raw", "text"),
    *("description", "comment", "alttext", "alt", "conversations", "messages"),
)
# Words within a name.
_SYSTEM = re.compile(
    r"preds?|predict(ed|ions?)?|gen|generat(ed|ions?)|outputs?|hyps?|hypothes[ie]s|resps?|"
    r"responses?|completions?|decoded|synthetic|assistant|candidate"
)
_PEOPLE = re.compile(r"refs?|references?|gts?|(ground)?truths?|gold|humans?|manual")
_TARGET = re.compile(r"targets?|original|orig|true|actual|expected")
_LABEL = re.compile(r"labels?|annotations?")
# A name's last word says what the field is: 'generated_text' is a caption, and 'generated_by' none.
_TEXT = re.compile(
    r"captions?|caps?|texts?|strs?|strings?|sentences?|descriptions?|answers?|labels?|content|"
    r"value|raw|list|ids|tokens"
)
_PROMPT = re.compile(r"prompts?|questions?|instructions?|quer(y|ies)|inputs?|user")
_NO_CAPTION = re.compile(
    rf"{_PROMPT.pattern}|arguments|id|url|path|file|dir|"
    r"name|type|role|model|object|status|version|date|time|at|by|scores?|(log)?probs?|length|"
    r"reason|error|tags?|class(es)?|categor(y|ies)|keywords|licen[cs]e|notes?|author|source"
)
_CITATION = re.compile(r"et al|doi|https?:|\b(19|20)\d\d\b")
_SCALAR = re.compile(r"[-+\d.,e]+|true|false|nan", re.IGNORECASE)


class Header(Enum):
    """What a field's name says of its text."""

    PEOPLE = auto()  # reference, gt_caption
    TARGET = auto()  # target, original_caption: people's beside a system's, and else in doubt
    LABEL = auto()  # label, annotation
    NEUTRAL = auto()  # caption, text
    SYSTEM = auto()  # prediction, generated_text
    NO_CAPTION = auto()  # prompt, url
    OTHER = auto()


@dataclass(eq=False)
class Field:
    """A column, or a key of a nested record."""

    name: str  # with dots, if it is nested
    values: Sequence[Any]
    texts: Sequence[str]  # those of its values that can be read

    @cached_property
    def header(self) -> Header:
        """Return what the field's name says that it holds."""
        words = words_of(self.name)
        inner_words = words_of(self.name.rpartition(".")[2]) or [""]
        if _NO_CAPTION.fullmatch(_head_word(self.name)):
            return Header.NO_CAPTION
        patterns = (_TEXT, _SYSTEM, _PEOPLE, _TARGET, _LABEL)
        if any(pattern.fullmatch(inner_words[-1]) for pattern in patterns):
            names_people = any(map(_PEOPLE.fullmatch, words))
            names_system = any(map(_SYSTEM.fullmatch, words))
            if names_people and not names_system:
                is_citation = len(inner_words) == 1 and _mostly(_CITATION.search, self.texts)
                return Header.NO_CAPTION if is_citation else Header.PEOPLE
            if names_people or any(map(_TARGET.fullmatch, words)):
                return Header.TARGET
            if names_system:
                return Header.SYSTEM
            if any(map(_LABEL.fullmatch, words)):
                return Header.LABEL
        if any(plain(part) in _NEUTRAL for part in self.name.split(".")):
            return Header.NEUTRAL
        return Header.OTHER

    @property
    def has_lists(self) -> bool:
        return len(self.texts) > 1.5 * len(self.values)

    @cached_property
    def has_sentences(self) -> bool:
        # A column of failures is still the one that was meant, and must get its error.
        return _mostly(lambda text: is_sentence(text) or is_failure(text), self.texts)

    @property
    def has_text(self) -> bool:
        return bool(self.texts) and not is_image_name(self.texts[0])

    @property
    def is_scalar(self) -> bool:
        """Whether it mostly holds single numbers or truth values."""
        filled = [str(value) for value in self.values if value not in (None, "")]
        return _mostly(_SCALAR.fullmatch, filled)


Test = Callable[[Field], bool]


def _named(*headers: Header) -> Test:
    return lambda field: field.header in headers


def _sentences(*headers: Header) -> Test:
    return lambda field: field.header in headers and field.has_sentences


def _either(*tests: Test) -> Test:
    return lambda field: any(test(field) for test in tests)


def _is_named_caption(field: Field) -> bool:
    return plain(field.name.rpartition(".")[2]) in _CAPTION


def _may_be_captions(field: Field) -> bool:
    return field.has_text and field.header is not Header.NO_CAPTION


def _may_be_references(field: Field) -> bool:
    """Whether it may hold people's captions, so that a neutral field beside it is a system's."""
    if not field.has_sentences or field.header in (Header.SYSTEM, Header.NO_CAPTION):
        return False
    return field.header is Header.TARGET or field.has_lists


def _is_undecoded_output(field: Field) -> bool:
    """Whether it holds a system's single words, token ids or blanks."""
    return field.header is Header.SYSTEM and (is_caption_header(field.name) or not field.texts)


class Rule(NamedTuple):
    takes: Test
    rivalled_by: Test = lambda _: False  # with such a field beside it, we ask
    prefers: Test = lambda _: False  # among those that it takes


# The first rule that takes a field decides. docs/own-data.md gives the same order.
_RULES_FOR_REFERENCES = (
    Rule(_sentences(Header.PEOPLE)),
    Rule(_named(Header.NEUTRAL), rivalled_by=_may_be_references, prefers=_is_named_caption),
    Rule(_sentences(Header.OTHER, Header.TARGET, Header.LABEL)),
    Rule(_sentences(Header.SYSTEM)),
    Rule(_may_be_captions, rivalled_by=_sentences(Header.NO_CAPTION)),
    Rule(_sentences(Header.NO_CAPTION)),
    Rule(lambda field: field.has_text),
    Rule(lambda field: is_caption_header(field.name)),  # it is empty, or no text: say which
)
_RULES_FOR_RESULTS = (
    Rule(_sentences(Header.SYSTEM)),
    Rule(_either(_named(Header.NEUTRAL), _sentences(Header.OTHER)), _is_undecoded_output),
    Rule(_named(Header.SYSTEM)),
    Rule(_sentences(Header.PEOPLE, Header.TARGET, Header.LABEL)),
    Rule(_may_be_captions),
    Rule(lambda field: is_caption_header(field.name)),
)


def caption_fields(fields: Sequence[Field], of_system: bool) -> tuple[list[Field], bool]:
    """Return the best candidates, and whether they can be taken without asking."""
    fields = [field for field in fields if not field.is_scalar] or fields
    for rule in _RULES_FOR_RESULTS if of_system else _RULES_FOR_REFERENCES:
        if taken := _foremost([field for field in fields if rule.takes(field)]):
            break
    else:
        return [], False
    taken = [field for field in taken if rule.prefers(field)] or taken
    rivals = [field for field in fields if rule.rivalled_by(field) and _competes(field, taken)]
    if rivals:
        return taken + rivals, False
    is_numbered = len({plain(field.name) for field in taken}) == 1  # caption_1, caption_2
    if is_numbered and is_caption_header(taken[0].name.rpartition(".")[2]):
        return taken, True
    by_texts: dict[tuple[str, ...], Field] = {}
    for field in taken:
        by_texts.setdefault(tuple(field.texts), field)
    return list(by_texts.values()), len(by_texts) == 1


def _competes(rival: Field, taken: Sequence[Field]) -> bool:
    """Return whether a rival has other text, and is no copy or list of the taken captions."""
    if any(rival is field or rival.texts == field.texts for field in taken):
        return False
    if rival.header in (Header.TARGET, Header.SYSTEM) or not rival.has_lists:
        return True
    captions = {text for field in taken for text in field.texts}
    return not (captions.issubset(rival.texts) or any(field.has_lists for field in taken))


def _foremost(fields: list[Field]) -> list[Field]:
    """Keep text before token ids, the outer before the nested, and 'filtered_x' before 'x'."""
    fields = [field for field in fields if field.texts] or fields
    depth = min((field.name.count(".") for field in fields), default=0)
    names = {field.name for field in fields}
    outermost = (field for field in fields if field.name.count(".") == depth)
    return [field for field in outermost if f"filtered_{field.name}" not in names]


def _mostly(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


def _head_word(name: str) -> str:
    """Return the word that says what a field is: 'prompt', of 'my_prompt' or 'prompt_text'."""
    words = ["", "", *words_of(name.rpartition(".")[2])]
    return words[-2] if words[-1] in ("text", "str", "ids") else words[-1]


def plain(name: str) -> str:
    """Return a header's letters alone, in lower case: 'imageid' for 'Image ID'."""
    return re.sub("[^a-z]", "", name.lower())


def is_caption_header(name: str) -> bool:
    letters = plain(name)
    return letters in _NEUTRAL or bool(_SYSTEM.fullmatch(letters) or _PEOPLE.fullmatch(letters))


def is_prompt_header(name: str) -> bool:
    return bool(_PROMPT.fullmatch(_head_word(name)))


def is_sentence(text: str) -> bool:
    """Return whether a text has several words, in a script with spaces or without."""
    words = re.findall(r"(?:^|\s)\W?[^\W\d_]", text[:200])
    is_unspaced = sum(char.isalpha() and char > "\u0e00" for char in text[:200]) > 3
    return (len(words) > 1 or is_unspaced) and not is_image_name(text)
