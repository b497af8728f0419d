"""Which fields of a record are its captions, and the text inside them.

A file often has people's captions beside a system's. Their names say which is which, and where
they do not, we ask: the wrong one gives a plausible score.
"""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capswitch.core.errors import some
from capswitch.data.limits import MAX_CAPTION_CHARACTERS, MAX_JSON_DEPTH
from capswitch.data.names import is_image_name
from capswitch.data.readers.reading import words_of
from capswitch.data.tokens import lower

# Whole names, as lower-case letters alone, that leave the author open. An earlier one wins.
_NEUTRAL = (
    *("caption", "captions", "captiontext", "sentence", "sentences", "raw", "text"),
    *("description", "comment", "alttext", "alt", "conversations", "messages"),
)
# Words within a name.
_SYSTEM = re.compile(
    r"preds?|predict(ed|ions?)|gen|generat(ed|ions?)|outputs?|hyps?|hypothes[ie]s|candidates?|"
    r"resps?|responses?|completions?|decoded|synthetic|machine|assistant"
)
_HUMAN = re.compile(r"refs?|references?|gts?|(ground)?truths?|gold|humans?|manual")
_PERHAPS_HUMAN = re.compile(r"targets?|original|orig|true|actual|expected|labels?|annotations?")
_NO_CAPTION = re.compile(
    r"prompts?|questions?|instructions?|quer(y|ies)|inputs?|user|arguments|id|url|path|name|type|"
    r"date|time|scores?|(log)?probs?|length|reason|error|tags?|class(es)?|categor(y|ies)|keywords|"
    r"licen[cs]e|notes?|author"
)
_ANSWERERS = ("gpt", "assistant", "model", "bot", "chatgpt")
_REJECTED = ("is_rejected", "is_precanned")
_STRING = r"""[bu]?'(?:[^'\\]|\\.)*'|[bu]?"(?:[^"\\]|\\.)*\""""
# Python's, NumPy's and pandas's ways to print a list. NumPy's has no commas.
_ITEM = rf"(?:np\.str_\((?:{_STRING})\)|{_STRING}|None|null|nan|NaN|<NA>)"
_PRINTED_LIST = re.compile(
    rf"(?:(?:np\.)?array\()?[\[({{]\s*(?:{_ITEM}[\s,]*+)*+[\])}}](?:,\s*dtype=\S+)?\)?", re.DOTALL
)
_OPENS_LIKE_DATA = re.compile(
    r"""(\w+\()?[\[(]\s*[\[({]\s*["'\[{\d]|\{\s*["']|\[\s*["'].*["'],?\s+["']|(tensor|array)\(""",
    re.DOTALL,
)


class Unreadable(Exception):
    """What a cell holds in place of a caption."""


class Field(NamedTuple):
    """A column, or a key of a nested record."""

    name: str  # with dots, if it is nested
    values: Sequence[Any]
    texts: Sequence[str]  # those of its values that can be read

    def says(self, pattern: re.Pattern[str], name: str | None = None) -> bool:
        return any(map(pattern.fullmatch, words_of(self.name if name is None else name)))

    @property
    def rank(self) -> int | None:
        """Among the neutral names, by its own or else by that of the record around it."""
        names = [plain(part) for part in reversed(self.name.split("."))]
        return next((_NEUTRAL.index(name) for name in names if name in _NEUTRAL), None)

    @property
    def has_sentences(self) -> bool:
        return 2 * sum(map(_is_sentence, self.texts)) > len(self.texts)

    @property
    def is_scalar(self) -> bool:
        """Mostly single numbers or truth values."""
        filled = [str(each) for each in self.values if each not in (None, "")]
        scalars = [re.fullmatch(r"[-+\d.,e]+|true|false|nan", each.lower()) for each in filled]
        return 2 * sum(map(bool, scalars)) > len(filled)


def plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def is_caption_header(name: str) -> bool:
    return plain(name) in _NEUTRAL or any(n.fullmatch(plain(name)) for n in (_SYSTEM, _HUMAN))


def is_rejected(record: Mapping[str, Any]) -> bool:
    """By the flags with which a data set marks the captions that its own tools leave out."""
    return any(key in record and is_true(record[key]) for key in _REJECTED)


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1", "1.0", "yes")


def _is_sentence(text: str) -> bool:
    words = re.findall(r"(?:^|\s)\W?[^\W\d_]", text[:200])
    unspaced = sum(n.isalpha() and n > "\u0e00" for n in text[:200]) > 3
    return (len(words) > 1 or unspaced) and not is_image_name(text)


def caption_fields(fields: Sequence[Field], of_system: bool) -> tuple[list[Field], bool]:
    """The best candidates, and whether they can be taken: one, or such as caption_1, caption_2."""
    fields = [each for each in fields if not each.is_scalar] or fields
    fit = [each for each in fields if not each.says(_NO_CAPTION, each.name.rpartition(".")[2])]
    people = [each for each in fit if each.says(_HUMAN) or each.says(_PERHAPS_HUMAN)]
    system = [each for each in fit if each.says(_SYSTEM) and each not in people]
    neutral = [each for each in fit if each.rank is not None and each not in (*people, *system)]
    unknown = [n for n in fit if n.has_sentences and n not in (*people, *system, *neutral)]
    people = [n for n in people if n.has_sentences or is_caption_header(n.name)]
    if of_system:
        tiers = [system, neutral + unknown, people]
    else:
        human = [n for n in people if n.says(_HUMAN) and not n.says(_SYSTEM) and n.has_sentences]
        best = min((each.rank for each in _foremost(neutral) if each.rank is not None), default=0)
        named = [each for each in neutral if each.rank == best]
        rivals = [n for n in people if n.has_sentences and not plain(n.name).startswith("label")]
        tiers = [human, named and named + rivals, unknown + people, system]
    texts = [each for each in (fit if of_system else fields) if each.texts]
    texts = [each for each in texts if not is_image_name(each.texts[0])]
    tiers += [[each for each in texts if each.has_sentences], texts]
    found = _foremost(next(filter(None, tiers), []))
    names = {plain(each.name) for each in found}
    if len(names) == 1 and is_caption_header(plain(found[0].name.rpartition(".")[2])):
        return found, True
    distinct = list({tuple(each.texts): each for each in reversed(found)}.values())[::-1]
    return distinct, len(distinct) == 1


def _foremost(fields: list[Field]) -> list[Field]:
    """Text before token ids, the outer before the nested, and 'filtered_x' before 'x'."""
    fields = [each for each in fields if each.texts] or fields
    depth = min((each.name.count(".") for each in fields), default=0)
    names = {each.name for each in fields}
    return [n for n in fields if n.name.count(".") == depth and f"filtered_{n.name}" not in names]


@dataclass
class CaptionReader:
    """Takes the captions out of cells, however they are nested or printed."""

    of_system: bool
    key: str | None = None  # the user's choice within nested records
    tokenized: dict[str, str] = field(default_factory=dict)  # supplied words, by caption
    rejected: int = 0
    _chosen: dict[tuple[str, ...], list[str]] = field(default_factory=dict)

    def field(self, name: str, values: Iterable[Any]) -> Field:
        values, texts, trial = list(values), list[str](), CaptionReader(self.of_system)
        for value in values:
            with suppress(Unreadable):
                texts += filter(None, map(str.strip, trial.read(value)))
        return Field(name, values, texts)

    def read(self, value: Any) -> list[str]:
        value = parsed(value)
        if isinstance(value, str):
            if _OPENS_LIKE_DATA.match(value.lstrip()):
                raise Unreadable("a list or a record that is cut short or misspelt")
            return [value]
        if value is None or value != value:  # pandas writes NaN for nothing
            return []
        if isinstance(value, dict):
            return self._of_record(value)
        if isinstance(value, list | tuple):
            return self._of_list(value)
        raise Unreadable(
            "numbers, such as token ids" if isinstance(value, int | float) else "no text"
        )

    def _of_list(self, items: Sequence[Any]) -> list[str]:
        if items and all(isinstance(each, dict) for each in items):
            if all(n.keys() & {"from", "role"} and n.keys() & {"value", "content"} for n in items):
                turns = (
                    n for n in items if str(n.get("from", n.get("role"))).lower() in _ANSWERERS
                )
                return self._answer([each.get("value", each.get("content")) for each in turns])
            if all(str(each.get("type")).startswith(("text", "image")) for each in items):
                parts = (self.read(each.get("text")) for each in items)  # of one message
                return [" ".join(text for part in parts for text in part)]
        if len(items) > 2 and all(isinstance(n, str) and not _is_sentence(n) for n in items):
            raise Unreadable("a list of single words, which could be tokens or tags")
        return [text for item in items for text in self.read(item)]

    def _answer(self, answers: list[Any]) -> list[str]:
        if len(answers) > 1:
            raise Unreadable("a dialogue with several answers")
        return self.read(answers)

    def _of_record(self, record: dict[Any, Any]) -> list[str]:
        if not self.of_system and is_rejected(record):
            self.rejected += 1
            return []
        if self.key in record:
            return self.read(record[self.key])
        if record.keys() & {"human", "user"} and (answer := record.keys() & set(_ANSWERERS)):
            return self._answer([record[key] for key in answer])
        if isinstance(tokens := record.get("tokens"), list) and all(type(n) is str for n in tokens):
            words = " ".join(tokens)
            if "raw" in record or not any(map(is_caption_header, map(str, record))):
                self.tokenized[text := str(record.get("raw") or words)] = lower(
                    " ".join(words.split())
                )
                return [text]
        keys = tuple(record)
        if keys not in self._chosen:
            fields = [self.field(str(key), [record[key]]) for key in keys]
            found, is_clear = caption_fields(fields, self.of_system)
            if not is_clear:
                texts = f"several texts ({some(n.name for n in found)})" if found else "no text"
                raise Unreadable(f"a record with {texts}")
            self._chosen[keys] = [key for key in keys if str(key) in (n.name for n in found)]
        return [text for key in self._chosen[keys] for text in self.read(record[key])]


def parsed(cell: Any) -> Any:
    """The list or record that a cell spells as JSON or Python does, or else the cell."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text[-1:] not in ("]", ")", "}") or len(text) > 100 * MAX_CAPTION_CHARACTERS:
        return cell
    if text.count("[") + text.count("{") > 100 * MAX_JSON_DEPTH:
        return cell
    for load in (json.loads, _printed):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            if isinstance(value := load(text), list | tuple | dict):
                return value
    return cell


def _printed(text: str) -> Any:
    if _PRINTED_LIST.fullmatch(text):  # Python itself would join strings that lack their commas
        listed = re.sub(r",\s*dtype=\S+$", "", text)
        items = map(ast.literal_eval, re.findall(_STRING, listed, re.DOTALL))
        return [each.decode() if isinstance(each, bytes) else each for each in items]
    if re.search(r"""["']\s+["']""", text):
        raise ValueError("strings without commas, within something else")
    return ast.literal_eval(text)
