"""Open other tools' feature files, an image at a time. Pickles in them are never loaded."""

import base64
import io
import json
import zipfile
from collections.abc import Callable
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


class Stored(NamedTuple):
    values: NDArray[Any]
    boxes: NDArray[Any] | None = None  # x1, y1, x2, y2
    size: tuple[float, float] | None = None  # the picture's width and height
    tags: str | None = None


Index = dict[str, Callable[[], Stored]]  # by the name under which each is stored


def index_of(path: Path) -> Index:
    if not path.exists():
        raise CapswitchError(f"{path} does not exist. Correct the path of the features.")
    if (path / "data.mdb").is_file() or (path.is_file() and path.suffix in (".lmdb", ".mdb")):
        return _lmdb(path)
    if path.is_dir():
        files = [path / name for name in files_below(path)]
        arrays = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
        index: Index = {}
        for file in arrays:
            if file.stem in index:
                raise CapswitchError(f"{path} has {file.stem} twice. Name one of its subfolders.")
            index[file.stem] = partial(read_array, file)
        for file in [] if arrays else files:
            if ".tsv" in file.suffixes or file.suffix in (".h5", ".hdf5"):
                more = index_of(file)
                # The published bottom-up files repeat a few images, with the same features.
                shared = min(index.keys() & more.keys(), default=None)
                if shared and not np.array_equal(index[shared]().values, more[shared]().values):
                    raise CapswitchError(
                        f"{file} and a file beside it give {shared} different features. Name the "
                        "one file that has the regions."
                    )
                index |= more
        if index:
            return index
    elif ".tsv" in path.suffixes:
        return _rows(path, _regions, _TSV_ROW)
    elif h5py.is_hdf5(path):
        return _hdf5(path)
    raise CapswitchError(
        f"{path} holds no features that we read. Give bottom-up TSV files, a folder of .npz or "
        ".npy files, an HDF5 file or an LMDB."
    )


def read_array(path: Path) -> Stored:
    return _parse(path.read_bytes(), str(path))


def _parse(content: bytes, source: str) -> Stored:
    try:
        if not content.startswith(b"PK"):
            return Stored(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            check_expansion(arrays.zip, source)
            keys = [key for key in _FEATURE_KEYS if key in arrays] or arrays.files[:2]
            if keys[0] not in _FEATURE_KEYS and len(keys) > 1:
                raise ValueError(f"its keys are {some(arrays.files)}")
            boxes = next((arrays[key] for key in _BOX_KEYS if key in arrays), None)
            sized = "image_w" in arrays and "image_h" in arrays
            size = (arrays["image_w"].item(), arrays["image_h"].item()) if sized else None
            tags = " ".join(arrays["tags"].ravel().tolist()) if "tags" in arrays else None
            return Stored(arrays[keys[0]], boxes, size, tags)
    except (*_FAULTS, IndexError, OSError) as error:
        raise CapswitchError(
            f"{source} cannot be read ({error}). Save plain numbers, in .npz under the key 'feat'."
        ) from None


def _regions(cells: list[bytes]) -> Stored:
    if len(cells) == 1:
        row = _json(cells[0])
        values = np.frombuffer(base64.b64decode(row["features"]), "<f4")
        values = values.reshape(int(row["num_boxes"]), -1)
        # VinVL's 2,054 values end with the box's corners and sides, as shares of the picture.
        return (
            Stored(values, values[:, -6:-2], (1, 1)) if values.shape[1] == 2054 else Stored(values)
        )
    width, height, count, *encoded = (cell.strip(b'" ') for cell in cells)
    # Python 3 scripts leave b'...' around the text.
    raw = (base64.b64decode(each.removeprefix(b"b'")) for each in encoded)
    boxes, values = (np.frombuffer(each, "<f4").reshape(int(count), -1) for each in raw)
    return Stored(values, boxes, (float(width), float(height)))


def _tags(cells: list[bytes]) -> Stored:
    filled = [each for each in cells if each.strip(b'"')]
    if cells and not filled:
        return Stored(np.empty(0), tags="")
    (cell,) = filled
    if cell.lstrip(b'" ')[:1] not in (b"[", b"{"):
        return Stored(np.empty(0), tags=" ".join(cell.decode().strip('"').split()))
    row = _json(cell)
    objects = row["objects"] if isinstance(row, dict) else row
    return Stored(
        np.empty(0), tags=" ".join(n if isinstance(n, str) else n["class"] for n in objects)
    )


def _json(cell: bytes) -> Any:
    """Also as a CSV writer has quoted it."""
    return json.loads(cell[1:-1].replace(b'""', b'"') if cell.startswith(b'"') else cell)


def tags_of(path: Path) -> Index:
    if not path.is_file():
        raise CapswitchError(f"{path} is no file. Give features.tags a TSV file.")
    expected = "UTF-8 with a key, a tab, and names or a JSON list of objects with a 'class'"
    return _rows(path, _tags, expected, may_repeat=False)


def _rows(
    path: Path, parse: Callable[[list[bytes]], Stored], expected: str, may_repeat: bool = True
) -> Index:
    """Of a TSV file, by their first cell."""

    def load(place: int, number: int) -> Stored:
        with path.open("rb") as file:
            file.seek(place)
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
        place = 0
        for number, line in enumerate(lines, start=1):
            name = line[:1000].partition(b"\t")[0].decode("utf-8-sig", "replace").strip('" \r\n')
            if name in index and not may_repeat and b"\t" in line:
                raise CapswitchError(
                    f"{path}, line {number}: {name} again. Give each image one row."
                )
            if name and name != "image_id":
                index.setdefault(name, partial(load, place, number))
            place += len(line)
    return index


def _hdf5(path: Path) -> Index:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise CapswitchError(f"{path} cannot be opened ({error}). Copy it again.") from None
    if "origin" in file.attrs and "offsets" in file:
        store = FeatureStore(path)

        def read_stored(name: str) -> Stored:
            return Stored(store.read(name), store.read_boxes(name), (1, 1), store.tags.get(name))

        return {name: partial(read_stored, name) for name in store.rows}

    def load(name: str, boxes: str) -> Stored:
        item = file[name]
        if isinstance(item, h5py.Group):
            key = next((key for key in _FEATURE_KEYS if key in item), None)
            if key is None:
                raise CapswitchError(f"{path}: '{name}' has no 'features'. Store them so.")
            return Stored(item[key][()], next((item[k][()] for k in _BOX_KEYS if k in item), None))
        return Stored(item[()], file[boxes][()] if boxes != name and boxes in file else None)

    # The Meshed-Memory Transformer's file has 42_features and 42_boxes.
    bare = {name: name.removesuffix("_features") for name in file}
    return {bare[name]: partial(load, name, f"{bare[name]}_boxes") for name in bare}


def _lmdb(path: Path) -> Index:
    import lmdb

    try:
        database = lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False)
        with database.begin() as listing:
            keys = [bytes(key) for key in listing.cursor().iternext(values=False)]
    except lmdb.Error as error:
        raise CapswitchError(f"{path} cannot be opened ({error}). Copy it again.") from None

    def load(key: bytes) -> Stored:
        with database.begin() as reading:
            return _parse(bytes(reading.get(key) or b""), f"{path}, key {key!r}")

    return {key.decode(errors="replace"): partial(load, key) for key in keys}


def channels_last(values: NDArray[Any]) -> NDArray[Any]:
    """PyTorch's square grids are [values, side, side], perhaps in a batch of one."""
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    is_turned = values.ndim == 3 and values.shape[0] > values.shape[1] == values.shape[2]
    return values.transpose(1, 2, 0) if is_turned else values


def as_regions(values: NDArray[Any], source: object) -> NDArray[np.float32]:
    """A grid is flattened, and a single vector is one region."""
    if values.dtype.kind not in "fiu" or values.ndim == 0 or values.shape[-1] == 0:
        raise CapswitchError(f"{source} holds no rows of numbers. Give [regions, values].")
    values = channels_last(values)
    with np.errstate(over="ignore"):
        return np.array(values.reshape(-1, values.shape[-1]), dtype=np.float32)
