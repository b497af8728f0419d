"""Load a researcher's own Python files, and take in what they declare."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.core import registry, user_code
from capswitch.core.digests import digest_of, file_digest
from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Value
from capswitch.core.registry import SET_BY_THE_STUDY, Component, Key, Registry

_METHODS = (registry.OBJECTIVES, registry.CLASSIFIER_LOSSES, registry.SAMPLERS)
_REGISTRIES = (registry.ARCHITECTURES, registry.DECODERS, registry.METRICS, *_METHODS)
# Rows, columns and keys that no component declares.
_RESERVED = re.compile(
    r"ce|rl|reranked|distilled|prompted|dial|references|pretrained|human.*|models?|methods?|base|"
    r"decoder|split|seed|"
    r"selected|lr|beta_prime|settings|pinned|format_version|run|detail|images|switch_on|grammar|"
    r"\w+_model|(judge_)?cosine|set_(cider|meteor|bleu_4|spice)|self_cider.*|mbleu_4|div_[12]|rho"
)
_declared: list[tuple[Registry, Component]] = []  # by the file that is being loaded


def declare(
    among: Registry, name: str, adapt: Callable[[Any, Component], Any] | None, **traits: Any
) -> Callable[[Any], Any]:
    """Return the decorator that declares a plug-in's component.

    `adapt` checks what the plug-in wrote, and gives it the form of capswitch's components.
    """
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise CapswitchError(f'Name it in lower case, as in @{among.kind}("my_idea").')

    def take(declared: Any) -> Any:
        if not callable(declared):
            raise CapswitchError(f"Put @{among.kind} above a function or a class.")
        caller = inspect.stack(0)[1]
        place = f"{caller.filename}, line {caller.lineno}"
        component = Component(name, declared, dict(_keys(declared)), declared_at=place, **traits)
        source = adapt(declared, component) if adapt else declared
        _declared.append((among, replace(component, source=source)))
        return declared

    return take


def _keys(declared: Any) -> Iterator[tuple[str, Key]]:
    for name, each in inspect.signature(declared, eval_str=True).parameters.items():
        if each.kind is each.KEYWORD_ONLY and name not in SET_BY_THE_STUDY:
            if not isinstance(each.default, Value):
                raise CapswitchError(f"Give '{name}' a number, a truth value or text as default.")
            annotation = type(each.default) if each.annotation is each.empty else each.annotation
            yield name, Key(annotation, each.default)


def load_plugins(files: Iterable[str | Path]) -> None:
    """Run these files, and register what they declare in place of an earlier call's."""
    user_code.forget_edited_helpers()
    found = [each for file in dict.fromkeys(map(Path, files)) for each in _load(file.absolute())]
    for among, component in found:
        among.plugged.pop(component.name, None)
    for among, component in found:
        namesakes = _METHODS if any(among is each for each in _METHODS) else (among,)
        taken = {n for each in namesakes for c in each.values() for n in (c.name, *c.labels)}
        if component.name in taken or _RESERVED.fullmatch(component.name):
            raise CapswitchError(
                f"{component.declared_at}: the name '{component.name}' is taken. Choose another."
            )
        among.plugged[component.name] = component


def _load(path: Path) -> list[tuple[Registry, Component]]:
    if not path.is_file():
        raise CapswitchError(f"The plug-in {path} is not a file. Correct its path.")
    _declared.clear()
    try:
        user_code.run_file(path, f"capswitch_plugin_{path.stem}")
    except Exception as error:
        raise CapswitchError(plugin_fault(error) or f"{path}: {error}") from None
    beside = _modules_in(path.parent)
    imported = {use.path for use in user_code.uses_at_load(str(path))}
    identity: dict[str, Any] = {
        "plugin_file": str(path),
        "version": _version(path, [file for file in beside if file in imported]),
        # Older records also count the modules that the plug-ins before this one imported.
        "former_version": _version(path, beside),
    }
    return [(among, replace(component, **identity)) for among, component in _declared]


def _version(path: Path, helpers: list[str]) -> str:
    source = user_code.source_of(str(path))
    return f"file:{digest_of([source.hex(), *map(file_digest, helpers)])}"


def _modules_in(folder: Path) -> list[str]:
    """Return the files of all modules that have been imported from this folder."""
    files = []
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if module else None
        top_level = folder / name.partition(".")[0]
        if file and file.startswith((f"{top_level}.", f"{top_level}/")):
            files.append(file)
    return sorted(files)


def plugged() -> list[Component]:
    return [component for among in _REGISTRIES for component in among.plugged.values()]


def plugin_fault(error: BaseException) -> str | None:
    """Return the error with its file and line, or None if it passed through no user code."""
    lines = [(n.filename, n.lineno) for n in traceback.extract_tb(error.__traceback__)]
    cause = str(error) if isinstance(error, CapswitchError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {error.msg}. Correct it there."
    places = [f"{file}, line {line}" for file, line in lines if user_code.is_user_code(file)]
    return f"{places[-1]}: {cause}" if places else None
