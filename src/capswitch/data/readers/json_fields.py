"""Take values from users' JSON, and say where one is wrong."""

from typing import Any

from capswitch.core.errors import CapswitchError


def required(record: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), kind):
        wanted = "a list" if kind is list else "text"
        raise CapswitchError(f"{where}: '{key}' must be {wanted}. Add it, or correct it.")
    return record[key]


def identifier(record: Any, key: str, where: str, *, optional: bool = False) -> str:
    """Empty if it is optional and absent."""
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas saves a column with gaps
        value = int(value)
    if isinstance(value, int | str) and not isinstance(value, bool):
        return str(value).strip()
    if value is None and optional:
        return ""
    raise CapswitchError(f"{where}: '{key}' is {value!r}. Give a whole number or text.")
