import os
import resource
import signal

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from capswitch.core.errors import CapswitchError
from capswitch.core.interrupts import Interrupted
from capswitch.core.tensor_files import write_tensors
from capswitch.data.features.backbone import PixelBackbone
from capswitch.data.features.extraction import extract_features
from capswitch.data.features.pretrained_backbone import PretrainedBackbone
from capswitch.data.features.store import FeatureStore, ImageFeatures, write_store
from capswitch.data.images import open_image

from helpers import CPU, batches_of


def features(name, values):
    return ImageFeatures(name, np.float32(values), np.zeros((len(values), 4), np.float32))


@pytest.fixture
def pictures(tmp_path):
    random = np.random.default_rng(0)
    paths = {f"00{number}": tmp_path / f"{number}.png" for number in range(7)}
    for path in paths.values():
        Image.fromarray(random.integers(0, 256, (30, 40, 3), dtype=np.uint8)).save(path)
    return paths


def test_the_store_keeps_varying_region_counts_and_its_origin(tmp_path):
    random = np.random.default_rng(0)
    images = [
        features(f"é{n}", random.normal(size=(random.integers(1, 99), 2048))) for n in range(60)
    ]
    write_store(tmp_path / "f.h5", images, {"backbone": "b"})
    store = FeatureStore(tmp_path / "f.h5")
    assert all(np.array_equal(store.read(each.id), each.features) for each in images)
    assert store.read_boxes("é3").shape == (len(images[3].features), 4)
    assert store.origin == {"backbone": "b"}
    assert isinstance(store.features, h5py.Dataset) and store.features.chunks


@pytest.mark.parametrize(
    ("values", "fault"), [([[np.nan]], "NaN"), (np.ones((0, 1)), "no regions")]
)
def test_bad_features_are_refused_by_the_images_name(tmp_path, values, fault):
    with pytest.raises(CapswitchError, match=f"Image second .*{fault}"):
        write_store(tmp_path / "f.h5", [features("first", [[1]]), features("second", values)], {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [20, 200])
def test_a_full_disk_under_hdf5_is_an_ordinary_error_and_leaves_no_file(tmp_path, count):
    images = (features(str(n), np.ones((36, 2048))) for n in range(count))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"f\.h5"):
            write_store(tmp_path / "f.h5", images, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_nan_in_a_store_stops_training_and_names_the_image(split):
    path, rows = split.store.path, split.store.rows["7"]
    split.store.file.close()
    with h5py.File(path, "r+") as file:
        file["features"][rows.start, 0] = np.nan
    split.store = FeatureStore(path)
    with pytest.raises(CapswitchError, match="Image 7 "):
        batches_of(split, batch_size=16)[0]


def test_extraction_stopped_by_sigterm_resumes_to_the_same_file(pictures, tmp_path):
    batches = []

    class Stopping(PixelBackbone):
        def regions(self, pixels):
            batches.append(len(pixels))
            if len(batches) == 2:
                os.kill(os.getpid(), signal.SIGTERM)
            return super().regions(pixels)

    def extract(kind, name):
        backbone = kind("pixels", 8, 2, CPU, "auto")
        extract_features(backbone, pictures, tmp_path / name, batch_size=2, save_every_seconds=999)
        return (tmp_path / name).read_bytes()

    with pytest.raises(Interrupted):
        extract(Stopping, "stopped.h5")
    assert not (tmp_path / "stopped.h5").exists()
    assert extract(Stopping, "stopped.h5") == extract(PixelBackbone, "whole.h5")
    assert batches == [2, 2, 2, 1]


class TaggingBackbone(PixelBackbone):
    """Has tags and boxes of each image's own, as a detector does. Counts the images it is given."""

    def __init__(self):
        super().__init__("pixels", 8, 2, CPU, "auto")
        self.computed = 0

    def regions(self, pixels):
        self.computed += len(pixels)
        return super().regions(pixels)

    def unpack(self, image, regions):
        tags = "" if image < "002" else f"thing {image}"
        return ImageFeatures(image, regions[:, :-4], regions[:, :4], tags)


def store_written_at_once(pictures, path):
    """Return the bytes of a store that never was in parts, and the backbone's outputs."""
    backbone = TaggingBackbone()
    outputs = backbone([backbone.prepare(open_image(file)) for file in pictures.values()])
    write_store(path, map(backbone.unpack, pictures, outputs.numpy()), backbone.description())
    return path.read_bytes(), outputs


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_parts_and_shards_change_no_byte_of_the_store(pictures, tmp_path, shards):
    expected, _ = store_written_at_once(pictures, tmp_path / "expected.h5")
    backbone, store = TaggingBackbone(), tmp_path / "f.h5"
    options = {"batch_size": 2, "save_every_seconds": 0, "shards": shards}
    extract_features(backbone, pictures, store, only=shards - 1, **options)
    assert not store.exists()
    extract_features(backbone, pictures, store, **options)
    assert store.read_bytes() == expected
    assert backbone.computed == len(pictures)
    assert not (tmp_path / "f.parts").exists()


@pytest.mark.parametrize(("shards", "folder", "first"), [(1, "", 0), (2, "1-of-2", 4)])
def test_extraction_goes_on_from_the_parts_of_an_earlier_release(
    pictures, tmp_path, shards, folder, first
):
    expected, outputs = store_written_at_once(pictures, tmp_path / "expected.h5")
    part = tmp_path / "f.parts" / folder / "000000000.safetensors"
    write_tensors(part, "feature part", {"features": outputs[first : first + 2]})
    backbone, store = TaggingBackbone(), tmp_path / "f.h5"
    extract_features(backbone, pictures, store, batch_size=2, save_every_seconds=9, shards=shards)
    assert store.read_bytes() == expected
    assert backbone.computed == len(pictures) - 2


def test_a_truncated_image_is_named(pictures):
    path = pictures["003"]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(CapswitchError, match=r"3\.png cannot be read"):
        open_image(path)


def test_images_open_as_a_viewer_shows_them(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("L", (4, 2), 9).save(tmp_path / "turned.jpg", exif=turned)
    Image.new("RGBA", (1, 1), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((1, 1), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert open_image(tmp_path / "turned.jpg").size == (2, 4)
    assert open_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    assert open_image(tmp_path / "deep.png").getpixel((0, 0)) == (128, 128, 128)


_TOWER = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
_VISION = {**_TOWER, "image_size": 32, "patch_size": 8}
_FAMILIES = {
    "vit": _VISION,
    "dinov2_with_registers": _VISION,
    "clip": {"vision_config": _VISION, "text_config": _TOWER},
    "siglip": {"vision_config": _VISION, "text_config": _TOWER},
    "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    "swin": {"embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 2, "image_size": 32},
}


def random_backbone(folder, family):
    from transformers import AutoConfig, AutoModel

    AutoModel.from_config(AutoConfig.for_model(family, **_FAMILIES[family])).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32, "image_mean": [0.4, 0.5, 0.6]}')
    return str(folder)


@pytest.mark.parametrize("family", _FAMILIES)
@pytest.mark.parametrize("size", [None, 48])
def test_a_backbone_of_each_family_loads_from_a_folder(pictures, tmp_path, family, size):
    backbone = PretrainedBackbone(random_backbone(tmp_path / "m", family), size, 2, CPU, "float32")
    extract_features(backbone, pictures, tmp_path / "f.h5", batch_size=4, save_every_seconds=9)
    store = FeatureStore(tmp_path / "f.h5")
    assert store.read("006").shape == (5, 8)
    assert store.read_boxes("006")[[0, 2]].tolist() == [[0, 0, 1, 1], [0.5, 0, 1, 0.5]]
    assert (store.origin["image_size"], store.origin["mean"]) == (size or 32, [0.4, 0.5, 0.6])


def test_a_backbone_without_its_weights_is_a_failure(tmp_path):
    from safetensors.torch import load_file, save_file

    folder = random_backbone(tmp_path, "vit")
    weights = load_file(tmp_path / "model.safetensors")
    del weights["embeddings.cls_token"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(CapswitchError, match=r"no weights for embeddings\.cls_token"):
        PretrainedBackbone(folder, None, 2, CPU, "auto")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(CapswitchError, match="could not be loaded"):
        PretrainedBackbone(folder, None, 2, CPU, "auto")


def test_dinov2_by_name_gives_what_transformers_gives(real_data):
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    image = open_image(min((real_data / "coco-mini" / "val2017").iterdir()))
    backbone = PretrainedBackbone(name, None, 3, CPU, "float32")
    inputs = AutoImageProcessor.from_pretrained(name)(
        image, size={"height": 224, "width": 224}, do_center_crop=False, return_tensors="pt"
    )
    expected = AutoModel.from_pretrained(name)(**inputs).pooler_output
    torch.testing.assert_close(
        backbone([backbone.prepare(image)])[:, 0], expected, atol=0.1, rtol=0
    )
