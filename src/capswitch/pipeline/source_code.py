"""What capswitch's own modules say, read without importing them."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

_SOURCE_ROOT = Path(__file__).parents[2]
_TEMPLATES_READER = "capswitch.report.markup"
# These change no result. Packages' __init__ files hold only tables, and a job names its entries.
_INERT = {
    "capswitch.errors",
    "capswitch.interrupts",
    "capswitch.kinds",
    "capswitch.progress",
    "capswitch.tables",
    "capswitch.pipeline.digests",
    "capswitch.pipeline.job",
}


def code_digests(entries: Iterable[str]) -> dict[str, str]:
    """A digest for each of these 'module:attribute' entries' modules, and all that they import."""
    digests: dict[str, str] = {}
    waiting = [entry.partition(":")[0] for entry in entries]
    while waiting:
        module = waiting.pop()
        if module not in digests and module not in _INERT and _path(module).is_file():
            digests[module], imported = _read(module)
            waiting += imported
    if _TEMPLATES_READER in digests:
        templates = sorted(_path(_TEMPLATES_READER).with_name("templates").iterdir())
        content = b"".join(path.read_bytes() for path in templates)
        digests["capswitch.report.templates"] = hashlib.sha256(content).hexdigest()[:16]
    return dict(sorted(digests.items()))


def keyword_defaults(entry: str) -> dict[str, Any]:
    """A function's or a class's keyword-only arguments, or a dataclass's own optional fields."""
    return {name: ast.literal_eval(default) for name, _, default in _keywords(entry)}


def keyword_kinds(entry: str) -> dict[str, str | tuple[str, ...]]:
    """Their annotations: a name, or the choices of a Literal."""
    kinds: dict[str, str | tuple[str, ...]] = {}
    for name, kind, _ in _keywords(entry):
        if isinstance(kind, ast.Subscript) and ast.unparse(kind.value) == "Literal":
            kinds[name] = ast.literal_eval(kind.slice)
        elif kind:
            kinds[name] = ast.unparse(kind)
    return kinds


def class_constants(entry: str) -> dict[str, Any]:
    """The class's own attributes in capitals. Inherited ones are not seen."""
    lines = (line for line in _definition(entry).body if isinstance(line, ast.Assign))
    named = {ast.unparse(line.targets[0]): line.value for line in lines}
    return {name: ast.literal_eval(named[name]) for name in named if name.isupper()}


def _definition(entry: str) -> Any:
    module, _, name = entry.partition(":")
    return next(each for each in _tree(module).body if getattr(each, "name", None) == name)


def _keywords(entry: str) -> list[tuple[str, ast.expr | None, ast.expr]]:
    """Each one's name, annotation and default."""
    node = _definition(entry)
    if isinstance(node, ast.ClassDef):
        own = node.body
        node = next((each for each in own if getattr(each, "name", None) == "__init__"), None)
        if node is None:
            fields = (each for each in own if isinstance(each, ast.AnnAssign))
            return [(ast.unparse(n.target), n.annotation, n.value) for n in fields if n.value]
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return [(each.arg, each.annotation, default) for each, default in pairs if default]


def _path(module: str) -> Path:
    return _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse(_path(module).read_bytes(), _path(module))


@cache
def _read(module: str) -> tuple[str, list[str]]:
    imported: list[str] = []
    meaning = "".join(_spell(_tree(module), imported))
    own = [name for name in imported if name.startswith("capswitch.")]
    return hashlib.sha256(meaning.encode()).hexdigest()[:16], own


def _spell(node: Any, imported: list[str]) -> Iterator[str]:
    """Spell a tree out, and note its imports. Comments, docstrings and layout leave no trace.

    Empty fields are left out, since each version of Python adds some.
    """
    if isinstance(node, ast.Import):
        imported += (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        imported += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, value in ast.iter_fields(node):
            if value is not None and value != []:
                yield f"{name}="
                yield from _spell(value, imported)
        yield ")"
    elif isinstance(node, list):
        for item in node:
            yield from _spell(item, imported)
    else:
        yield f"{node!a},"
