"""`caption --sidecars`: a text file beside each picture, made from a journal's captions."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from capswitch.api.journal import Entry, Journal
from capswitch.core.digests import digest_of
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import UNFINISHED_SUFFIX
from capswitch.core.progress import say


def sidecar_journal(first_input: Path) -> Journal:
    """Return the journal for sidecars alone, which lies with the first of the user's inputs."""
    folder = first_input if first_input.is_dir() else first_input.parent
    return Journal(folder.resolve() / ".sidecars.journal")


def check_sidecars(files: Sequence[Path]) -> None:
    """Raise unless each of the files can have a sidecar of its own."""
    names = dict.fromkeys(map(str, files))
    first_of: dict[str, str] = {}
    clashes = []
    for name in names:
        first = first_of.setdefault(_sidecar_name(name), name)
        if first != name:
            clashes.append(f"{first} and {name}")
    if clashes:
        raise CapswitchError(
            f"These would share one sidecar: {some(clashes)}. Rename or remove one of each, "
            "or use --out in place of --sidecars."
        )
    if misnamed := [name for name in names if name.lower().endswith(".txt")]:
        raise CapswitchError(f"{some(misnamed)} would be its own sidecar. Rename it.")
    folders = sorted({file.parent for file in files})
    if read_only := [folder for folder in folders if not os.access(folder, os.W_OK)]:
        raise CapswitchError(
            f"Sidecars cannot be written in {some(read_only)}, which is read-only for you. Use "
            "--out FILE, in another folder, in place of --sidecars."
        )


def _sidecar_name(picture: str) -> str:
    return f"{os.path.splitext(picture)[0]}.txt"


def _content(entry: Entry) -> bytes:
    return "".join(f"{caption}\n" for caption in entry.captions).encode(errors="surrogateescape")


class Sidecars:
    """A sidecar is ours while it holds what the journal has for its picture. Others are kept."""

    def __init__(self, journal: Journal, overwrite: bool) -> None:
        self._journal = journal
        self._overwrite = overwrite
        self._kept: set[str] = set()  # the pictures whose sidecars are another's
        self._outdated: set[tuple[str, bytes]] = set()  # ours, of pictures that have changed

    def __str__(self) -> str:
        return "the sidecars"

    def holds_any(self, entries: Iterable[Entry]) -> bool:
        """Return whether the user still has any of these captions."""
        return any(self._read(entry.name) == _content(entry) for entry in entries)

    def catch_up(self, stamps: dict[str, str]) -> set[str]:
        """Write the sidecars that only the journal has, and return the pictures that keep theirs.

        `stamps` are those of the pictures to caption, by name.
        """
        self._outdated = {
            (entry.name, _content(entry))
            for entry in self._journal.entries()
            if entry.name in stamps and entry.stamp != stamps[entry.name]
        }
        self._kept = {name for name in stamps if not self._may_replace(name, self._read(name))}
        self.add(each for each in self._journal.entries() if each.stamp == stamps.get(each.name))
        return self._kept

    def add(self, entries: Iterable[Entry]) -> None:
        """Write the sidecars of entries that the journal has."""
        with self._journal.locked():
            for entry in entries:
                present = self._read(entry.name)
                self._kept.discard(entry.name)
                if present == _content(entry):
                    continue
                if self._may_replace(entry.name, present):
                    self._write(entry)
                else:
                    self._kept.add(entry.name)

    def finish(self) -> None:
        """Name the sidecars that were kept."""
        if self._kept:
            say(
                f"Kept the sidecars that were edited or written by others, {len(self._kept):,} in "
                f"all: {some(map(_sidecar_name, sorted(self._kept)))}. --overwrite replaces them."
            )

    def _may_replace(self, name: str, present: bytes) -> bool:
        return self._overwrite or not present.strip() or (name, present) in self._outdated

    def _read(self, name: str) -> bytes:
        try:
            return self._journal.path_of(_sidecar_name(name)).read_bytes()
        except FileNotFoundError:
            return b""

    def _write(self, entry: Entry) -> None:
        path = self._journal.path_of(_sidecar_name(entry.name))
        # Not `atomic`: under one name, what a kill leaves is used up by the next run. That name
        # is a digest, as the picture's own may be as long as a name can be.
        scratch = path.with_name(f".{digest_of(path.name)}{UNFINISHED_SUFFIX}")
        scratch.write_bytes(_content(entry))
        scratch.replace(path)
