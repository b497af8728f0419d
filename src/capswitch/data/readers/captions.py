"""Which fields of a record are its captions, and the text inside them.

A file often has people's captions beside a system's. Their names say which is which, and where
they do not, we ask: the wrong one gives a plausible score.
"""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    r"preds?|predict(ed|ions?)?|gen|generat(ed|ions?)|outputs?|hyps?|hypothes[ie]s|resps?|"
    r"responses?|completions?|decoded|synthetic|assistant|candidate"
)
_HUMAN = re.compile(r"refs?|references?|gts?|(ground)?truths?|gold|humans?|manual")
_PERHAPS_HUMAN = re.compile(r"targets?|original|orig|true|actual|expected")
_LABEL = re.compile(r"labels?|annotations?")
# A name's last word says what the field is: 'generated_text' is a caption, and 'generated_by' none.
_TEXT = re.compile(
    r"captions?|caps?|texts?|strs?|strings?|sentences?|descriptions?|answers?|labels?|content|"
    r"value|raw|list|ids|tokens"
)
_NO_CAPTION = re.compile(
    r"prompts?|questions?|instructions?|quer(y|ies)|inputs?|user|arguments|id|url|path|file|dir|"
    r"name|type|role|model|object|status|version|date|time|at|by|scores?|(log)?probs?|length|"
    r"reason|error|tags?|class(es)?|categor(y|ies)|keywords|licen[cs]e|notes?|author|source"
)
_CITATION = re.compile(r"et al|doi|https?:|\b(19|20)\d\d\b")
_SPEAKER, _SPEECH = ("from", "role", "speaker"), ("value", "content", "text", "parts")
_MESSAGE_PARTS = ("text", "image", "think", "tool")
_ANSWERERS = ("gpt", "assistant", "model", "bot", "chatgpt", "ai")
_REJECTED = ("is_rejected", "is_precanned")
_STRING = r"""[bu]?'(?:[^'\\]|\\.)*'|[bu]?"(?:[^"\\]|\\.)*\""""
# Python's, NumPy's and pandas's ways to print a list. NumPy's has no commas.
_ITEM = rf"(?:np\.str_\((?:{_STRING})\)|{_STRING}|None|null|nan|NaN|<NA>)"
_PRINTED_LIST = re.compile(
    rf"(?:(?:np\.)?array\()?[\[({{]\s*(?:{_ITEM}[\s,]*+)*+[\])}}](?:,\s*dtype=\S+)?\)?", re.DOTALL
)
_FENCED = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)
# What a program has printed, and `parsed` could not read.
_DATA = re.compile(
    r"""\[?[\w.]+\(\s*(["'\[{]|b'|\w+=)"""  # such as tensor([ and Message(content=
    r"""|[\[(]\s*[\[({]\s*["'\[{\d]|\{\s*["']|\[b["']"""  # a list of lists, or a record
    r"""|\[\s*["'](.*["'],?\s+["']|[^\]]*\Z)"""  # a list of strings that does not end well
    r"|\[\s*\d+(\s+\d+){2}|.*\bdtype: \w+\Z",  # NumPy's numbers, and pandas's series
    re.DOTALL,
)


class Unreadable(Exception):
    """What a cell holds in place of a caption."""


class Field(NamedTuple):
    """A column, or a key of a nested record."""

    name: str  # with dots, if it is nested
    values: Sequence[Any]
    texts: Sequence[str]  # those of its values that can be read

    @property
    def kind(self) -> str:
        """What its name says of it: its author, 'neutral', 'label', 'none', or nothing."""
        words, own = words_of(self.name), words_of(self.name.rpartition(".")[2]) or [""]

        def says(pattern: re.Pattern[str], among: Sequence[str] = words) -> bool:
            return any(map(pattern.fullmatch, among))

        if says(_NO_CAPTION, own[-2:-1] if own[-1] in ("text", "str", "ids") else own[-1:]):
            return "none"
        if any(says(each, own[-1:]) for each in (_TEXT, _SYSTEM, _HUMAN, _PERHAPS_HUMAN, _LABEL)):
            if says(_HUMAN) and not says(_SYSTEM):
                return (
                    "none" if _mostly(_CITATION.search, self.texts) and len(own) == 1 else "human"
                )
            if says(_HUMAN) or says(_PERHAPS_HUMAN):
                return "perhaps human"
            if says(_SYSTEM):
                return "system"
            if says(_LABEL):
                return "label"
        return "" if self.rank is None else "neutral"

    @property
    def rank(self) -> int | None:
        """Among the neutral names, by its own or else by that of the record around it."""
        names = [plain(part) for part in reversed(self.name.split("."))]
        return next((_NEUTRAL.index(name) for name in names if name in _NEUTRAL), None)

    @property
    def has_lists(self) -> bool:
        return len(self.texts) > 1.5 * len(self.values)

    @property
    def has_sentences(self) -> bool:
        return _mostly(_is_sentence, self.texts)

    @property
    def is_scalar(self) -> bool:
        """Mostly single numbers or truth values."""
        filled = [str(each) for each in self.values if each not in (None, "")]
        scalars = [re.fullmatch(r"[-+\d.,e]+|true|false|nan", each.lower()) for each in filled]
        return 2 * sum(map(bool, scalars)) > len(filled)


def _mostly(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


def plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def is_caption_header(name: str) -> bool:
    return plain(name) in _NEUTRAL or any(n.fullmatch(plain(name)) for n in (_SYSTEM, _HUMAN))


def is_turn(record: Mapping[str, Any]) -> bool:
    """Of a dialogue."""
    return bool(record.keys() & set(_SPEAKER) and record.keys() & set(_SPEECH))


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
    named: defaultdict[str, list[Field]] = defaultdict(list)  # by kind
    worded: defaultdict[str, list[Field]] = defaultdict(list)  # those that hold sentences
    for each in fields:
        named[each.kind].append(each)
        worded[each.kind] += [each] * each.has_sentences
    people = [*worded["human"], *worded["perhaps human"], *worded["label"]]
    if of_system:
        open_ = _foremost(named["neutral"] + worded[""])
        # A system's words, ids or blanks, beside what may be the same decoded, or people's.
        odd = [n for n in named["system"] if is_caption_header(n.name) or not n.texts]
        if (
            open_
            and odd
            and not worded["system"]
            and any(each.values[0] is not None for each in odd)
        ):
            return odd + open_, False
        tiers = [worded["system"], open_, named["system"], people]
    else:
        best = min((each.rank or 0 for each in _foremost(named["neutral"])), default=0)
        first = _foremost([each for each in named["neutral"] if each.rank == best])
        own = {text for each in first for text in each.texts}
        # Lists of other sentences beside a single one may be the references of a system's caption.
        lists = [n for n in (*worded["neutral"], *worded[""], *people) if n.has_lists]
        rivals = [each for each in lists if not own.issubset(each.texts)]
        rivals *= not any(each.has_lists for each in first)
        tiers = [worded["human"], first and first + rivals + worded["perhaps human"]]
        tiers += [worded[""] + people, worded["system"]]
    texts = [each for each in fields if each.texts and not is_image_name(each.texts[0])]
    fit = [each for each in texts if each.kind != "none"]
    tiers += [fit] if of_system else [[each for each in texts if each.has_sentences], fit, texts]
    tiers += [[each for each in fields if is_caption_header(each.name)]]
    found = _foremost(next(filter(None, tiers), []))
    names = {plain(each.name) for each in found}
    if len(names) == 1 and is_caption_header(found[0].name.rpartition(".")[2]):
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
        value = parsed(
            value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
        )
        if isinstance(value, str):
            if not value.isascii() and re.search("[\ud800-\udfff]", value):
                raise Unreadable("not Unicode text")
            if _DATA.match(value.strip()):
                raise Unreadable("printed data that is cut short, or of a kind that we cannot read")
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
            if all(map(is_turn, items)):
                turns = (n for n in items if str(_first(n, _SPEAKER)).lower() in _ANSWERERS)
                return self._answer([_first(turn, _SPEECH) for turn in turns])
            if all(str(each.get("type")).startswith(_MESSAGE_PARTS) for each in items):
                parts = (self.read(each.get("text")) for each in items)  # of one message
                return [" ".join(text for part in parts for text in part)]
        if len(items) > 1 and isinstance(items[0], str) and "<image>" in items[0]:
            return self._answer(list(items[1::2]))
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
        if is_turn(record):
            who, what = _first(record, _SPEAKER), _first(record, _SPEECH)
            if isinstance(who, list) and isinstance(what, list):  # all turns, as Arrow stores them
                what = [{"from": a, "value": b} for a, b in zip(who, what, strict=False)]
            return self.read(what)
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
            if not any(each.texts for each in fields if each.kind != "none") and any(
                isinstance(value, dict | list) or value is None for value in record.values()
            ):
                return self.read([n for n in record.values() if isinstance(n, dict | list)])
            found, is_clear = caption_fields(fields, self.of_system)
            if not is_clear:
                texts = f"several texts ({some(n.name for n in found)})" if found else "no text"
                raise Unreadable(f"a record with {texts}")
            chosen = [key for key in keys if str(key) in (each.name for each in found)]
            if found[0].has_sentences:  # an odd record must not decide for those after it
                self._chosen[keys] = chosen
        return [text for key in self._chosen.get(keys) or chosen for text in self.read(record[key])]


def _first(record: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next(record[key] for key in keys if key in record)


def parsed(cell: Any) -> Any:
    """The list or record that a cell spells as JSON or Python does, or else the cell."""
    text = cell.strip() if isinstance(cell, str) else ""
    if fenced := _FENCED.fullmatch(text):
        return parsed(fenced[1])
    if text.startswith(("b'", 'b"', '"[', '"{')) and re.fullmatch(_STRING, text, re.DOTALL):
        with suppress(ValueError, SyntaxError):
            return parsed(_printed(f"[{text}]")[0])
    if re.fullmatch(r"\[\d+\]", text):  # such as a year
        return cell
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
