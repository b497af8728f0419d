"""Run a user's Python files from their source, and keep track of what each of them uses.

User code is a plug-in, a retriever, and any module that they import from outside the libraries.
"""

import builtins
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal, NamedTuple

from capswitch.core.registry import PACKAGE


class FileUse(NamedTuple):
    """One thing that user code did with a file. To "update" is to read it, or to write it."""

    action: Literal["read", "write", "update", "list"]
    path: str
    pattern: str = ""  # of the names that were listed in the folder `path`


_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), str(PACKAGE))
_python_import_module = importlib.import_module
_python_exec_module = SourceFileLoader.exec_module

_sources: dict[str, bytes] = {}  # of each file of user code, as it was run
_helpers: dict[str, str] = {}  # the file of each module that user code has imported, by name
_packaged_folders: set[str] = set()  # those of plug-ins that were installed among the libraries
_loading: list[str] = []  # the files whose top level is running, innermost last
_uses_at_load: defaultdict[str, set[FileUse]] = defaultdict(set)
listeners: list[Callable[[FileUse], None]] = []  # called with each use
after_import: list[Callable[[], None]] = []  # called after each import by user code


def run_file(path: Path, name: str) -> ModuleType:
    """Run a user's file as the module `name`. It can import the modules beside it."""
    SourceFileLoader.exec_module = _exec_module  # type: ignore[method-assign,assignment]
    importlib.import_module = _import_module
    if is_library(str(path)):
        _packaged_folders.add(str(path.parent))
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _run_source(module, str(path))
    return module


def forget_edited_helpers() -> None:
    """Drop the user's modules from `sys.modules`, if one has changed since it was run."""
    files = {Path(file): _sources[file] for file in _helpers.values()}
    if all(path.is_file() and path.read_bytes() == source for path, source in files.items()):
        return
    for name in _helpers:
        sys.modules.pop(name, None)
    _helpers.clear()


def source_of(file: str) -> bytes:
    """Return the bytes that a file of user code had when it was run."""
    return _sources[file]


def is_user_code(file: str) -> bool:
    """Return whether this file has been run as a plug-in, a retriever or a module of theirs."""
    return file in _sources


def is_library(path: str) -> bool:
    """Return whether a file belongs to Python, to an installed package or to capswitch."""
    if any(is_inside(path, folder) for folder in _packaged_folders):
        return False
    if "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/":
        return True
    return any(is_inside(path, folder) for folder in _LIBRARY_FOLDERS)


def is_inside(path: str, folder: str) -> bool:
    """Return whether `path` is the folder or lies under it, by their text alone."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def frames_below_user_code(frame: FrameType | None) -> list[FrameType] | None:
    """Return the frames from `frame` up to the user code that called it, or None if none did.

    What a library does while it is being imported is not the doing of whoever imports it.
    """
    frames: list[FrameType] = []
    while frame:
        if is_user_code(frame.f_code.co_filename):
            return frames
        if frame.f_code.co_name == "<module>" and is_library(frame.f_code.co_filename):
            return None
        frames.append(frame)
        frame = frame.f_back
    return None


def report(use: FileUse) -> None:
    """Record a use under the file that is being loaded, if any, and call the listeners."""
    if _loading:
        _uses_at_load[_loading[-1]].add(use)
    for listener in listeners:
        listener(use)


def uses_at_load(file: str) -> set[FileUse]:
    """Return what loading a file used, with what the modules that it imports used in turn."""
    found: set[FileUse] = set()
    waiting = [file]
    while waiting:
        new_uses = _uses_at_load.get(waiting.pop(), set()) - found
        found |= new_uses
        waiting += (use.path for use in new_uses)
    return found


def _run_source(module: ModuleType, file: str) -> None:
    """Run a file as this module, from its source.

    Python's cache of bytecode would miss an edit that keeps the file's size and its second.
    """
    _sources[file] = Path(file).read_bytes()
    _uses_at_load.pop(file, None)
    # Python raises no event for importing a module that is loaded already, but calls this.
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    _loading.append(file)
    try:
        exec(compile(_sources[file], file, "exec", dont_inherit=True), vars(module))
    finally:
        _loading.pop()


def _exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
    """Run a module that user code imports from its source, and any other as Python does.

    It replaces the method that `import` and `spec_from_file_location` both use.
    """
    file = os.fspath(loader.path)
    if is_library(file) or frames_below_user_code(sys._getframe()) is None:
        _python_exec_module(loader, module)
        return
    report(FileUse("read", file))
    _run_source(module, file)
    _helpers[module.__name__] = file


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """Do an `import` statement of user code, and report the modules that it names."""
    try:
        module = builtins.__import__(name, globals, locals, fromlist, level)
    except ModuleNotFoundError:
        if importer := (globals or {}).get("__file__"):  # it may go on without that module
            report(FileUse("read", str(Path(importer).parent / f"{name.replace('.', '/')}.py")))
        raise
    full_name = module.__name__ if level else name
    _report_modules([full_name, *(f"{full_name}.{member}" for member in fromlist or ())])
    return module


def _import_module(name: str, package: str | None = None) -> ModuleType:
    """Do `importlib.import_module`, and report the module if user code asked for it."""
    module = _python_import_module(name, package)
    if is_user_code(sys._getframe(1).f_code.co_filename):
        _report_modules([importlib.util.resolve_name(name, package)])
    return module


def _report_modules(names: Iterable[str]) -> None:
    """Report these modules and their packages, with all that they used as they were loaded."""
    for name in names:
        for file in _module_files(name):
            for use in (FileUse("read", file), *uses_at_load(file)):
                report(use)
    for callback in after_import:
        callback()


def _module_files(name: str) -> list[str]:
    """Return the files of a module and of its packages, unless they are a library's."""
    files = []
    while name:
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if file and not is_library(file):
            files.append(file)
        name = name.rpartition(".")[0]
    return files
