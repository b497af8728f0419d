"""Run a researcher's Python files, and add the components that they declare to the registries."""

import re
import sys
import traceback
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from capswitch.core import registry, user_code
from capswitch.core.digests import digest_of, file_digest
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import Component

# Their components all become methods in the results, so no two of them may share a name.
_METHODS = (registry.OBJECTIVES, registry.CLASSIFIER_LOSSES, registry.SAMPLERS)
_REGISTRIES = (registry.ARCHITECTURES, registry.DECODERS, registry.METRICS, *_METHODS)
_BY_KIND = {components.kind: components for components in _REGISTRIES}
# Rows, columns and keys that no component declares.
_RESERVED = re.compile(
    r"ce|rl|reranked|distilled|prompted|contrastive|dial|references|pretrained|human.*|"
    r"models?|methods?|base|decoder|split|seed|"
    r"selected|lr|beta_prime|settings|pinned|format_version|run|detail|images|switch_on|grammar|"
    r"\w+_model|(judge_)?cosine|set_(cider|meteor|bleu_4|spice)|self_cider.*|mbleu_4|div_[12]|rho"
)


def load_plugins(files: Iterable[str | Path]) -> None:
    """Run these files, and register what they declare in place of an earlier call's."""
    user_code.forget_edited_helpers()
    components: list[Component] = []
    for path in dict.fromkeys(map(Path, files)):
        components += _run_plugin(path.absolute())
    for component in components:
        _BY_KIND[component.kind].plugged.pop(component.name, None)
    for component in components:
        if component.name in _names_in_use(component.kind) or _RESERVED.fullmatch(component.name):
            raise CapswitchError(
                f"{component.declared_at}: the name '{component.name}' is taken. Choose another."
            )
        _BY_KIND[component.kind].plugged[component.name] = component


def _names_in_use(kind: str) -> set[str]:
    """Return the names of components, columns and methods that one of this kind must avoid."""
    is_method = kind in (methods.kind for methods in _METHODS)
    registries = _METHODS if is_method else (_BY_KIND[kind],)
    names: set[str] = set()
    for components in registries:
        for component in components.values():
            names |= {component.name, *component.labels}
    return names


def _run_plugin(path: Path) -> list[Component]:
    """Run a plug-in, and return its components, with the digest of its code as their version."""
    if not path.is_file():
        raise CapswitchError(f"The plug-in {path} is not a file. Correct its path.")
    registry.registered_by_plugin.clear()
    try:
        user_code.run_file(path, f"capswitch_plugin_{path.stem}")
    except Exception as error:
        raise CapswitchError(plugin_fault(error) or f"{path}: {error}") from None
    modules_beside = _modules_in(path.parent)
    used_files = {use.path for use in user_code.uses_at_load(str(path))}
    version = _version(path, [file for file in modules_beside if file in used_files])
    # Older records also count the modules that the plug-ins before this one imported.
    former_version = _version(path, modules_beside)
    return [
        replace(component, plugin_file=str(path), version=version, former_version=former_version)
        for component in registry.registered_by_plugin
    ]


def _version(path: Path, helpers: list[str]) -> str:
    """Return the digest of a plug-in's file and of these modules."""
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


def plugin_components() -> list[Component]:
    """Return the components of all plug-ins that have been loaded."""
    return [component for components in _REGISTRIES for component in components.plugged.values()]


def plugin_fault(error: BaseException) -> str | None:
    """Return the error with its file and line, or None if it passed through no user code."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {error.msg}. Correct it there."
    cause = str(error) if isinstance(error, CapswitchError) else f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if user_code.is_user_code(frame.filename):
            return f"{frame.filename}, line {frame.lineno}: {cause}"
    return None
