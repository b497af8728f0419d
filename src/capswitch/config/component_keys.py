"""Turn the keyword-only arguments of components into keys of params.yaml."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, Any

from pydantic import ConfigDict, Field, create_model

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
    comparisons,
)

# The sections whose keys several components share, each with the key that chooses among them.
_SHARED = {
    "finetune": (CLASSIFIER_LOSSES, "methods"),
    "decode": (DECODERS, "decoder"),
    "evaluate": (METRICS, "metrics"),
}
_IN_A_FILE_NAME = Annotated[str, Field(pattern=r"^[\w.+-]+$")]


class _Schedule(Section):
    """An objective's own, in place of those of `rl`."""

    lr: OneOrMore[Positive] | None = None
    epochs: OneOrMore[Count] | None = None


def params_class(values: Mapping[str, Any]) -> type[Params]:
    """Where components share a key, it has the range and default of one that is chosen."""
    sizes = {name: _single(_section(Section, [each])) for name, each in ARCHITECTURES.items()}
    grids: dict[str, Any] = {}
    for name, each in comparisons().items():
        grid: Any = _section(_Schedule if name in OBJECTIVES else Section, [each], listed=True)
        grids[name] = Annotated[list[grid], Field(min_length=1), AsList], [grid()]
    sections = {
        "architectures": _section(Section, [], sizes),
        "comparisons": _section(_base("comparisons"), [], grids),
    }
    for name, (registry, key) in _SHARED.items():
        given = values.get(name)
        chosen = given.get(key) if isinstance(given, Mapping) else None
        chosen = chosen if isinstance(chosen, list) else [chosen]
        ordered = sorted(registry.values(), key=lambda n: (n.name in chosen, not n.declared_at))
        sections[name] = _section(_base(name), ordered, listed=name == "finetune")
    fields: dict[str, Any] = {name: _single(section) for name, section in sections.items()}
    return create_model("Params", __base__=Params, **fields)


def _base(section: str) -> type[Section]:
    kind: type[Section] = type(Params.model_fields[section].default)
    return kind


def _single(section: type[Section]) -> tuple[type[Section], Section]:
    return section, section()


def _section(
    base: type[Section],
    components: Iterable[Component],
    more: Mapping[str, Any] | None = None,
    *,
    listed: bool = False,
) -> type[Section]:
    """A `listed` key is an axis of a grid."""
    fields = dict(more or {})
    for component in components:
        for key, (kind, default) in component.keys.items():
            if key in base.model_fields or hasattr(base, key) or key.startswith("_"):
                raise CapswitchError(f"{component.declared_at}: '{key}' is taken. Rename that key.")
            axis: Any = _IN_A_FILE_NAME if kind is str else kind
            fields[key] = (OneOrMore[axis], [default]) if listed else (kind, default)
    closed = ConfigDict(extra="forbid")
    return create_model(base.__name__, __base__=base, __cls_kwargs__=dict(closed), **fields)


def rival_defaults(params: Params) -> Iterator[str]:
    """One key cannot have two defaults."""
    for name, (registry, choice) in _SHARED.items():
        section, defaults = getattr(params, name), dict[str, Any]()
        chosen = getattr(section, choice)
        for component in map(registry.__getitem__, chosen if isinstance(chosen, list) else ()):
            for key in component.keys.keys() - section.model_fields_set:
                if defaults.setdefault(key, component.keys[key]) != component.keys[key]:
                    yield f"{name}.{key}: {component.name} shares it, with another default. Set it."


def cells_of(grids: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of every grid, under the ending of its name, such as '-epsilon0.1'."""
    cells = {}
    for grid in grids:
        # The schedule's keys come last.
        keys = sorted(grid, key=lambda key: key in _Schedule.model_fields)
        axes = {key: grid[key] for key in keys if grid[key] is not None}
        for values in product(*axes.values()):
            cell = dict(zip(axes, values, strict=True))
            words = (each if isinstance(each, str) else f"{k}{each}" for k, each in cell.items())
            cells["".join(f"-{word}" for word in words)] = cell
    return cells
