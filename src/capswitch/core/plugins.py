"""Load a researcher's own Python files, and take in what they declare."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from capswitch.core import registry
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
_files: set[str] = set()  # plug-ins, and the modules beside them that they import


def declare(
    among: Registry, name: str, adapt: Callable[[Any, Component], Any] | None, **traits: Any
) -> Callable[[Any], Any]:
    """`adapt` turns what a plug-in writes into the form that our own components have."""
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise CapswitchError(f'Name it in lower case, as in @{among.kind}("my_idea").')

    def take(declared: Any) -> Any:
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
    """What an earlier call declared under the same name gives way."""
    found = [each for file in dict.fromkeys(map(Path, files)) for each in _load(file.absolute())]
    for among, component in found:
        among.plugged.pop(component.name, None)
    for among, component in found:
        rivals = _METHODS if any(among is each for each in _METHODS) else (among,)
        taken = {n for each in rivals for c in each.values() for n in (c.name, *c.labels)}
        if component.name in taken or _RESERVED.fullmatch(component.name):
            raise CapswitchError(
                f"{component.declared_at}: the name '{component.name}' is taken. Choose another."
            )
        among.plugged[component.name] = component


def _load(path: Path) -> list[tuple[Registry, Component]]:
    if not path.is_file():
        raise CapswitchError(f"The plug-in {path} is not a file. Correct its path.")
    module = sys.modules[f"capswitch_plugin_{path.stem}"] = ModuleType(
        f"capswitch_plugin_{path.stem}"
    )
    module.__file__, content = str(path), path.read_bytes()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    _declared.clear()
    _files.add(str(path))
    try:  # not through import, whose cache can miss a quick edit
        exec(compile(content, path, "exec"), vars(module))
    except Exception as error:
        _files.update(_imported_from(path.parent))
        raise CapswitchError(plugin_fault(error) or f"{path}: {error}") from None
    _files.update(helpers := _imported_from(path.parent))
    version = f"file:{digest_of([content.hex(), *map(file_digest, helpers)])}"
    return [(among, replace(component, version=version)) for among, component in _declared]


def _imported_from(folder: Path) -> list[str]:
    files = {name: vars(n).get("__file__") for name, n in list(sys.modules.items()) if n}
    return sorted(
        file
        for name, file in files.items()
        if file and file.startswith(tuple(f"{folder / name.split('.')[0]}{n}" for n in "./"))
    )


def plugged() -> list[Component]:
    return [component for among in _REGISTRIES for component in among.plugged.values()]


def plugin_fault(error: BaseException) -> str | None:
    """The error with its file and line, if it passed through a plug-in."""
    lines = [(n.filename, n.lineno) for n in traceback.extract_tb(error.__traceback__)]
    cause = str(error) if isinstance(error, CapswitchError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {error.msg}. Correct it there."
    own = [f"{file}, line {line}" for file, line in lines if file in _files]
    return f"{own[-1]}: {cause}" if own else None
