"""Parquet and Arrow files, as the Hugging Face Hub has them, with the pictures inside."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.names import is_image_name
from capswitch.data.readers.captions import plain
from capswitch.data.readers.tables import IMAGE_HEADERS, Table, from_records

SUFFIXES = (".parquet", ".arrow")
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF|II\*\0|MM\0\*|BM.{4}\0{4}|.{4}ftyp", re.DOTALL
)
_ROWS_AT_ONCE = 64


@contextmanager
def _batches(path: Path) -> Iterator[Iterator[Any]]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with pa.memory_map(str(path)) as file:
            if path.suffix.lower() == ".arrow":
                is_stream = file.read_at(6, 0) != b"ARROW1"
                reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
                yield iter(reader.read_all().to_batches(_ROWS_AT_ONCE))
            else:
                yield parquet.ParquetFile(file).iter_batches(_ROWS_AT_ONCE)
    except pa.ArrowException as error:
        raise CapswitchError(f"{path} cannot be read ({error}). Download it again.") from None


def _picture(cell: Any) -> tuple[bytes, str | None] | None:
    """Return the content and the former name of a cell's picture, if it holds one."""
    cell = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):
        return cell["bytes"], cell.get("path")
    return (cell, None) if isinstance(cell, bytes) and _PICTURE.match(cell) else None


def picture_count(files: Sequence[Path]) -> int:
    """Return about how many pictures lie inside these files, from the size of the first few."""
    if files[0].suffix.lower() not in SUFFIXES:
        return 0
    with _batches(files[0]) as batches:
        first = next(batches, None)
        rows = first.to_pylist() if first else []
    pictures = filter(None, (_picture(cell) for row in rows for cell in row.values()))
    sizes = [len(content) for content, _ in pictures]
    if not sizes:
        return 0
    total_bytes = sum(file.stat().st_size for file in files)
    return max(1, total_bytes * len(sizes) // sum(sizes))


class Pictures:
    """Names the pictures of a data set's files in turn, and writes them into a folder if given."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.digests: dict[str, str] = {}  # by name

    def table(self, path: Path) -> Table:
        """Return the table, with a file's name in place of each picture."""
        records, column = [], None
        with _batches(path) as batches:
            for record in (record for batch in batches for record in batch.to_pylist()):
                found = {key: picture for key in record if (picture := _picture(record[key]))}
                if len(found) > 1:
                    raise CapswitchError(f"{path} has pictures in {' and '.join(found)}. Keep one.")
                for column, (content, name) in found.items():
                    record[column] = self._named(content, name or _name_in(record))
                records.append(record)
        for record in records if column else ():
            if isinstance(cell := record.get(str(column)), dict):  # a picture that lies outside
                record[str(column)] = cell.get("path")
        return from_records(enumerate(records, 1), str(path), "row {}", image=column)

    def _named(self, content: bytes, given: str | None) -> str:
        digest = hashlib.sha256(content).hexdigest()[:16]
        name = re.split(r"[/\\]", given or "")[-1].strip()
        name = name if re.fullmatch(r"\w[\w .()+-]{0,60}", name) else digest
        name += "" if is_image_name(name) else ".png" if content[1:4] == b"PNG" else ".jpg"
        if self.digests.setdefault(name.casefold(), digest) != digest:
            name = f"{digest}-{name}"
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)
        return name


def _name_in(record: dict[str, Any]) -> str | None:
    """A bare 'id' may count captions, which would make several images of one picture."""
    names = {plain(key): each for key, each in record.items() if isinstance(each, str | int)}
    has_all = any(isinstance(each, list) for each in record.values())
    found = (names[key] for key in IMAGE_HEADERS if key in names and (key != "id" or has_all))
    return next(map(str, found), None)
