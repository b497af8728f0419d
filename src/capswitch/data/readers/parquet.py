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
_PICTURE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF|II\*\0|MM\0\*|BM.{4}\0{4}|.{4}ftyp", re.DOTALL
)
_ROWS_AT_ONCE = 64


@contextmanager
def _batches(path: Path) -> Iterator[Iterator[Any]]:
    """Open a Parquet or Arrow file, and yield an iterator over its batches of rows."""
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
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):
        return cell["bytes"], cell.get("path")
    return (cell, None) if isinstance(cell, bytes) and _PICTURE_SIGNATURE.match(cell) else None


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
        records = []
        picture_column = None
        with _batches(path) as batches:
            for batch in batches:
                for record in batch.to_pylist():
                    picture_column = self._replace_picture(record, path) or picture_column
                    records.append(record)
        if picture_column:
            for record in records:
                cell = record.get(picture_column)
                if isinstance(cell, dict):  # a picture that lies outside the file
                    record[picture_column] = cell.get("path")
        return from_records(enumerate(records, 1), str(path), "row {}", image=picture_column)

    def _replace_picture(self, record: dict[str, Any], path: Path) -> str | None:
        """Put a file's name in place of the record's picture, and return its column, if any."""
        pictures = {column: picture for column in record if (picture := _picture(record[column]))}
        if not pictures:
            return None
        if len(pictures) > 1:
            raise CapswitchError(f"{path} has pictures in {' and '.join(pictures)}. Keep one.")
        column, (content, name) = pictures.popitem()
        record[column] = self._add(content, name or _name_in(record))
        return column

    def _add(self, content: bytes, former_name: str | None) -> str:
        """Return a safe and unique file name for a picture, and write it if there is a folder."""
        digest = hashlib.sha256(content).hexdigest()[:16]
        name = re.split(r"[/\\]", former_name or "")[-1].strip()
        if not re.fullmatch(r"\w[\w .()+-]{0,60}", name):
            name = digest
        if not is_image_name(name):
            name += ".png" if content[1:4] == b"PNG" else ".jpg"
        if self.digests.setdefault(name.casefold(), digest) != digest:
            name = f"{digest}-{name}"
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)
        return name


def _name_in(record: dict[str, Any]) -> str | None:
    """Return the image's name or id from a record's other columns, if they have one."""
    names = {plain(key): cell for key, cell in record.items() if isinstance(cell, str | int)}
    # With one caption in each row, 'id' may count captions, and make several images of a picture.
    if not any(isinstance(cell, list) for cell in record.values()):
        names.pop("id", None)
    return next((str(names[header]) for header in IMAGE_HEADERS if header in names), None)
