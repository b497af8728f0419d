import base64
import io
import shutil

import h5py
import lmdb
import numpy as np
import pytest

from capswitch.core.errors import CapswitchError
from capswitch.data.features.importing import import_features
from capswitch.data.features.store import FeatureStore

RANDOM = np.random.default_rng(0)
FEATURES = {str(n): RANDOM.normal(size=(n, 6)).astype(np.float32) for n in (3, 4, 5)}
FILES = {n: f"COCO_val2014_{int(n):012}.jpg" for n in FEATURES}
SHARES = [0.1, 0.2, 0.5, 1.0]


def boxes_of(values, size=(200, 100)):
    return np.tile(np.float32(SHARES) * np.float32([*size, *size]), (len(values), 1))


def bottom_up(folder, features=FEATURES):
    with (folder / "trainval.tsv").open("wb") as file:
        for name, values in features.items():
            cells = [each.encode() for each in (name, "200", "100", str(len(values)))]
            cells += (base64.b64encode(each.tobytes()) for each in (boxes_of(values), values))
            file.write(b"\t".join(cells) + b"\r\n")
    return folder / "trainval.tsv", None


def toolkit_folders(folder):
    for name in ("att", "box"):
        (folder / name).mkdir()
    for name, values in FEATURES.items():
        np.savez_compressed(folder / "att" / name, feat=values)
        np.save(folder / "box" / name, boxes_of(values, (1, 1)))
    return folder / "att", folder / "box"


def hdf5(folder):
    with h5py.File(folder / "detections.hdf5", "w") as file:
        for name, values in FEATURES.items():
            file[f"{name}_features"], file[f"{name}_boxes"] = values, boxes_of(values, (1, 1))
    return folder / "detections.hdf5", None


def database(folder):
    with lmdb.open(str(folder / "att.lmdb")) as opened, opened.begin(write=True) as writing:
        for name, values in FEATURES.items():
            content = io.BytesIO()
            np.savez(content, feat=values, boxes=boxes_of(values), image_w=200, image_h=100)
            writing.put(name.encode(), content.getvalue())
    return folder / "att.lmdb", None


def imported(folder, features, boxes=None, files=FILES):
    import_features(files, features, boxes, {}, folder / "store.h5", {"backbone": None})
    return FeatureStore(folder / "store.h5")


@pytest.mark.parametrize("write", [bottom_up, toolkit_folders, hdf5, database])
def test_each_format_gives_its_features_and_boxes(tmp_path, write):
    store = imported(tmp_path, *write(tmp_path))
    for name, values in FEATURES.items():
        assert np.array_equal(store.read(name), values)
        assert np.allclose(store.read_boxes(name), [SHARES] * len(values))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "lacks 1 of 3 images: 4"),
        (np.ones((2, 7)), "image 4 has 7 values"),
        (np.full((2, 6), np.nan), "4"),
        (np.array([{"a": 1}]), r"4\.npz cannot be read"),
    ],
)
def test_a_fault_names_its_image_and_leaves_no_store(tmp_path, values, message):
    folder, _ = toolkit_folders(tmp_path)
    (folder / "4.npz").unlink()
    if values is not None:
        np.savez(folder / "4", feat=values)
    with pytest.raises(CapswitchError, match=message):
        imported(tmp_path, folder)
    assert not (tmp_path / "store.h5").exists()


def test_too_little_disk_is_said_first(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(CapswitchError, match="The features need about"):
        imported(tmp_path, *bottom_up(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["trainval.tsv"]


def test_a_grid_may_have_its_values_first(tmp_path):
    grid = RANDOM.normal(size=(2, 2, 6)).astype(np.float32)
    np.save(tmp_path / "3", grid.transpose(2, 0, 1))
    store = imported(tmp_path, tmp_path, files={"3": "3.jpg"})
    assert np.array_equal(store.read("3"), grid.reshape(4, 6))
    assert store.read_boxes("3")[1].tolist() == [0.5, 0, 1, 0.5]


def test_features_that_could_be_anothers_are_refused(tmp_path):
    path, _ = hdf5(tmp_path)
    with pytest.raises(CapswitchError, match="one entry for several images"):
        imported(tmp_path, path, files={"train/3": "train/3.jpg", "test/3": "test/3.jpg"})
    with h5py.File(tmp_path / "pooled.h5", "w") as file:
        file["3"] = FEATURES["3"].mean(0)
    with pytest.raises(CapswitchError, match="give 3 different features"):
        imported(tmp_path, tmp_path)
