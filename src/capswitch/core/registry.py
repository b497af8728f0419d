"""The components that params.yaml can name: architectures, objectives, metrics and so on.

A decorator such as `@metric("cider")` registers one, for capswitch and for a plug-in alike.
Planning must not import PyTorch, so it reads capswitch's components from catalogue.json, and a
module is imported only when its component is loaded. After changing a decorator or a component's
keyword-only arguments, run `make generate`.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

from capswitch.core.catalogue import read_catalogue
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.signatures import Key, keys_of, metric_arguments

PACKAGE = Path(__file__).parents[1]
Declared = TypeVar("Declared", bound=Callable[..., Any])


@dataclass(frozen=True)
class Component:
    """A class or function that params.yaml can name, with the arguments of its decorator."""

    kind: str
    name: str
    module: str  # that declares it
    keys: dict[str, Key]  # what it adds to params.yaml
    label: str = ""
    # It rises only when the results change. A plug-in's is the digest of its code.
    version: int | str = 1
    # The label of each column or method that it gives, unless that is just one, of its own name.
    gives: Mapping[str, str] = field(default_factory=dict)

    # Known once its module has run:
    source: Any = field(default=None, compare=False)  # the class or function
    line: int = field(default=0, compare=False)  # of the decorator

    # Of a plug-in's component:
    declared_at: str = ""  # its file and line, for messages
    plugin_file: str = ""  # the file that was listed, which may import it from a module beside it
    former_version: str = ""  # its version as older records have it; see `plugins._run_plugin`
    # Of a metric:
    slow: bool = False  # a study computes it for test rows only
    reads: tuple[str, ...] = ()  # keys of `evaluate` that it shares with others
    table: str = "main"  # of the report
    arguments: tuple[str, ...] = ()  # what a plug-in's function takes after the captions
    lower_is_better: bool = False  # of a plug-in's one column
    # Of an architecture:
    method_only: bool = False  # only an objective that names it can train it
    model_keys: tuple[str, ...] = ()  # keys that give the name or folder of a pretrained model
    # Of an objective or a sampler:
    select: Literal["r_at_1", "human_curve"] = "r_at_1"  # what chooses its setting
    keep_best: Literal["cider", "reward", "last"] = "cider"  # what chooses its weights
    architecture: str = ""  # it trains a new model of that kind, and not the study's
    needs: tuple[str, ...] = ()  # what to prepare before it starts, such as the listener
    pretraining: tuple[str, ...] = ()  # a method that gives its CE objective, then that one's keys
    sampling: tuple[str, ...] = ()  # a method that draws its sets, then keys that only that reads
    single: bool = False  # it gives the RL model's one caption, and not sets

    @property
    def labels(self) -> Mapping[str, str]:
        """Return the label of each column or method that it gives, by name."""
        return self.gives or {self.name: self.label or self.name}

    def load(self) -> Any:
        """Return the class or function, importing its module if need be."""
        if self.source is not None:
            return self.source
        _import_and_check(self.module)
        return _registered[self.kind, self.name].source


# What the decorators have registered so far: capswitch's components by kind and name, and those of
# the plug-in that is being loaded, which `plugins.load_plugins` then moves into their registries.
_registered: dict[tuple[str, str], Component] = {}
registered_by_plugin: list[Component] = []


class Registry(Mapping[str, Component]):
    """The components of one kind, by name. Calling it gives the decorator that registers one."""

    def __init__(self, kind: str, package: str, modules: str) -> None:
        self.kind = kind
        self.modules = [f"capswitch.{package}.{name}" for name in modules.split()]
        self.plugged: dict[str, Component] = {}

    def __call__(
        self, name: str, *, adapt: Callable[[Any, Component], Any] | None = None, **traits: Any
    ) -> Callable[[Declared], Declared]:
        """Return the decorator that registers a class or function. `traits` go to `Component`.

        `adapt` checks what a plug-in wrote, and returns it in the form of capswitch's components.
        """
        if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise CapswitchError(f'Name it in lower case, as in @{self.kind}("my_idea").')

        def register(source: Declared) -> Declared:
            if not callable(source):
                raise CapswitchError(f"Put @{self.kind} above a function or a class.")
            caller = sys._getframe(1)
            module = caller.f_globals.get("__name__", "")
            keys = keys_of(source, dataclass_fields=self is CLASSIFIER_LOSSES)
            component = Component(
                self.kind, name, module, keys, source=source, line=caller.f_lineno, **traits
            )
            if module.startswith("capswitch."):
                _registered[self.kind, name] = component
                return source
            place = f"{caller.f_code.co_filename}, line {component.line}"
            component = replace(component, declared_at=place)
            if self is METRICS:
                component = replace(component, arguments=metric_arguments(source))
            if adapt:
                component = replace(component, source=adapt(source, component))
            registered_by_plugin.append(component)
            return source

        return register

    @cached_property
    def built_in(self) -> dict[str, Component]:
        """Return capswitch's components of this kind, as the catalogue lists them."""
        return {
            component.name: component
            for component in _catalogued()
            if component.kind == self.kind and component.module in self.modules
        }

    def __getitem__(self, name: str) -> Component:
        return self.plugged.get(name) or self.built_in[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.built_in, *self.plugged])

    def __len__(self) -> int:
        return len(self.built_in) + len(self.plugged)

    def load(self, name: str) -> Any:
        """Return the class or function of this name, or say how to load its plug-in."""
        if name not in self:
            raise CapswitchError(
                f"There is no {self.kind} '{name}'. If it is a plug-in's, give that file with "
                f"--plugin, or under plugins in a study. {suggest(name, self)}"
            )
        return self[name].load()


def import_components(module: str) -> list[Component]:
    """Import one of capswitch's modules, and return what it registers, from top to bottom."""
    import_module(module)
    components = [component for component in _registered.values() if component.module == module]
    return sorted(components, key=lambda component: component.line)


@cache
def _catalogued() -> list[Component]:
    return [Component(**entry) for entry in read_catalogue()]


@cache
def _import_and_check(module: str) -> None:
    """Import a module, and stop unless it registers just what the catalogue lists for it."""
    registered = import_components(module)
    listed = [component for component in _catalogued() if component.module == module]
    if len(registered) != len(listed) or any(component not in listed for component in registered):
        raise CapswitchError(
            f"The components of {module} differ from core/catalogue.json. "
            "Run `make generate` in capswitch's checkout."
        )


def load_entry(entry: str) -> Any:
    """Import and return the object that 'module:attribute' names."""
    module, _, attribute = entry.partition(":")
    return getattr(import_module(module), attribute)


# The modules are listed in the order of the report's rows and columns.
ARCHITECTURES = architecture = Registry(
    "architecture",
    "models.architectures",
    "att2in updown transformer vinvl adaatt aoa object_relation visual_paraphrase cvae cap_gan",
)
FOREIGN_ARCHITECTURES = Registry("architecture", "models.foreign", "pretrained")  # from `base`
OBJECTIVES = objective = Registry(
    "objective",
    "training.objectives",
    "cider_btw nli disc_cap joint_ce clip_reward visual_paraphrase cvae cap_gan exploration "
    "partial_off_policy",
)
CLASSIFIER_LOSSES = classifier_loss = Registry("classifier_loss", "switch", "losses")
DECODERS = decoder = Registry("decoder", "decoding", "beam sampling")
SAMPLERS = sampler = Registry("sampler", "decoding", "sampling diverse_beam")
METRICS = metric = Registry(
    "metric",
    "metrics",
    "surface coco retrieval new_words chair hypernyms meteor spice berts tiger clip_score bags",
)
REGISTRIES = (
    ARCHITECTURES,
    FOREIGN_ARCHITECTURES,
    OBJECTIVES,
    CLASSIFIER_LOSSES,
    DECODERS,
    SAMPLERS,
    METRICS,
)


def registry_of_architecture(name: str) -> Registry:
    """Return the registry that has the architecture of this name."""
    return FOREIGN_ARCHITECTURES if name in FOREIGN_ARCHITECTURES else ARCHITECTURES


def comparisons() -> dict[str, Component]:
    """Return what `comparisons.methods` can name: the objectives and the samplers."""
    return {**OBJECTIVES, **SAMPLERS}


def trained_as(cell: str) -> str:
    """Return the name of the model that a cell uses: 'cvae' for 'cvae-spread2.0'.

    Cells that differ only in how they sample share one model.
    """
    method = cell.partition("-")[0]
    if method not in OBJECTIVES:
        return cell
    for key in OBJECTIVES[method].sampling[1:]:
        cell = re.sub(rf"-{key}-?[\d.]+(e[-+]\d+)?", "", cell)
    return cell
