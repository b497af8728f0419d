"""Report each file that user code opens, looks for or lists, by itself or through a library.

Python's audit events show what is opened in Python. Libraries that open files in C or Rust raise
none, so their functions are wrapped.
"""

import glob
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from capswitch.core import user_code
from capswitch.core.user_code import FileUse, is_inside

# By module, the functions that are given a path and raise no audit event.
_SILENT_FUNCTIONS = {
    "os.path": ["exists", "isfile"],
    "pathlib": ["Path.exists", "Path.is_file"],
    "cv2": ["imread"],
    "faiss": ["read_index"],
    "h5py": ["File.__init__"],
    "lmdb": ["open"],
    "onnxruntime": ["InferenceSession.__init__"],
    "pyarrow.parquet": ["read_table", "ParquetFile.__init__"],
    "safetensors": ["safe_open.__init__"],
    "safetensors.numpy": ["save_file"],
    "safetensors.torch": ["save_file"],
    "sentencepiece": ["SentencePieceProcessor.LoadFromFile"],
    "tokenizers": ["Tokenizer.from_file"],
    "torch": ["save"],
}
_EVENTS = {
    *("open", "os.rename", "os.mkdir", "os.listdir", "os.scandir", "glob.glob"),
    *("pathlib.Path.glob", "pathlib.Path.rglob", "sqlite3.connect", "subprocess.Popen"),
}
# These read source code and search the import path, on nobody's behalf.
_MACHINERY = (
    *("importlib._bootstrap", "importlib.metadata", "importlib_metadata", "zipimport"),
    *("linecache", "inspect", user_code.__name__),
)
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR")
_not_yet_wrapped = dict(_SILENT_FUNCTIONS)  # until their modules are imported


@cache
def install() -> None:
    """Start reporting to `user_code`, for as long as this process lives."""
    tempfile.gettempdir()  # its first call opens files, so it cannot be made from the hook
    sys.addaudithook(_audit)
    user_code.after_import.append(_wrap_imported_libraries)
    _wrap_imported_libraries()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Report the files of an audit event, if user code caused it."""
    if event not in _EVENTS:
        return
    frames = _frames_below_user_code(sys._getframe().f_back)
    if frames is not None:
        _report(_uses_in(event, arguments, frames), frames)


def _frames_below_user_code(frame: FrameType | None) -> list[FrameType] | None:
    """Return the frames up to the user code that called `frame`, or None if none did.

    It is None also within Python's import machinery, and while the listeners record a use.
    """
    frames = user_code.frames_below_user_code(frame)
    if frames is None or any(_module_of(call).startswith(_MACHINERY) for call in frames):
        return None
    return frames


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _uses_in(event: str, arguments: tuple[Any, ...], frames: list[FrameType]) -> list[FileUse]:
    """Return what an audit event means. https://docs.python.org/3/library/audit_events.html"""
    paths = _paths(arguments[:1])
    match event:
        case "open" if arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            return [FileUse("write", path) for path in paths]
        case "open" if not arguments[2] & os.O_RDWR:
            return [FileUse("read", path) for path in paths]
        case "open" | "sqlite3.connect":
            return [FileUse("update", path) for path in paths]
        case "subprocess.Popen":
            words = _paths(arguments[1][1:])
            return [FileUse("update", word) for word in words if os.path.lexists(word)]
        case "os.mkdir":
            return [FileUse("write", path) for path in paths if not os.path.lexists(path)]
        case "os.rename":
            return [FileUse("write", path) for path in _paths(arguments[:2])]
    return _listings(event, arguments, frames)


def _listings(event: str, arguments: tuple[Any, ...], frames: list[FrameType]) -> list[FileUse]:
    """Return the folder and the pattern that user code itself asks to have listed."""
    modules = {_module_of(frame).partition(".")[0] for frame in frames}
    if not modules <= {"os", "glob", "pathlib"}:
        return []
    paths = _paths(arguments[:1])
    if event == "glob.glob":
        return [_split_pattern(Path(path)) for path in paths]
    if event.startswith("pathlib"):
        prefix = "**/" if event.endswith("rglob") else ""
        return [FileUse("list", path, f"{prefix}{arguments[1]}") for path in paths]
    if modules & {"glob", "pathlib"} and frames[-1].f_code.co_name != "iterdir":
        return []  # a step of a search whose pattern has been reported
    return [FileUse("list", path, "*") for path in (["."] if arguments[0] is None else paths)]


def _split_pattern(pattern: Path) -> FileUse:
    """Return a glob as the listing of its deepest folder without wildcards."""
    folder = next((path for path in pattern.parents if not glob.has_magic(str(path))), pattern)
    return FileUse("list", str(folder), str(pattern.relative_to(folder)))


def _paths(values: Iterable[Any]) -> list[str]:
    """Return those of the values that can be paths, as text."""
    paths = [os.fsdecode(value) for value in values if isinstance(value, str | bytes | os.PathLike)]
    return [path for path in paths if path and "\0" not in path]


def _wrap_imported_libraries() -> None:
    """Wrap the silent functions of each library that has been imported since the last call."""
    for module_name in [name for name in _not_yet_wrapped if name in sys.modules]:
        for dotted_name in _not_yet_wrapped.pop(module_name):
            *class_names, name = dotted_name.split(".")
            owner: Any = sys.modules[module_name]
            for class_name in class_names:
                owner = getattr(owner, class_name, None)
            if owner is not None and hasattr(owner, name):  # it may be a user's module of that name
                _wrap(owner, name)


def _wrap(owner: Any, name: str) -> None:
    """Replace `owner.name` by a function that also reports the file that it is given."""
    function: Callable[..., Any] = getattr(owner, name)

    @wraps(function)
    def reporting(*args: Any, **kwargs: Any) -> Any:
        frames = _frames_below_user_code(sys._getframe().f_back)
        paths = [] if frames is None else _given_files(name, args, kwargs)
        before = {path: _size_and_mtime(path) for path in paths}
        try:
            if function is object.__init__:  # a class in Rust has done its work in __new__
                return None
            return function(*args, **kwargs)
        finally:
            uses = []
            for path in paths:
                is_unchanged = _size_and_mtime(path) == before[path]
                uses.append(FileUse("read" if is_unchanged else "write", path))
            _report(uses, frames or [])

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(reporting) if is_static else reporting)


def _given_files(function_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """Return the first path among a function's arguments. An LMDB's is that of its folder."""
    given = [value for value in (*args, *kwargs.values()) if isinstance(value, str | os.PathLike)]
    paths = _paths(given[:1])
    if function_name == "open":
        return [f"{path}/data.mdb" if os.path.isdir(path) else path for path in paths]
    return paths


def _size_and_mtime(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _report(uses: Iterable[FileUse], frames: list[FrameType]) -> None:
    """Report these uses, except of libraries' files and of caches that a library reads unasked."""
    for use in uses:
        path = os.path.abspath(use.path)
        if user_code.is_library(path) or path.startswith(("/proc/", "/sys/")):
            continue
        is_librarys_choice = bool(frames) and not _was_passed(path, frames[-1])
        if use.action != "write" and is_librarys_choice and _is_cache_or_system(path):
            continue
        user_code.report(use)


def _was_passed(path: str, callee: FrameType) -> bool:
    """Return whether user code gave this path, or a folder of it, to the function it called."""
    names, varargs, keywords, values = inspect.getargvalues(callee)
    given = [values.get(name) for name in names]
    given += values.get(varargs or "", ())
    given += values.get(keywords or "", {}).values()
    given = [value for value in given if isinstance(value, str | os.PathLike)]
    return any(is_inside(path, os.path.abspath(argument)) for argument in _paths(given))


def _is_cache_or_system(path: str) -> bool:
    """Return whether a file lies where libraries keep downloads, settings and compiled code.

    Those differ between machines and get cleared, which must not train anything again.
    """
    folders = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    folders += ["/etc", "/bin", "/lib", f"{sys.prefix}/bin", f"{sys.prefix}/lib"]
    home = os.path.expanduser("~")
    parents = ["/usr", tempfile.gettempdir()]
    if path.startswith(f"{home}/."):
        parents.append(home)
    # A study may lie under one of these, so each of their subfolders is judged alone.
    for ancestor in (Path(path), *Path(path).parents):
        if str(ancestor.parent) in parents:
            folders.append(str(ancestor))
    return any(is_inside(path, folder) and not is_inside(os.getcwd(), folder) for folder in folders)
