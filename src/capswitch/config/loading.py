"""The one loader of params.yaml. It reads YAML 1.2, as DVC does, so 5e-5 is a number."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from capswitch.config.component_keys import params_class, rival_defaults
from capswitch.config.history import former_defaults, with_former_defaults
from capswitch.config.locations import is_hugging_face, plugin_files
from capswitch.config.schema import Params
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.plugins import load_plugins
from capswitch.core.registry import ARCHITECTURES, FOREIGN_ARCHITECTURES, METRICS, OBJECTIVES
from capswitch.data.lengths import step_limit
from capswitch.data.readers.text_files import read_text
from capswitch.metrics import ALWAYS_COMPUTED
from capswitch.report.names import SET_SCORES, method_labels, score_labels

PARAMS = Path("params.yaml")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


class _WithoutDates(SafeConstructor):
    """No parameter is a date, so 2024-13-45 is a name like any other."""


_WithoutDates.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse_yaml(text: str, source: object) -> Any:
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
    """Snakemake's --config leaves some numbers in `overrides` as text."""
    if not path.is_file():
        raise CapswitchError(
            f"There is no {path} here. Go to a study's folder, or make one with `capswitch init`."
        )
    values = parse_yaml(read_text(path), path)
    if not isinstance(values, dict):
        raise CapswitchError(f"{path} must hold keys and values. `capswitch init` writes one.")
    for key, value in flatten(overrides or {}).items():
        assign(values, key, _reparsed(value) if as_text else value)
    return validate(values, path)


def _reparsed(value: Any) -> Any:
    if isinstance(value, list):
        return [_reparsed(item) for item in value]
    return parse_yaml(value, "--config") if isinstance(value, str) else value


def assign(values: MutableMapping[str, Any], dotted_key: str, value: Any) -> None:
    *sections, key = dotted_key.split(".")
    for depth, section in enumerate(sections, start=1):
        grids = values.get(section)
        if isinstance(grids, list) and grids and all(isinstance(n, MutableMapping) for n in grids):
            for grid in grids:
                assign(grid, ".".join([*sections[depth:], key]), copy.copy(value))
            return
        if not isinstance(values.get(section), MutableMapping):
            values[section] = {}
        values = values[section]
    values[key] = value


def validate(values: Mapping[str, Any], source: object) -> Params:
    """Load the plug-ins, whose keys count too, and name all the faults at once."""
    values = with_former_defaults(values)
    try:
        listed = Params.model_validate({"plugins": values.get("plugins", [])}).plugins
        load_plugins(plugin_files(listed))
        params = _with_step_limits(params_class(values).model_validate(values))
        faults = [*_conflicts(params), *rival_defaults(params)]
    except ValidationError as error:
        faults = list(_describe(error))
    if faults:
        raise CapswitchError("\n".join(f"{source}: {fault}" for fault in dict.fromkeys(faults)))
    return params


def _with_step_limits(params: Params) -> Params:
    """Give each `max_steps` of auto its number, unless that follows from the data."""
    max_words = params.vocabulary.max_words
    if max_words == "auto":
        return params
    steps = {"max_steps": step_limit(max_words, subwords=is_hugging_face(params.base))}
    sections = {name: getattr(params, name) for name in ("ce", "rl", "decode")}
    settled = {
        name: section.model_copy(update=steps)
        for name, section in sections.items()
        if section.max_steps == "auto"
    }
    return params.model_copy(update=settled)


def default_values() -> dict[str, Any]:
    return params_class({})().model_dump()


def values_when_absent() -> dict[str, Any]:
    """Return, by dotted key, what held in a stored result that does not name the key."""
    return flatten(default_values()) | former_defaults()


def _conflicts(params: Params) -> Iterator[str]:
    for name, stage in (("ce", params.ce), ("rl", params.rl)):
        for model in dict.fromkeys([*stage.per_model, *params.models]):
            try:
                settings = stage.for_model(model)
            except ValidationError as error:
                yield from _describe(error, (name,), shown=(name, "per_model", model))
                continue
            if (
                getattr(settings, "baseline", "") == "leave_one_out"
                and vars(settings)["samples"] < 2
            ):
                yield "rl.samples: the leave_one_out baseline needs 2 or more."
    yield from _comparison_conflicts(params)
    yield from _table_conflicts(params)
    for model, sizes in params.architectures.model_dump().items():
        if sizes.get("heads") and sizes.get("hidden_size", 0) % sizes["heads"]:
            yield f"architectures.{model}.heads: choose a number that divides hidden_size."
    pins = ["features", *params.models, *(f"{model}/ce" for model in params.models)]
    pins = ["features"] if params.base else pins
    for pin in params.pin:
        if pin not in pins:
            yield f"pin: '{pin}' is not part of this study. {suggest(pin, pins)}"
    for key in ("max_chair_rise", "reranked_chair_rise"):
        if getattr(params.select, key) is not None and "chair" not in params.evaluate.metrics:
            yield f"select.{key}: it bounds chair_i. Add chair to evaluate.metrics."
    if params.distil.enabled and not params.rerank.enabled:
        yield "distil.enabled: it teaches the choices of reranked. Set rerank.enabled to true too."
    if params.data.images and not params.data.path:
        yield "data.images: it says where the images of data.path are. Set data.path too."
    for key in ("boxes", "tags"):
        if getattr(params.features, key) and not params.features.path:
            yield f"features.{key}: they go with imported features. Set features.path too."
    if params.data.split.val + params.data.split.test >= 1:
        yield "data.split: val and test leave nothing for training. Lower them."


def _comparison_conflicts(params: Params) -> Iterator[str]:
    settings = params.comparisons
    for model in (model for model in params.models if ARCHITECTURES[model].method_only):
        yield f"models: only a method trains '{model}'. List that in comparisons.methods instead."
    for method, declared in OBJECTIVES.items():
        if declared.architecture not in ("", *ARCHITECTURES):
            hint = suggest(declared.architecture, ARCHITECTURES)
            yield f"plugins: the architecture of '{method}' is not known. {hint}"
    for model in settings.models or ():
        if model not in params.models and not params.base:
            yield f"comparisons.models: '{model}' is not in models. Add it there too."
    if "clip_reward" in settings.methods and settings.reward_model == params.evaluate.judge_model:
        yield "comparisons.reward_model: the judge is never a reward. Name another, or 'listener'."


def _table_conflicts(params: Params) -> Iterator[str]:
    table, computed = params.report.table, (*ALWAYS_COMPUTED, *params.evaluate.metrics)
    for name, metric in METRICS.items():
        if name not in computed and (columns := [n for n in table.columns if n in metric.labels]):
            yield f"report.table.columns: for {columns[0]}, add {name} to evaluate.metrics."
    if not params.wants_sets and (columns := [n for n in table.columns if n in SET_SCORES]):
        yield f"report.table.columns: for {columns[0]}, set diversity.enabled to true."
    methods, models = [*method_labels()], [*params.models, *FOREIGN_ARCHITECTURES]
    others = [*ARCHITECTURES, *models, *score_labels(), "model", "method"]
    for key, names, known in (("rows", table.rows, []), ("labels", table.labels, others)):
        for name in (name for name in names if name not in known):
            model, _, method = name.rpartition("/")
            if model and model not in models and not params.base:
                yield f"report.table.{key}: '{model}' is not in models. {suggest(model, models)}"
            for part in (part for part in method.split("+") if part not in methods):
                yield f"report.table.{key}: '{part}' is not known. {suggest(part, methods + known)}"


def _describe(
    error: ValidationError, within: tuple[str, ...] = (), shown: tuple[str, ...] = ()
) -> Iterator[str]:
    defaults = default_values()
    for fault in error.errors():
        place = [str(part) for part in fault["loc"]]
        if fault["type"] == "extra_forbidden":
            section = defaults
            for name in (*within, *place[:-1]):
                if not name.isdecimal():  # a place in a list of grids
                    section = section[name][0] if isinstance(section[name], list) else section[name]
            elsewhere = [key for key in flatten(defaults) if key.endswith(f".{place[-1]}")]
            hint = suggest(place[-1], section)
            if elsewhere and not get_close_matches(place[-1], section, cutoff=0.75):
                hint = f"Did you mean {' or '.join(elsewhere)}?"
            named = [*shown, *(name for name in place[:-1] if not name.isdecimal()), place[-1]]
            yield f"{'.'.join(named)} is not a parameter. {hint}"
            continue
        # Pydantic adds list positions and the names of alternatives, which are no keys.
        key = ".".join(part for part in (*shown, *place) if part.isidentifier())
        if fault["type"] == "value_error":
            yield f"{key}: {fault['ctx']['error']}"
        elif fault["type"] == "model_type":
            yield f"{key}: it is {fault['input']!r}, but should be a section of indented keys."
        else:
            yield f"{key}: it is {fault['input']!r}, but {fault['msg'].removeprefix('Input ')}."
