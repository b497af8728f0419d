"""How a study differs from its Git commit, so that the commit and this list describe a run."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from capswitch.config.loading import PARAMS, flatten, parse_yaml
from capswitch.core.errors import CapswitchError
from capswitch.core.machine import output_of
from capswitch.data.readers.text_files import read_text


def uncommitted_changes(overrides: Mapping[str, Any], plugins: Iterable[str]) -> list[str]:
    """Return each changed key as 'rl.lr=0.002', and then the names of the changed files.

    `overrides` are those of Snakemake's --config. A plug-in that Git does not track counts too.
    """
    edited = output_of("git", "diff", "--name-only", "--relative", "-z", "HEAD") or ""
    # DVC writes its lock file as the run goes.
    files = [name for name in edited.split("\0") if name not in ("", str(PARAMS), "dvc.lock")]
    files += [file for file in plugins if not output_of("git", "ls-files", "--", file)]
    return [*_changed_keys(overrides), *files]


def _changed_keys(overrides: Mapping[str, Any]) -> list[str]:
    """Return the keys that differ from the commit's, or the file's name if it has none to read."""
    try:
        committed = parse_yaml(output_of("git", "show", f"HEAD:./{PARAMS}") or "", PARAMS)
    except CapswitchError:
        committed = None
    if not isinstance(committed, dict):
        return [str(PARAMS)]
    before = flatten(committed)
    now = flatten(parse_yaml(read_text(PARAMS), PARAMS)) | flatten(overrides)
    changed = {key: now[key] for key in now if key not in before or before[key] != now[key]}
    changed |= {key: "default" for key in before if key not in now}
    return [f"{key}={_as_typed(value)}" for key, value in changed.items()]


def _as_typed(value: Any) -> str:
    """Return a value as one would type it after `dvc exp run -S KEY=`."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
