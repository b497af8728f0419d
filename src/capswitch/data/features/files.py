"""Open other tools' feature files, an image at a time. Pickles in them are never loaded."""

import base64
import io
import json
import zipfile
from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from capswitch.core.errors import CapswitchError, some
from capswitch.data.features.store import FeatureStore
from capswitch.data.limits import check_expansion
from capswitch.data.readers.source import files_below

ARRAY_SUFFIXES = (".npz", ".npy")
_FEATURE_KEYS = ("feat", "z", "features", "x", "arr_0")
_BOX_KEYS = ("boxes", "bbox", "box")
_TSV_ROW = "image_id, image_w, image_h, num_boxes, boxes and features, or VinVL's key and JSON"
_FAULTS = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, TypeError, OverflowError)


class FeatureEntry(NamedTuple):
    """One image's entry in another tool's file, not yet checked or reshaped."""

    values: NDArray[Any]
    boxes: NDArray[Any] | None = None  # x1, y1, x2, y2
    size: tuple[float, float] | None = None  # the picture's width and height
    tags: str | None = None


Index = dict[
    str, Callable[[], FeatureEntry]
]  # a loader for each entry, by the name that it lies under


def index_of(path: Path) -> Index:
    """Return a loader for each entry of an LMDB, a folder, a TSV file or an HDF5 file."""
    if not path.exists():
        raise CapswitchError(f"{path} does not exist. Correct the path of the features.")
    if (path / "data.mdb").is_file() or (path.is_file() and path.suffix in (".lmdb", ".mdb")):
        return _index_lmdb(path)
    if path.is_dir():
        if index := _index_folder(path):
            return index
    elif ".tsv" in path.suffixes:
        return _index_tsv(path, _parse_regions, _TSV_ROW)
    elif h5py.is_hdf5(path):
        return _index_hdf5(path)
    raise CapswitchError(
        f"{path} holds no features that we read. Give bottom-up TSV files, a folder of .npz or "
        ".npy files, an HDF5 file or an LMDB. Unpack an archive first."
    )


def _index_folder(folder: Path) -> Index:
    """Index a folder's array files or, if it has none, all its TSV, HDF5 and LMDB files."""
    files = [folder / name for name in files_below(folder)]
    index: Index = {}
    for file in files:
        if file.suffix.lower() in ARRAY_SUFFIXES:
            if file.stem in index:
                raise CapswitchError(f"{folder} has {file.stem} twice. Name one of its subfolders.")
            index[file.stem] = partial(read_array, file)
    if index:
        return index
    for file in files:
        is_lmdb = file.suffix == ".lmdb" or file.name == "data.mdb"
        if is_lmdb or ".tsv" in file.suffixes or file.suffix in (".h5", ".hdf5"):
            entries = index_of(file)
            # The published bottom-up files repeat a few images, with the same features.
            shared = min(index.keys() & entries.keys(), default=None)
            if shared and not np.array_equal(index[shared]().values, entries[shared]().values):
                raise CapswitchError(
                    f"{file} and a file beside it give {shared} different features. Name the "
                    "one file that has the regions."
                )
            index |= entries
    return index


def read_array(path: Path) -> FeatureEntry:
    """Return the features in a .npy or .npz file, with any boxes, size and tags beside them."""
    return _parse_array(path.read_bytes(), str(path))


def _parse_array(content: bytes, source: str) -> FeatureEntry:
    """Return one image's features from the bytes of a .npy or .npz file."""
    try:
        if not content.startswith(b"PK"):  # no zip archive, so no .npz
            return FeatureEntry(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            check_expansion(arrays.zip, source)
            return _parse_npz(arrays)
    except (*_FAULTS, IndexError, OSError) as error:
        raise CapswitchError(
            f"{source} cannot be read ({error}). Save plain numbers, in .npz under the key 'feat'."
        ) from None


def _parse_npz(arrays: Any) -> FeatureEntry:
    """Return the features in an open .npz file, with any boxes, picture size and tags."""
    key = _first_key(arrays, _FEATURE_KEYS)
    if key is None:  # any key will do if it is the only one
        if len(arrays.files) > 1:
            raise ValueError(f"its keys are {some(arrays.files)}")
        key = arrays.files[0]
    box_key = _first_key(arrays, _BOX_KEYS)
    boxes = arrays[box_key] if box_key else None
    has_size = "image_w" in arrays and "image_h" in arrays
    size = (arrays["image_w"].item(), arrays["image_h"].item()) if has_size else None
    tags = " ".join(arrays["tags"].ravel().tolist()) if "tags" in arrays else None
    return FeatureEntry(arrays[key], boxes, size, tags)


def _first_key(arrays: Container[str], keys: Sequence[str]) -> str | None:
    """Return the first of the keys that an .npz file or HDF5 group has, or None."""
    return next((key for key in keys if key in arrays), None)


def _parse_regions(cells: list[bytes]) -> FeatureEntry:
    """Return the features in a TSV row, less its key: VinVL's JSON, or bottom-up's five cells."""
    if len(cells) == 1:
        row = _parse_json(cells[0])
        values = np.frombuffer(base64.b64decode(row["features"]), "<f4")
        values = values.reshape(int(row["num_boxes"]), -1)
        if values.shape[1] == 2054:  # VinVL's end with the box's corners and sides, as shares
            return FeatureEntry(values, boxes=values[:, -6:-2], size=(1, 1))
        return FeatureEntry(values)
    width, height, count, *encoded = (cell.strip(b'" ') for cell in cells)
    # Python 3 scripts leave b'...' around the text.
    decoded = (base64.b64decode(text.removeprefix(b"b'")) for text in encoded)
    boxes, values = (np.frombuffer(raw, "<f4").reshape(int(count), -1) for raw in decoded)
    return FeatureEntry(values, boxes, (float(width), float(height)))


def _parse_tags(cells: list[bytes]) -> FeatureEntry:
    """Return the tags in a TSV row, less its key: plain names, or a JSON list of objects."""
    filled = [cell for cell in cells if cell.strip(b'"')]
    if cells and not filled:
        return FeatureEntry(np.empty(0), tags="")
    (cell,) = filled
    if cell.lstrip(b'" ').startswith((b"[", b"{")):
        row = _parse_json(cell)
        objects = row["objects"] if isinstance(row, dict) else row
        names = [item if isinstance(item, str) else item["class"] for item in objects]
    else:
        names = cell.decode().strip('"').split()
    return FeatureEntry(np.empty(0), tags=" ".join(names))


def _parse_json(cell: bytes) -> Any:
    """Return the JSON in a cell, also if a CSV writer has quoted it."""
    if cell.startswith(b'"'):
        cell = cell[1:-1].replace(b'""', b'"')
    return json.loads(cell)


def tags_of(path: Path) -> Index:
    """Return a loader for each row of a TSV file of tags. Its entries have tags and no values."""
    if not path.is_file():
        raise CapswitchError(f"{path} is no file. Give features.tags a TSV file.")
    expected = "UTF-8 with a key, a tab, and names or a JSON list of objects with a 'class'"
    return _index_tsv(path, _parse_tags, expected, may_repeat=False)


def _index_tsv(
    path: Path, parse: Callable[[list[bytes]], FeatureEntry], expected: str, may_repeat: bool = True
) -> Index:
    """Index a TSV file's rows by their first cell. `expected` describes a row, for messages."""

    def load(offset: int, number: int) -> FeatureEntry:
        with path.open("rb") as file:
            file.seek(offset)
            cells = [cell.strip(b" \r\n") for cell in file.readline().split(b"\t")]
        try:
            return parse(cells[1:])
        except (*_FAULTS, KeyError) as error:
            raise CapswitchError(
                f"{path}, line {number}: expected {expected} ({error}). The file may be cut short. "
                "Copy or extract it again."
            ) from None

    index: Index = {}
    with path.open("rb") as lines:
        offset = 0
        for number, line in enumerate(lines, start=1):
            first_cell = line[:1000].partition(b"\t")[0]
            name = first_cell.decode("utf-8-sig", "replace").strip('" \r\n')
            if name in index and not may_repeat and b"\t" in line:
                raise CapswitchError(
                    f"{path}, line {number}: {name} again. Give each image one row."
                )
            if name and name != "image_id":  # no blank line, and no header
                index.setdefault(name, partial(load, offset, number))
            offset += len(line)
    return index


def _index_hdf5(path: Path) -> Index:
    """Index one of our stores, or a file with a dataset or a group for each image."""
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise CapswitchError(f"{path} cannot be opened ({error}). Copy it again.") from None
    if "origin" in file.attrs and "offsets" in file:
        store = FeatureStore(path)

        def read_stored(name: str) -> FeatureEntry:
            return FeatureEntry(
                store.read(name), store.read_boxes(name), (1, 1), store.tags.get(name)
            )

        return {name: partial(read_stored, name) for name in store.rows}

    def load(name: str, boxes_name: str) -> FeatureEntry:
        item = file[name]
        if isinstance(item, h5py.Group):
            key = _first_key(item, _FEATURE_KEYS)
            if key is None:
                raise CapswitchError(f"{path}: '{name}' has no 'features'. Store them so.")
            box_key = _first_key(item, _BOX_KEYS)
            return FeatureEntry(item[key][()], item[box_key][()] if box_key else None)
        return FeatureEntry(item[()], file[boxes_name][()] if boxes_name in file else None)

    index: Index = {}
    for name in file:
        # The Meshed-Memory Transformer's file has 42_features and 42_boxes.
        image = name.removesuffix("_features")
        index[image] = partial(load, name, f"{image}_boxes")
    return index


def _index_lmdb(path: Path) -> Index:
    """Index a database whose values are the bytes of .npy or .npz files."""
    import lmdb

    try:
        database = lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False)
        with database.begin() as transaction:
            keys = [bytes(key) for key in transaction.cursor().iternext(values=False)]
    except lmdb.Error as error:
        raise CapswitchError(f"{path} cannot be opened ({error}). Copy it again.") from None

    def load(key: bytes) -> FeatureEntry:
        with database.begin() as transaction:
            return _parse_array(bytes(transaction.get(key) or b""), f"{path}, key {key!r}")

    return {key.decode(errors="replace"): partial(load, key) for key in keys}


def channels_last(values: NDArray[Any]) -> NDArray[Any]:
    """Return a grid in PyTorch's layout, [values, side, side], as [side, side, values].

    A batch of one is unwrapped first. Any other array stays as it is.
    """
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    is_channels_first = values.ndim == 3 and values.shape[0] > values.shape[1] == values.shape[2]
    return values.transpose(1, 2, 0) if is_channels_first else values


def as_regions(values: NDArray[Any], source: object) -> NDArray[np.float32]:
    """Return [regions, values] in float32. A grid is flattened, and a vector is one region."""
    if values.dtype.kind not in "fiu" or values.ndim == 0 or values.shape[-1] == 0:
        raise CapswitchError(f"{source} holds no rows of numbers. Give [regions, values].")
    values = channels_last(values)
    with np.errstate(over="ignore"):
        return np.array(values.reshape(-1, values.shape[-1]), dtype=np.float32)
