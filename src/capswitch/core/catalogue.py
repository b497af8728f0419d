"""Read and format catalogue.json, the list of capswitch's components that planning reads.

It holds what each decorator registers, so that planning need not import the modules, and PyTorch
with them. `make generate` writes it. Nobody edits it by hand.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from capswitch.core.param_types import NAMED_TYPES
from capswitch.core.signatures import Key

CATALOGUE = Path(__file__).with_name("catalogue.json")
Entry = dict[str, Any]  # the arguments of a `registry.Component`


def read_catalogue() -> list[Entry]:
    entries = json.loads(CATALOGUE.read_bytes())
    for entry in entries:
        for trait, value in entry.items():
            if isinstance(value, list):  # JSON has no tuples
                entry[trait] = tuple(value)
        entry["keys"] = {name: _key_from_json(**key) for name, key in entry["keys"].items()}
    return list(entries)


def format_catalogue(entries: Iterable[Entry]) -> str:
    """Return the text of catalogue.json, with a line for each component."""
    lines = []
    for entry in entries:
        keys = {name: _key_to_json(name, key) for name, key in entry["keys"].items()}
        lines.append(json.dumps(entry | {"keys": keys}))
    return "[\n" + ",\n".join(lines) + "\n]\n"


def _key_to_json(name: str, key: Key) -> dict[str, Any]:
    """Return a key with its type as a name, or as the list of a Literal's choices."""
    if get_origin(key.annotation) is Literal:
        return {"type": get_args(key.annotation), "default": key.default}
    for type_name, annotation in NAMED_TYPES.items():
        if annotation == key.annotation:
            return {"type": type_name, "default": key.default}
    raise TypeError(f"Annotate '{name}' with a Literal or one of {', '.join(NAMED_TYPES)}.")


def _key_from_json(type: str | list[str], default: Any) -> Key:
    annotation = NAMED_TYPES[type] if isinstance(type, str) else Literal[tuple(type)]
    return Key(annotation, default)
