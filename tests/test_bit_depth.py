"""Pictures of more than 8 bits a channel look as their 8-bit copies do."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from capswitch.data.images import as_rgb, is_rescaled, open_image, open_small

GREY = np.arange(256, dtype=np.int64).reshape(8, 32)
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)


def write_tiff(path, values, photometric=None, deflate=False):
    """Pillow cannot write 16-bit colour, or most signed and big-endian types."""
    order = ">" if values.dtype.byteorder == ">" else "<"
    channels = 1 if values.ndim == 2 else values.shape[2]
    if photometric is None:
        photometric = 1 if channels == 1 else 2
    data = zlib.compress(values.tobytes()) if deflate else values.tobytes()
    tags = {
        256: values.shape[1],
        257: values.shape[0],
        258: values.itemsize * 8,
        259: 8 if deflate else 1,
        262: photometric,
        273: 8,
        277: channels,
        278: values.shape[0],
        279: len(data),
        339: {"u": 1, "i": 2, "f": 3}[values.dtype.kind],
    }
    data += b"\0" * (len(data) % 2)
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(data))
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    directory = struct.pack(f"{order}H", len(tags)) + b"".join(entries) + b"\0" * 4
    path.write_bytes(header + data + directory)
    return path


def write_colour_png(path, values):
    def chunk(kind, data):
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(rows))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    return path


def grey_of(image):
    return np.asarray(image)[..., 0]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (GREY, "<u2"),
        (GREY * 4, "<u2"),
        (GREY * 16, "<u2"),
        (GREY * 16, ">u2"),
        (GREY * 4095 // 255, "<i2"),
        (GREY * 64, "<u2"),
        (GREY * 16 - 1024, "<i2"),
        (GREY * 16 - 1024, ">i2"),
        (GREY, "<i4"),
        (GREY * 16, ">i4"),
        (GREY << 16, "<i4"),
        (GREY << 24, "<u4"),
        (GREY / 255, "<f4"),
        (GREY / 255, ">f4"),
        (GREY / 127.5 - 1, "<f4"),
        (GREY / 25, "<f4"),
        (GREY * 1e-6, "<f4"),
        (GREY * 257, "<f4"),
    ],
)
def test_a_deep_picture_looks_like_its_8_bit_copy(tmp_path, values, dtype):
    path = write_tiff(tmp_path / "scan.tif", values.astype(dtype))
    assert (grey_of(open_image(path)) == GREY).all()
    assert is_rescaled(path)
    with Image.open(path) as opened:
        assert (grey_of(as_rgb(opened)) == GREY).all()


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (GREY, "u1", GREY),
        (GREY * 257, "<u2", GREY),
        (GREY * 256 + 255, ">u2", GREY),
        (GREY * 257, "<i4", GREY),
        (GREY * 100, "<u2", GREY * 100 // 256),
        (GREY // 8 * 257, "<u2", GREY // 8),
        (GREY * 0, "<u2", GREY * 0),
        (GREY, "<f4", GREY),
        (GREY * 1.0625 - 8, "<f4", (GREY * 1.0625 - 8).clip(0, 255).astype(int)),
    ],
)
def test_a_picture_in_the_range_of_its_type_is_not_rescaled(tmp_path, values, dtype, expected):
    path = write_tiff(tmp_path / "scan.tif", values.astype(dtype))
    assert (grey_of(open_image(path)) == expected).all()
    assert not is_rescaled(path)


@pytest.mark.parametrize("scale", [1 / 255, 1, 1000])
def test_nan_is_black_and_infinity_does_not_set_the_range(scale):
    values = (GREY * scale).astype(np.float32)
    values[1, :3] = np.nan, np.inf, -np.inf
    expected = GREY.copy()
    expected[1, :3] = 0, 255, 0
    assert (grey_of(as_rgb(Image.fromarray(values))) == expected).all()


@pytest.mark.parametrize(("value", "expected"), [(0.1, 26), (20, 20), (-3, 0), (np.nan, 0)])
def test_a_float_picture_of_one_value(value, expected):
    image = Image.fromarray(np.full((2, 2), value, np.float32))
    assert as_rgb(image).getpixel((0, 0)) == (expected,) * 3


@pytest.mark.parametrize("scale", [16, 257])
def test_a_tiff_in_which_zero_is_white(tmp_path, scale):
    path = write_tiff(tmp_path / "x-ray.tif", (GREY * scale).astype("<u2"), photometric=0)
    assert (grey_of(open_image(path)) == 255 - GREY).all()


@pytest.mark.parametrize("scale", [4, 16, 257])
def test_16_bit_colour(tmp_path, scale):
    values = COLOUR * scale
    for path in (
        write_colour_png(tmp_path / "a.png", values),
        write_tiff(tmp_path / "little.tif", values.astype("<u2")),
        write_tiff(tmp_path / "big.tif", values.astype(">u2")),
        write_tiff(tmp_path / "packed.tif", values.astype(">u2"), deflate=True),
    ):
        assert (np.asarray(open_image(path)) == COLOUR).all(), path.name
        assert is_rescaled(path) == (scale != 257)


def test_a_rescaled_picture_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a.png", "a.tif"):
        Image.fromarray((GREY * 16).astype(np.uint16)).save(tmp_path / name, exif=exif)
        assert (grey_of(open_image(tmp_path / name)) == np.rot90(GREY, -1)).all()


def test_open_small_shrinks_only_a_jpeg(tmp_path):
    for name in ("a.jpg", "a.png"):
        Image.new("RGB", (640, 320), "red").save(tmp_path / name)
    assert open_small(tmp_path / "a.jpg", 64).size == (160, 80)
    assert open_small(tmp_path / "a.png", 64).size == (640, 320)


@pytest.mark.parametrize(
    ("dtype", "white", "stray"), [(np.uint16, 4095, 65535), (np.float32, 1, -9999)]
)
def test_one_stray_value_does_not_decide_the_range(tmp_path, dtype, white, stray):
    values = (np.linspace(0, 1, 256).reshape(16, 16) * white).astype(dtype)
    values[8, 8] = stray
    Image.fromarray(values).save(tmp_path / "a.tif")
    grey = np.asarray(open_image(tmp_path / "a.tif"))[..., 0]
    assert grey.mean() == pytest.approx(128, abs=2)
