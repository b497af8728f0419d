"""Compare the descriptions of what made two sets of features."""

from collections.abc import Mapping
from typing import Any


def same_origin(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether both describe the same features. An unknown revision agrees with any."""
    if first.get("revision") and second.get("revision"):
        return first == second
    return {**first, "revision": None} == {**second, "revision": None}
