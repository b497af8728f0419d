"""Tables map a name to 'module:attribute', so that a module is imported only when it is used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from capswitch.errors import CapswitchError, suggest


def resolve(table: Mapping[str, str], name: str) -> Any:
    if name not in table:
        raise CapswitchError(f"'{name}' is not known. {suggest(name, table)}")
    return load_entry(table[name])


def load_entry(entry: str) -> Any:
    module, _, attribute = entry.partition(":")
    loaded = import_module(module)
    return getattr(loaded, attribute) if attribute else loaded
