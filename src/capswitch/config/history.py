"""What an absent key meant before its default was changed.

A better default reaches new studies only. A params.yaml names its `version`, and a key that it
leaves out keeps the value that it had then, so an upgrade trains nothing again. To change a
default, raise PARAMS_VERSION, and enter the old value under the version that had it.
"""

import copy
from collections.abc import Mapping
from typing import Any

PARAMS_VERSION = 3
FORMER_DEFAULTS: dict[int, dict[str, Any]] = {
    1: {
        "ce.max_steps": 20,
        "rl.max_steps": 20,
        "decode.max_steps": 20,
        "retriever.batch_size": 10,
        "rerank.prefer_ended": False,
        "distil.epochs": 3,
        "distil.captions_per_image": 5,
        "distil.lr": 1e-3,
        "distil.decay": 0.5,
        "distil.length_weight": None,
        "distil.guidance": 0.0,
    },
    2: {"dial.no_stutter": None},
}


def former_defaults(version: int = 1) -> dict[str, Any]:
    """Return, by dotted key, the defaults of that version which differ from today's."""
    defaults: dict[str, Any] = {}
    for later_version in range(version, PARAMS_VERSION):
        defaults = FORMER_DEFAULTS[later_version] | defaults  # the earliest entry wins
    return defaults


def with_former_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a params.yaml, with what its absent keys meant in its version."""
    filled = copy.deepcopy(dict(values))
    version = filled.setdefault("version", 1)
    if not isinstance(version, int) or version not in FORMER_DEFAULTS:
        return filled
    vocabulary = filled.get("vocabulary")
    # Version 1 had no `auto`. Whoever sets it there wants the steps to follow.
    follows_data = isinstance(vocabulary, dict) and vocabulary.get("max_words") == "auto"
    for dotted_key, value in former_defaults(version).items():
        name, key = dotted_key.split(".")
        section = filled.setdefault(name, {})
        if isinstance(section, dict) and not (follows_data and key == "max_steps"):
            section.setdefault(key, value)
    return filled
