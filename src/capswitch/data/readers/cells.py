"""Take the text out of a cell, however it is nested or printed."""

import ast
import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from capswitch.core.errors import some
from capswitch.data.limits import MAX_CAPTION_CHARACTERS, MAX_JSON_DEPTH
from capswitch.data.readers.captions import Field, Header, caption_fields, is_caption_header
from capswitch.data.tokens import lower

_SPEAKER = ("from", "role", "speaker")
_SPEECH = ("value", "content", "text", "parts")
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
    r"|\[\s*\d+(\s+\d+){2}",  # NumPy's numbers
    re.DOTALL,
)
_SERIES_END = re.compile(r"(\n\s*|  |Name: .*, )dtype: \w+\Z")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
# A sentence goes on after the bracket: "Sign('STOP') on a pole".
_PROSE = re.compile(r"(?:['\u2019]s|[,.:;]| [-\u2013\u2014&])? +[^\W\d]\w*+(?![(=])")


class Unreadable(Exception):
    """What a cell holds in place of a caption."""


def is_turn(record: Mapping[str, Any]) -> bool:
    """Return whether a record is one turn of a dialogue."""
    return bool(record.keys() & set(_SPEAKER) and record.keys() & set(_SPEECH))


def is_rejected(record: Mapping[str, Any]) -> bool:
    """Return whether a data set flags this caption as one that its own tools leave out."""
    return any(key in record and is_true(record[key]) for key in _REJECTED)


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1", "1.0", "yes")


@dataclasses.dataclass
class CaptionReader:
    """Takes the captions out of cells, however they are nested or printed."""

    of_system: bool
    key: str | None = None  # the user's choice within nested records
    # The words that a file supplies, by caption.
    tokenized: dict[str, str] = dataclasses.field(default_factory=dict)
    rejected: int = 0
    # For each layout of a record, the keys that hold its captions.
    _chosen: dict[tuple[str, ...], list[str]] = dataclasses.field(default_factory=dict)

    def field(self, name: str, values: Iterable[Any]) -> Field:
        """Return a column with the texts that can be read from it. This reader is not changed."""
        values = list(values)
        texts: list[str] = []
        trial = CaptionReader(self.of_system)
        for value in values:
            with suppress(Unreadable):
                texts += filter(None, map(str.strip, trial.read(value)))
        return Field(name, values, texts)

    def read(self, value: Any) -> list[str]:
        """Return a cell's captions. Raise Unreadable if it holds something else."""
        if isinstance(value, bytes):
            value = value.decode(errors="surrogateescape")
        value = parsed(value)
        if isinstance(value, str):
            if not value.isascii() and re.search("[\ud800-\udfff]", value):
                raise Unreadable("not Unicode text")
            if _is_printed_data(value.strip()):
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
        """Return the captions in a dialogue, in the parts of a message, or in a plain list."""
        if items and all(isinstance(item, dict) for item in items):
            if all(map(is_turn, items)):
                return self._answer([_first(turn, _SPEECH) for turn in items if _is_answer(turn)])
            if all(str(item.get("type")).startswith(_MESSAGE_PARTS) for item in items):
                parts = (self.read(item.get("text")) for item in items)  # of one message
                return [" ".join(text for part in parts for text in part)]
        has_image = [isinstance(item, str) and "<image>" in item for item in items[:2]]
        if has_image == [True, False]:  # a prompt, and then its answer
            return self._answer(list(items[1::2]))
        return [text for item in items for text in self.read(item)]

    def _answer(self, answers: list[Any]) -> list[str]:
        """Return the captions in a dialogue's only answer."""
        if len(answers) > 1:
            raise Unreadable("a dialogue with several answers")
        return self.read(answers)

    def _of_record(self, record: dict[Any, Any]) -> list[str]:
        """Return the captions in a turn of a dialogue, Karpathy's sentence, or any other record."""
        if not self.of_system and is_rejected(record):
            self.rejected += 1
            return []
        if record.get("error") and record.keys() <= {"error", "type", "status", "code", "message"}:
            return [f"Error: {record['error']}"]  # an API's reply, to be counted as a failure
        if self.key in record:
            return self.read(record[self.key])
        if is_turn(record):
            speaker = _first(record, _SPEAKER)
            speech = _first(record, _SPEECH)
            if isinstance(speaker, list) and isinstance(speech, list):  # Arrow's list of all turns
                turns = zip(speaker, speech, strict=False)
                speech = [{"from": name, "value": text} for name, text in turns]
            return self.read(speech)
        if record.keys() & {"human", "user"} and (answer := record.keys() & set(_ANSWERERS)):
            return self._answer([record[key] for key in answer])
        tokens = record.get("tokens")
        if isinstance(tokens, list) and all(type(token) is str for token in tokens):
            words = " ".join(tokens)
            if "raw" in record or not any(map(is_caption_header, map(str, record))):
                text = str(record.get("raw") or words)
                self.tokenized[text] = lower(" ".join(words.split()))
                return [text]
        return self._of_caption_keys(record)

    def _of_caption_keys(self, record: dict[Any, Any]) -> list[str]:
        """Return the captions under those of a record's keys that `caption_fields` chooses."""
        keys = tuple(record)
        chosen = self._chosen.get(keys)
        if chosen is None:
            fields = [self.field(str(key), [record[key]]) for key in keys]
            has_text = any(field.texts for field in fields if field.header is not Header.NO_CAPTION)
            nested = [value for value in record.values() if isinstance(value, dict | list)]
            if not has_text and (nested or None in record.values()):
                return self.read(nested)
            found, is_clear = caption_fields(fields, self.of_system)
            names = [field.name for field in found]
            if not is_clear:
                texts = f"several texts ({some(names)})" if found else "no text"
                raise Unreadable(f"a record with {texts}")
            chosen = [key for key in keys if str(key) in names]
            if found[0].has_sentences:  # an odd record must not decide for those after it
                self._chosen[keys] = chosen
        return [text for key in chosen for text in self.read(record[key])]


def _is_answer(turn: Mapping[str, Any]) -> bool:
    return str(_first(turn, _SPEAKER)).lower() in _ANSWERERS


def _first(record: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Return the value of the first of these keys that the record has."""
    return next(record[key] for key in keys if key in record)


def _is_printed_data(text: str) -> bool:
    """Return whether a program printed the text. A sentence that only starts so is a caption."""
    if "dtype: " in text and _SERIES_END.search(text):
        return True
    if not _DATA.match(text):
        return False
    opening = next(character for character in text if character in _CLOSING)
    depth = 0
    for place, character in enumerate(text):
        if character == opening:
            depth += 1
        elif character == _CLOSING[opening]:
            depth -= 1
            if depth == 0:
                return not _PROSE.match(text, place + 1)
    return True


def cell_text(cell: Any) -> str:
    """Return the text of a cell that should hold a name. It may stand alone in a list."""
    cell = parsed(cell)
    if isinstance(cell, list | tuple) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or cell != cell else json.dumps(cell, default=str, skipkeys=True)


def parsed(cell: Any) -> Any:
    """Return the list or record that a cell spells as JSON or Python does, or else the cell."""
    text = cell.strip() if isinstance(cell, str) else ""
    if fenced := _FENCED.fullmatch(text):
        return parsed(fenced[1])
    if text.startswith(("b'", 'b"', '"[', '"{')) and re.fullmatch(_STRING, text, re.DOTALL):
        with suppress(ValueError, SyntaxError):
            return parsed(_parse_printed(f"[{text}]")[0])
    if re.fullmatch(r"\[\d+\]", text):  # such as a year
        return cell
    if text[-1:] not in ("]", ")", "}") or len(text) > 100 * MAX_CAPTION_CHARACTERS:
        return cell
    if text.count("[") + text.count("{") > 100 * MAX_JSON_DEPTH:
        return cell
    for load in (json.loads, _parse_printed):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            if isinstance(value := load(text), list | tuple | dict):
                return value
    return cell


def _parse_printed(text: str) -> Any:
    """Return the value that Python, NumPy or pandas has printed as this text."""
    if _PRINTED_LIST.fullmatch(text):  # Python itself would join strings that lack their commas
        listed = re.sub(r",\s*dtype=\S+$", "", text)
        items = map(ast.literal_eval, re.findall(_STRING, listed, re.DOTALL))
        return [item.decode() if isinstance(item, bytes) else item for item in items]
    if re.search(r"""["']\s+["']""", text):
        raise ValueError("strings without commas, within something else")
    return ast.literal_eval(text)
