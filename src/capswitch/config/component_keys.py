"""Turn the keyword-only arguments of components into keys of params.yaml."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, Any

from pydantic import Field, create_model

from capswitch.config.schema import AsList, OneOrMore, Params, Section
from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Count, Positive
from capswitch.core.registry import (
    ARCHITECTURES,
    CLASSIFIER_LOSSES,
    DECODERS,
    METRICS,
    OBJECTIVES,
    Component,
    Registry,
    comparisons,
)

# The sections whose keys several components share, each with the key that chooses among them.
_SHARED_SECTIONS = {
    "finetune": (CLASSIFIER_LOSSES, "methods"),
    "decode": (DECODERS, "decoder"),
    "evaluate": (METRICS, "metrics"),
}
_FILE_NAME_PART = Annotated[str, Field(pattern=r"^[\w.+-]+$")]


class _Schedule(Section):
    """The keys that an objective may set in place of those of `rl`."""

    lr: OneOrMore[Positive] | None = None
    epochs: OneOrMore[Count] | None = None


class _ScheduleAndBatch(_Schedule):
    """Also the batch size, for an objective that has no key of that name itself."""

    batch_size: OneOrMore[Count] | None = None


def params_class(values: Mapping[str, Any]) -> type[Params]:
    """Return `Params` with the keys of all components, for checking these values.

    Where components share a key, it has the range and default of one that `values` chooses.
    """
    sections = {"architectures": _architectures_section(), "comparisons": _comparisons_section()}
    for name, (registry, choice_key) in _SHARED_SECTIONS.items():
        section_values = values.get(name)
        chosen = section_values.get(choice_key) if isinstance(section_values, Mapping) else None
        components = _chosen_last(registry, chosen if isinstance(chosen, list) else [chosen])
        sections[name] = _with_keys(_schema_of(name), components, as_grid=name == "finetune")
    fields: dict[str, Any] = {name: (section, section()) for name, section in sections.items()}
    return create_model("Params", __base__=Params, **fields)


def _architectures_section() -> type[Section]:
    """Return a section with a subsection of keys for each architecture."""
    fields = {}
    for name, architecture in ARCHITECTURES.items():
        sizes = _with_keys(Section, [architecture])
        fields[name] = (sizes, sizes())
    return _subclass(Section, fields)


def _comparisons_section() -> type[Section]:
    """Return `comparisons` with a key for each method, which takes a grid or a list of grids."""
    fields = {}
    for name, method in comparisons().items():
        schedule = _Schedule if "batch_size" in method.keys else _ScheduleAndBatch
        base = schedule if name in OBJECTIVES else Section
        grid: Any = _with_keys(base, [method], as_grid=True)
        fields[name] = (Annotated[list[grid], Field(min_length=1), AsList], [grid()])
    return _subclass(_schema_of("comparisons"), fields)


def _chosen_last(registry: Registry, chosen: list[Any]) -> list[Component]:
    """Return the components by rising priority: chosen ones last, and ours after a plug-in's."""

    def priority(component: Component) -> tuple[bool, bool]:
        return component.name in chosen, component.name not in registry.plugged

    return sorted(registry.values(), key=priority)


def _schema_of(name: str) -> type[Section]:
    """Return the class that schema.py gives this section of `Params`."""
    section: type[Section] = type(Params.model_fields[name].default)
    return section


def _with_keys(
    base: type[Section], components: Iterable[Component], *, as_grid: bool = False
) -> type[Section]:
    """Return `base` with the components' keys. Of two with one name, the later counts.

    With `as_grid`, each key takes a list of values to try.
    """
    fields: dict[str, Any] = {}
    for component in components:
        for key, (annotation, default) in component.keys.items():
            if key in base.model_fields or hasattr(base, key) or key.startswith("_"):
                raise CapswitchError(f"{component.declared_at}: '{key}' is taken. Rename that key.")
            if as_grid:  # a cell's values go into the name of its folder
                item: Any = _FILE_NAME_PART if annotation is str else annotation
                fields[key] = (OneOrMore[item], [default])
            else:
                fields[key] = (annotation, default)
    return _subclass(base, fields)


def _subclass(base: type[Section], fields: Mapping[str, Any]) -> type[Section]:
    """Return `base` with these (type, default) fields too. It refuses any other key."""
    return create_model(base.__name__, __base__=base, __cls_kwargs__={"extra": "forbid"}, **fields)


def conflicting_defaults(params: Params) -> Iterator[str]:
    """Yield a message for each unset key that two chosen components declare differently."""
    for name, (registry, choice_key) in _SHARED_SECTIONS.items():
        section = getattr(params, name)
        chosen = getattr(section, choice_key)
        if not isinstance(chosen, list):
            continue
        first_declared: dict[str, Any] = {}
        for method in chosen:
            keys = registry[method].keys
            for key in keys.keys() - section.model_fields_set:
                if first_declared.setdefault(key, keys[key]) != keys[key]:
                    yield f"{name}.{key}: {method} shares it, with another default. Set it."


def cells_of(grids: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return every combination of every grid, by the suffix of its name, such as '-epsilon0.1'."""
    cells = {}
    for grid in grids:
        # The schedule's keys come last.
        keys = sorted(grid, key=lambda key: key in _Schedule.model_fields)
        axes = {key: grid[key] for key in keys if grid[key] is not None}
        for values in product(*axes.values()):
            cell = dict(zip(axes, values, strict=True))
            suffix = ""
            for key, value in cell.items():
                suffix += f"-{value}" if isinstance(value, str) else f"-{key}{value}"
            cells[suffix] = cell
    return cells
