"""`caption --out`: one file with all of a journal's captions, replaced whole as they come."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from capswitch.api.input_files import file_stamp, image_ids
from capswitch.api.journal import Entry, Journal
from capswitch.core.digests import file_digest
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import read_document, write_document
from capswitch.report.formats import spreadsheet

Row = dict[str, str]
_COLUMNS = ("image_id", "file", "caption")
_ROW_GROUP = 10_000
_MIN_SECONDS = 5  # between two writes
_WORK_FOR_WRITE = 50  # a long file is written less often, to take a fiftieth of the time
_KIND = "written captions"


def _write_jsonl(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)


def _write_json(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, row in enumerate(rows):
            file.write(f"{',' if number else ''}\n{json.dumps(row, ensure_ascii=False)}")
        file.write("\n]\n")


def _write_csv(path: Path, rows: Iterable[Row]) -> None:
    path.write_bytes(spreadsheet(chain([_COLUMNS], (row.values() for row in rows))).encode())


def _write_parquet(path: Path, rows: Iterator[Row]) -> None:
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    schema = pyarrow.schema((name, pyarrow.string()) for name in _COLUMNS)
    with path.open("wb") as file, ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


_WRITERS = {
    ".jsonl": _write_jsonl,
    ".json": _write_json,
    ".csv": _write_csv,
    ".parquet": _write_parquet,
}


class CaptionTable:
    """The file has a row for each caption of each picture that still exists, by its path.

    The journal keeps the file's digest, by which a file that another has written is told.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        """Raise at once if the captions could not be saved there."""
        if path.suffix.lower() not in _WRITERS or path.is_dir():
            raise CapswitchError(f"--out is {path}. Give a file's name with {some(_WRITERS)}.")
        self._write_rows = _WRITERS[path.suffix.lower()]
        self._shown = path
        self._path = path.resolve()
        folder = next(filter(Path.exists, self._path.parents))
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise CapswitchError(
                f"{folder} is no folder that you can write in. Give another --out."
            )
        self.journal = Journal(self._path.with_name(f".{self._path.name}.journal"))
        self._digests_file = self.journal.folder / "written.json"
        self._overwrite = overwrite
        self._next_write = 0.0
        self._refuse_foreign_file()

    def __str__(self) -> str:
        return str(self._shown)

    def holds_any(self, entries: Iterable[Entry]) -> bool:
        """Return whether the user still has any of these captions."""
        return self._path.exists() and any(True for _ in entries)

    def add(self, entries: Sequence[Entry]) -> None:
        """Write the file, if it is time. The journal has these entries already."""
        if time.monotonic() >= self._next_write:
            self.finish()

    def finish(self) -> None:
        """Write the file with all that any shard has saved."""
        with self.journal.locked():
            started = time.monotonic()
            entries = self._current_entries()
            if not entries:
                return
            scratch = self.journal.folder / "writing"
            self._write_rows(scratch, _rows(entries, self.journal))
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            self._refuse_foreign_file()
            # A kill may leave the former file or the new one, so both must count as ours.
            digests = [*self._our_digest(), file_digest(scratch)]
            write_document(self._digests_file, _KIND, {"digests": digests})
            scratch.replace(self._path)
        self._overwrite = False  # that did not mean edits that are yet to be made
        now = time.monotonic()
        self._next_write = now + max(_MIN_SECONDS, _WORK_FOR_WRITE * (now - started))

    def _current_entries(self) -> list[Entry]:
        by_name = {
            entry.name: entry
            for entry in self.journal.entries()
            if entry.stamp == file_stamp(self.journal.path_of(entry.name))
        }
        return sorted(by_name.values())

    def _our_digest(self) -> list[str]:
        """Return the file's digest in a list, which is empty unless it is as we wrote it."""
        if not (self._path.exists() and self._digests_file.exists()):
            return []
        digest = file_digest(self._path)
        return [digest] if digest in read_document(self._digests_file, _KIND)["digests"] else []

    def _refuse_foreign_file(self) -> None:
        is_filled = self._path.exists() and self._path.stat().st_size > 0
        if not is_filled or self._overwrite or self._our_digest():
            return
        if self._digests_file.exists():
            raise CapswitchError(
                f"{self} has been changed since capswitch wrote it. Rename it and run again, which "
                "loses no work, or add --overwrite to drop the changes."
            )
        raise CapswitchError(
            f"{self} exists, and capswitch has no record of writing it. Give another --out, or add "
            "--overwrite to replace it."
        )


def _rows(entries: Sequence[Entry], journal: Journal) -> Iterator[Row]:
    ids = image_ids([os.path.join(journal.folder.parent, entry.name) for entry in entries])
    for image_id, entry in zip(ids, entries, strict=True):
        for caption in entry.captions:
            yield dict(
                zip(_COLUMNS, map(_as_unicode, (image_id, entry.name, caption)), strict=True)
            )


def _as_unicode(text: str) -> str:
    """Return the text with an escape for each byte that is no UTF-8, as a file's name may have."""
    return text.encode(errors="backslashreplace").decode()
