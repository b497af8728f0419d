"""The one loader of params.yaml. It reads YAML 1.2, as DVC does, so 5e-5 is a number."""

import copy
import json
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from capswitch.config.component_keys import params_class
from capswitch.config.conflicts import conflicts
from capswitch.config.history import former_defaults, with_former_defaults
from capswitch.config.locations import is_hugging_face, plugin_files
from capswitch.config.schema import ByModel, FeatureFiles, Params, Reinforcement
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.plugins import load_plugins
from capswitch.data.lengths import step_limit
from capswitch.data.readers.text_files import read_text

PARAMS = Path("params.yaml")
# Pydantic's errors for a key that takes one value, and was given something else.
_SINGLE_VALUE_ERRORS = ("bool_type", "float_type", "int_type", "string_type", "literal_error")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested values by dotted key: {"rl": {"lr": 1}} gives {"rl.lr": 1}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


class _WithoutDates(SafeConstructor):
    """Reads dates as text. No parameter is a date, so 2024-13-45 is a name like any other."""


_WithoutDates.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse_yaml(text: str, source: object) -> Any:
    """Return the value of YAML text. An error names `source` and the line."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _WithoutDates
    try:
        return yaml.load(text)
    except (YAMLError, RecursionError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or error
        raise CapswitchError(f"{where}: {problem}. Correct the YAML there.") from None


def load_params(
    path: Path = PARAMS, overrides: Mapping[str, Any] | None = None, *, as_text: bool = True
) -> Params:
    """Read and check params.yaml, with `overrides` on top.

    With `as_text`, strings in `overrides` are parsed as YAML, since Snakemake's --config leaves
    some numbers as strings.
    """
    if not path.is_file():
        raise CapswitchError(
            f"There is no {path} here. Go to a study's folder, or make one with `capswitch init`."
        )
    values = parse_yaml(read_text(path), path)
    if not isinstance(values, dict):
        raise CapswitchError(f"{path} must hold keys and values. `capswitch init` writes one.")
    for key, value in flatten(overrides or {}).items():
        assign(values, key, _parse_text(value) if as_text else value)
    return validate(values, path)


def _parse_text(value: Any) -> Any:
    """Return a value from --config, with its text parsed as YAML."""
    if isinstance(value, list):
        return [_parse_text(item) for item in value]
    return parse_yaml(value, "--config") if isinstance(value, str) else value


def assign(values: MutableMapping[str, Any], dotted_key: str, value: Any) -> None:
    """Set a dotted key in nested values, and make any missing section.

    A section that is a list of mappings (several grids of settings) gets the key in each of them.
    """
    if "." not in dotted_key:
        values[dotted_key] = value
        return
    name, rest = dotted_key.split(".", 1)
    if _is_list_of_grids(values.get(name)):
        for grid in values[name]:
            assign(grid, rest, copy.copy(value))
        return
    if not isinstance(values.get(name), MutableMapping):
        values[name] = {}
    assign(values[name], rest, value)


def _is_list_of_grids(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(item, MutableMapping) for item in value)


def validate(values: Mapping[str, Any], source: object) -> Params:
    """Return the checked parameters, or raise an error that names all their faults at once.

    It loads the plug-ins first, as their keys count too.
    """
    values = with_former_defaults(values)
    try:
        plugins = Params.model_validate({"plugins": values.get("plugins", [])}).plugins
        load_plugins(plugin_files(plugins))
        params = _with_step_limits(params_class(values).model_validate(values))
        faults = [*_per_model_faults(params), *conflicts(params)]
    except ValidationError as error:
        faults = list(_describe(error))
    if faults:
        raise CapswitchError("\n".join(f"{source}: {fault}" for fault in dict.fromkeys(faults)))
    return params


def _with_step_limits(params: Params) -> Params:
    """Return the parameters with a number for each `max_steps` that is `auto`.

    If `vocabulary.max_words` is `auto` too, they stay so until the corpus has been read.
    """
    max_words = params.vocabulary.max_words
    if max_words == "auto":
        return params
    steps = {"max_steps": step_limit(max_words, subwords=is_hugging_face(params.single_base))}
    updated = {}
    for name in ("ce", "rl", "decode"):
        section = getattr(params, name)
        if section.max_steps == "auto":
            updated[name] = section.model_copy(update=steps)
    return params.model_copy(update=updated)


def default_values() -> dict[str, Any]:
    """Return today's defaults of all keys, nested as in params.yaml."""
    return params_class({})().model_dump()


def values_when_absent() -> dict[str, Any]:
    """Return, by dotted key, the value to assume where a stored result does not name the key."""
    return flatten(default_values()) | former_defaults()


def _per_model_faults(params: Params) -> Iterator[str]:
    """Yield the faults that sections have, once each model's `per_model` keys are applied."""
    for name, section in params:
        if not isinstance(section, ByModel):
            continue
        for model in dict.fromkeys([*section.per_model, *params.models]):
            try:
                settings = section.for_model(model)
            except ValidationError as error:
                yield from _describe(error, section=[name], shown_as=[name, "per_model", model])
                continue
            if (
                isinstance(settings, Reinforcement)
                and settings.baseline == "leave_one_out"
                and settings.samples < 2
            ):
                yield "rl.samples: the leave_one_out baseline needs 2 or more."


def _describe(
    error: ValidationError, section: Sequence[str] = (), shown_as: Sequence[str] = ()
) -> Iterator[str]:
    """Yield a message for each of pydantic's errors, with the key as params.yaml has it.

    If only a part of the file was checked, `section` is its path in the schema, and `shown_as` its
    path in the file.
    """
    defaults = default_values()
    for fault in error.errors():
        path = [str(part) for part in fault["loc"]]
        if fault["type"] == "extra_forbidden":
            parents = [name for name in path[:-1] if not name.isdecimal()]  # no list positions
            hint = _suggest_key(path[-1], [*section, *parents], defaults)
            yield f"{'.'.join([*shown_as, *parents, path[-1]])} is not a parameter. {hint}"
            continue
        # Pydantic adds list positions and the names of alternatives, which are no keys.
        key = ".".join(part for part in (*shown_as, *path) if part.isidentifier())
        if fault["type"] == "value_error":
            yield f"{key}: {fault['ctx']['error']}"
        elif fault["type"] == "missing":
            yield f"{key} is missing. Add it."
        elif fault["type"] == "model_type":
            yield f"{key}: it is {fault['input']!r}, but should be a section of indented keys."
        elif _is_list_for_single_value(fault):
            yield f"{key}: it takes one value. {_sweep_hint(key, fault['input'])}"
        else:
            yield f"{key}: it is {fault['input']!r}, but {fault['msg'].removeprefix('Input ')}."


def _is_list_for_single_value(fault: ErrorDetails) -> bool:
    """Return whether a key that takes one value was given several."""
    is_several = isinstance(fault["input"], list) and len(fault["input"]) > 1
    is_in_list = any(isinstance(part, int) for part in fault["loc"])
    return is_several and not is_in_list and fault["type"] in _SINGLE_VALUE_ERRORS


def _sweep_hint(key: str, values: Sequence[Any]) -> str:
    """Return the commands that run the study once for each of the key's values."""
    texts = [json.dumps(value, ensure_ascii=False, default=str) for value in values]
    override = f"{key}={','.join(texts)}".replace("'", "'\\''")  # for the shell
    return (
        "To try each of these, keep one in params.yaml, and queue a sweep: "
        f"dvc exp run --queue -S '{override}' && dvc exp run --run-all"
    )


def _suggest_key(name: str, parents: Sequence[str], defaults: Mapping[str, Any]) -> str:
    """Return a hint for an unknown key: a similar one in its section, or its name in another."""
    if "per_model" in parents:  # only that of `features` is checked with the whole file
        return suggest(name, FeatureFiles.model_fields)
    siblings = defaults
    for parent in parents:
        section = siblings[parent]
        siblings = section[0] if isinstance(section, list) else section  # a list of grids
    elsewhere = [key for key in flatten(defaults) if key.endswith(f".{name}")]
    if elsewhere and not get_close_matches(name, siblings, cutoff=0.75):
        return f"Did you mean {' or '.join(elsewhere)}?"
    return suggest(name, siblings)
