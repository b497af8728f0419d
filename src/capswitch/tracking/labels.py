"""The start of a run's name, which says how it differs from the baseline: 'rl.lr=0.002'."""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import count

from capswitch.core.digests import digest_of
from capswitch.tracking.identity import CHOSEN, first_defaults, is_grid, section_of

_LONGEST = 150  # in characters; a run's whole name may have 250
_MADE_UP_BY_DVC = re.compile(r"[a-z]{5}-[a-z]{4}")  # such as 'pupal-roma'


def new_label(
    params: Mapping[str, str], changes: Sequence[str], taken: Mapping[str, Mapping[str, str]]
) -> str:
    """Return a label that no other parent of the model has. The baseline's is empty.

    It starts with `changes`, which are a DVC experiment's. `taken` has the other parents'
    parameters by their labels. While one of those has this label, what differs from it is added.
    """
    words = [change.removeprefix("comparisons.") for change in changes]
    while (label := _joined(words)) in taken:
        more = [word for word in _differences(taken[label], params) if word not in words]
        if not more:  # dropped methods can be many, so they are named only if nothing else differs
            dropped = (f"-{method}" for method in _methods_only_in(taken[label], params))
            more = [word for word in dropped if word not in words]
        if not more:  # the same parameters have given other results, as after an edit of a plug-in
            return numbered(label, taken)
        words += more
    return label


def numbered(name: str, taken: Container[str]) -> str:
    """Return the name, with '#2' or a higher number after it if it is taken."""
    if name not in taken:
        return name
    candidates = (f"{name} #{number}".lstrip() for number in count(2))
    return next(candidate for candidate in candidates if candidate not in taken)


def run_name(name: str, label: str, dvc_experiment: str) -> str:
    """Return the name after its label, or after the name that a user gave the DVC experiment."""
    if dvc_experiment and not _MADE_UP_BY_DVC.fullmatch(dvc_experiment):
        label = dvc_experiment
    return f"{label}: {name}" if label else name


def _differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return 'key=value' for each changed key, and '+method' for each new method."""
    sections = set(map(section_of, before))
    words = []
    for key, value in now.items():
        if key.startswith(CHOSEN):
            continue
        if key in before:
            has_changed = before[key] != value
        else:  # A whole new section goes with a new method, which is named below.
            is_default = value == first_defaults().get(key)
            has_changed = section_of(key) in sections and not (is_default or is_grid(key, value))
        if has_changed:
            words.append(f"{key.removeprefix('comparisons.')}={_short(value)}")
    return words + [f"+{method}" for method in _methods_only_in(now, before)]


def _methods_only_in(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """Return the methods that only the first parent has, without the switches on top of them."""
    if not _methods(second):  # it has no winners yet
        return []
    methods = _methods(first) - _methods(second)
    return sorted(name for name in methods if name.rpartition("-")[0] not in methods)


def _methods(params: Mapping[str, str]) -> set[str]:
    return {key.removeprefix(CHOSEN) for key in params if key.startswith(CHOSEN)}


def _short(value: str) -> str:
    """Return a list without its spaces and quotes, and a list of one without its brackets too."""
    if not value.startswith("["):
        return value
    items = value.replace(", ", ",").replace("'", "")
    return items if "," in items or items == "[]" else items[1:-1]


def _joined(words: Sequence[str]) -> str:
    label = " ".join(words)
    return label if len(label) <= _LONGEST else f"{label[:_LONGEST]}… {digest_of(label)[:6]}"
