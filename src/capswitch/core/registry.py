"""The components that params.yaml can name. Ours and a plug-in's are declared by one decorator.

Ours are read from their source and imported on first use, so that planning needs no PyTorch. Each
declares a version, which rises only when its results change; tests/test_golden.py guards that.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from capswitch.core import param_types
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.param_types import Value

PACKAGE = Path(__file__).parents[1]
SET_BY_THE_STUDY = ("classifier", "max_steps")  # a decoder's arguments that are no keys of its own
Declared = TypeVar("Declared", bound=Callable[..., Any])


class Key(NamedTuple):
    annotation: Any
    default: Value


@dataclass(frozen=True)
class Component:
    name: str
    source: Any  # 'module:attribute' for ours, and the class or function for a plug-in's
    keys: dict[str, Key]  # its keyword-only arguments
    label: str = ""
    version: int | str = 1  # for a plug-in's, the digest of its file and the modules beside it
    declared_at: str = ""  # a plug-in's file and line
    plugin_file: str = ""  # the file that was listed, which may have it from a module beside it
    former_version: str = ""  # a plug-in's version as older records have it; see `plugins._load`
    # The label of each column or method that it gives, where that is not one of its own name.
    gives: Mapping[str, str] = field(default_factory=dict)

    # Of a metric:
    slow: bool = False  # a study computes it for test rows only
    reads: tuple[str, ...] = ()  # keys of `evaluate` that it shares with others
    table: str = "main"  # of the report
    # Of an architecture:
    method_only: bool = False  # only an objective that names it can train it
    model_keys: tuple[str, ...] = ()  # keys that give the name or folder of a pretrained model
    # Of an objective or a sampler:
    select: Literal["r_at_1", "human_curve"] = "r_at_1"  # what chooses its setting
    keep_best: Literal["cider", "reward", "last"] = "cider"  # what chooses its weights
    architecture: str = ""  # it trains a new model of that kind, and not the study's
    needs: tuple[str, ...] = ()  # what to prepare before it starts, such as the listener
    pretraining: tuple[str, ...] = ()  # a method that gives its own CE objective, then its keys
    sampling: tuple[str, ...] = ()  # a method that draws its sets, then keys that only that reads
    single: bool = False  # it gives the RL model's one caption, and not sets

    @property
    def labels(self) -> Mapping[str, str]:
        return self.gives or {self.name: self.label or self.name}

    def load(self) -> Any:
        return load_entry(self.source) if isinstance(self.source, str) else self.source


class Registry(Mapping[str, Component]):
    """Called, it is the decorator that declares a component of its kind."""

    def __init__(self, kind: str, package: str, modules: str) -> None:
        self.kind, self.modules = kind, [f"{package}.{name}" for name in modules.split()]
        self.plugged: dict[str, Component] = {}

    def __call__(self, name: str, **traits: Any) -> Callable[[Declared], Declared]:
        return lambda declared: declared  # `_ours` reads these arguments from the source

    @cached_property
    def _ours(self) -> dict[str, Component]:
        return {each.name: each for module in self.modules for each in self._read(module)}

    def _read(self, module: str) -> Iterator[Component]:
        for node in ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_bytes()).body:
            for call in getattr(node, "decorator_list", ()):
                if isinstance(call, ast.Call) and ast.unparse(call.func) == self.kind:
                    traits = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
                    source = f"capswitch.{module}:{vars(node)['name']}"
                    yield Component(ast.literal_eval(call.args[0]), source, _keys(node), **traits)

    def __getitem__(self, name: str) -> Component:
        return self.plugged.get(name) or self._ours[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._ours, *self.plugged])

    def __len__(self) -> int:
        return len(self._ours) + len(self.plugged)

    def load(self, name: str) -> Any:
        if name not in self:
            raise CapswitchError(
                f"There is no {self.kind} '{name}'. If it is a plug-in's, give that file with "
                f"--plugin, or under plugins in a study. {suggest(name, self)}"
            )
        return self[name].load()


def _keys(node: Any) -> dict[str, Key]:
    """A function's or a class's keyword-only arguments, or a dataclass's fields with a default."""
    lines: list[Any] = node.body if isinstance(node, ast.ClassDef) else [node]
    found = [(n.target.id, n.annotation, n.value) for n in lines if hasattr(n, "annotation")]
    for line in lines:
        if line is node or getattr(line, "name", None) == "__init__":
            pairs = zip(line.args.kwonlyargs, line.args.kw_defaults, strict=True)
            found = [(each.arg, each.annotation, default) for each, default in pairs]
    types = {**vars(param_types), "Literal": Literal}
    return {
        name: Key(eval(ast.unparse(annotation), types), ast.literal_eval(default))
        for name, annotation, default in found
        if default and name not in SET_BY_THE_STUDY
    }


def load_entry(entry: str) -> Any:
    """From 'module:attribute'."""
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
    "surface coco retrieval new_words chair hypernyms meteor spice berts tiger clip_score",
)


def bodies_of(name: str) -> Registry:
    return FOREIGN_ARCHITECTURES if name in FOREIGN_ARCHITECTURES else ARCHITECTURES


def comparisons() -> dict[str, Component]:
    return {**OBJECTIVES, **SAMPLERS}


def trained_as(cell: str) -> str:
    """Cells that differ only in how they sample share one model, which has this name."""
    declared = OBJECTIVES.get(cell.partition("-")[0])
    for key in declared.sampling[1:] if declared else ():
        cell = re.sub(rf"-{key}-?[\d.]+(e[-+]\d+)?", "", cell)
    return cell
