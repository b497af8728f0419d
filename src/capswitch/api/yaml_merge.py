"""Carry a user's edits of a YAML file over to a new release of that file."""

import io
import re
from typing import Any

from ruamel.yaml import YAML

_ABSENT = object()  # stands for the value of a key that is not there


def merge_yaml(original: str, edited: str, new: str) -> tuple[str, list[str]]:
    """Return `new` with the edits that turned `original` into `edited`, and those left out.

    Values are compared, not lines, as DVC's own commands lay a file out anew. An edit is left out
    if `new` changes the same value.
    """
    yaml = round_trip_yaml()
    yaml.indent(mapping=2, sequence=4, offset=2)
    conflicts: list[str] = []
    document = _merge(yaml.load(original), yaml.load(edited), yaml.load(new), "", conflicts)
    merged = dump_yaml(document, yaml)
    accounted_for = {*_comments(original), *_comments(merged)}
    lost_comments = [comment for comment in _comments(edited) if comment not in accounted_for]
    return merged, conflicts + lost_comments


def round_trip_yaml() -> YAML:
    """Return a reader and writer of YAML that keeps comments, quotes and long lines."""
    yaml = YAML()
    yaml.width = 1000
    yaml.preserve_quotes = True
    return yaml


def dump_yaml(document: Any, yaml: YAML) -> str:
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


def _merge(original: Any, edited: Any, new: Any, key: str, conflicts: list[str]) -> Any:
    """Return the merged value of a dotted key. Add the key to `conflicts` if its edit is lost."""
    if edited in (original, new):
        return new
    if new == original:
        return edited
    if all(isinstance(value, dict) for value in (original, edited, new)):
        return _merge_mappings(original, edited, new, key, conflicts)
    if all(isinstance(value, list) for value in (original, edited, new)):
        return _merge_lists(original, edited, new)
    conflicts.append(key)
    return new


def _merge_mappings(
    original: dict[str, Any],
    edited: dict[str, Any],
    new: dict[str, Any],
    key: str,
    conflicts: list[str],
) -> dict[str, Any]:
    """Change `new` in place, so that it keeps its order and comments, and return it."""
    for name in dict.fromkeys([*new, *edited]):
        merged = _merge(
            original.get(name, _ABSENT),
            edited.get(name, _ABSENT),
            new.get(name, _ABSENT),
            f"{key}.{name}" if key else name,
            conflicts,
        )
        if merged is _ABSENT:
            new.pop(name, None)
        else:
            new[name] = merged
    return new


def _merge_lists(original: list[Any], edited: list[Any], new: list[Any]) -> list[Any]:
    """Return `new` without the items that the user removed, and with those that they added."""
    kept = [item for item in new if item in edited or item not in original]
    added = [item for item in edited if item not in original and item not in new]
    return kept + added


def _comments(text: str) -> list[str]:
    return re.findall(r"(?<!\S)#.*\S", text)
