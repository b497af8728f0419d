"""Atomic writes, and JSON documents that carry their format's name and version."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError

FORMAT_VERSION = 1
_LATER_FORMATS = {"record": 2}  # the kinds of file whose format has changed since
UNFINISHED_SUFFIX = ".writing"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}{UNFINISHED_SUFFIX}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Make a hard link to a file, or a copy where the file system cannot link the two places."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def format_header(kind: str) -> dict[str, Any]:
    """Return the keys that name the format of this kind of file, and its newest version."""
    return {"format": f"capswitch.{kind}", "version": _LATER_FORMATS.get(kind, FORMAT_VERSION)}


def check_header(header: Any, kind: str, path: Path) -> None:
    """Raise an error unless the header is of this kind, and of a version that we can read."""
    if not isinstance(header, Mapping) or header.get("format") != f"capswitch.{kind}":
        if kind == "record":  # nobody typed its path, so the file itself is at fault
            raise damaged(path, "it is no record")
        raise CapswitchError(f"{path} is not a capswitch {kind} file. Check the path.")
    if not str(header.get("version")).isdecimal():
        raise damaged(path, "it has no version")
    newest = format_header(kind)["version"]
    if int(header["version"]) > newest:
        raise CapswitchError(
            f"{path} has format version {header['version']}, and this capswitch reads up to "
            f"{newest}. Upgrade capswitch."
        )


def write_document(path: Path, kind: str, body: Mapping[str, Any], indent: int | None = 1) -> None:
    """Write `body` as JSON, after the name and version of its format."""
    write_json(path, {**format_header(kind), **body}, indent)


def read_document(path: Path, kind: str) -> dict[str, Any]:
    """Return the body of a file that `write_document` wrote."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise CapswitchError(f"{path} does not exist. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    check_header(document, kind, path)
    return {key: value for key, value in document.items() if key not in ("format", "version")}


def damaged(path: Path, cause: object) -> CapswitchError:
    """Return the error to raise for a file of ours that cannot be read."""
    return CapswitchError(
        f"{path} is damaged ({cause}). Restore it from a copy, or delete it to have it made again."
    )
