"""Every picture is read, or is named with what to do about it."""

import numpy as np
import pytest
from PIL import Image

import capswitch
from capswitch.data.features.backbone import backbone_class
from capswitch.data.images import image_fault, open_image
from capswitch.data.names import Names
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.captioner import Captioner

from helpers import CPU, SIZES, command, command_json

FORMATS = {
    "a.HEIC": "HEIF",
    "b.heif": "HEIF",
    "c.jfif": "JPEG",
    "d.jpe": "JPEG",
    "e.mpo": "MPO",
    "f.ppm": "PPM",
    "g.jp2": "JPEG2000",
}


def write_picture(path, format=None):
    Image.new("RGB", (64, 32), (200, 100, 50)).save(path, format)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    backbone = backbone_class("pixels")("pixels", 16, 2, CPU, "float32")
    feature_size = backbone([backbone.prepare(Image.new("RGB", (16, 16)))]).shape[-1]
    captioner = Captioner(Vocabulary(["a", "dog", "UNK"]), "att2in", feature_size, SIZES["att2in"])
    captioner.save(folder, backbone.description())
    return folder


def captioned_ids(capsys, model, *arguments):
    return [each["image_id"] for each in command_json(capsys, "caption", model, *arguments)]


def write_noise(path, seed, format=None):
    """Plain colours could be taken for copies of one picture."""
    noise = np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path, format)


def check(capsys, folder, names, *settings, fails=False):
    """Check a table of nine ordinary pictures and of the named ones."""
    ordinary = [f"other{number}.png" for number in range(9)]
    for number, name in enumerate(ordinary):
        write_noise(folder / name, number)
    rows = [f"{name},a dog runs past tree {n}" for n, name in enumerate([*ordinary, *names])]
    (folder / "captions.csv").write_text("\n".join(["image,caption", *rows]))
    options = [f"--set={each}" for each in ("vocabulary.min_count=1", *settings)]
    return command_json(capsys, "check", folder, *options, fails=fails)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_gives_its_pixels(tmp_path, name):
    image = open_image(write_picture(tmp_path / name, FORMATS[name]))
    assert image.size == (64, 32)
    assert image.getpixel((9, 9)) == pytest.approx((200, 100, 50), abs=4)


def test_a_heic_is_turned_upright_once(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 32)).save(tmp_path / "a.heic", exif=exif.tobytes())
    assert open_image(tmp_path / "a.heic").size == (32, 64)


@pytest.mark.parametrize("name", ["a.HEIC", "f.ppm", "g.jp2"])
def test_a_file_cut_short_is_a_fault(tmp_path, name):
    path = write_picture(tmp_path / name, FORMATS[name])
    path.write_bytes(path.read_bytes()[:-30])
    assert image_fault(path)
    with pytest.raises(capswitch.CapswitchError, match=name):
        open_image(path)


def test_every_picture_of_a_folder_is_captioned(model, tmp_path, capsys):
    for name, format in (FORMATS | {"h": "PNG", "i.jpg_large": "JPEG"}).items():
        write_picture(tmp_path / name, format)
    (tmp_path / "notes.txt").write_text("BMW and P1 are cars")
    assert captioned_ids(capsys, model, tmp_path) == list("abcdefghi")


@pytest.mark.parametrize("name", ["b.NEF", "b.dcm", "b.jxl", "b.svg", "b.psd", "IM0001"])
def test_an_unreadable_picture_stops_captioning_unless_skipped(model, tmp_path, capsys, name):
    write_picture(tmp_path / "a.jpg")
    (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    error = command(capsys, "caption", model, tmp_path, fails=True).err
    assert name in error and "to JPEG or PNG" in error
    with pytest.raises(capswitch.CapswitchError, match=name):
        capswitch.load(model).caption(tmp_path)
    printed = command(capsys, "caption", model, tmp_path, "--skip-faulty")
    assert name in printed.err and "to JPEG or PNG" in printed.err
    assert [line.split("\t")[0] for line in printed.out.splitlines()] == [str(tmp_path / "a.jpg")]


def test_the_thumbnail_of_a_raw_file_is_not_taken_for_the_photograph(tmp_path):
    with pytest.raises(capswitch.CapswitchError, match="convert it to JPEG or PNG"):
        open_image(write_picture(tmp_path / "a.dng", "TIFF"))


def test_a_raw_file_beside_its_jpeg_is_captioned_once(model, tmp_path, capsys):
    jpeg, raw = write_picture(tmp_path / "IMG_1.JPG"), tmp_path / "IMG_1.CR2"
    raw.write_bytes(b"raw")
    assert captioned_ids(capsys, model, tmp_path) == ["IMG_1"]
    assert captioned_ids(capsys, model, raw, jpeg) == ["IMG_1"]
    assert len(capswitch.load(model).caption(tmp_path)) == 1
    assert "IMG_1.CR2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (["IMG_1.CR2", "IMG_1.JPG"], "IMG_1", ["IMG_1.JPG"]),
        (["IMG_1.CR2", "IMG_1.JPG"], "IMG_1.CR2", ["IMG_1.JPG"]),
        (["IMG_1.JPG"], "IMG_1.CR2", ["IMG_1.JPG"]),
        (["raw/IMG_1.CR2", "jpeg/IMG_1.JPG"], "IMG_1", ["jpeg/IMG_1.JPG"]),
        (["IMG_1.HEIC", "IMG_1.JPG"], "IMG_1", ["IMG_1.JPG"]),
        (["IMG_1.HEIC", "IMG_1.JPG"], "IMG_1.HEIC", ["IMG_1.HEIC"]),
        (["cats/3.jpg", "dogs/3.dcm"], "dogs/3", ["dogs/3.dcm"]),
        (["3.jpg", "3.png"], "3", ["3.jpg", "3.png"]),
    ],
)
def test_an_original_does_not_make_its_copy_ambiguous(files, name, expected):
    assert Names(files).find(name) == expected


def test_a_table_may_name_heic_and_raw_files(tmp_path, capsys):
    write_noise(tmp_path / "IMG_1.HEIC", 11, "HEIF")
    for name, seed in (("IMG_2", 12), ("IMG_3", 13)):
        write_noise(tmp_path / f"{name}.JPG", seed)
        (tmp_path / f"{name}.CR2").write_bytes(b"raw")
    report = check(capsys, tmp_path, ["IMG_1.HEIC", "IMG_2", "IMG_3.CR2"])
    assert report["images"] == 12


def test_an_unreadable_picture_of_a_table_is_named_with_the_remedy(tmp_path, capsys):
    (tmp_path / "scan.dcm").write_bytes(b"scan")
    (fault,) = check(capsys, tmp_path, ["scan.dcm"], fails=True)["faults"]
    assert "scan.dcm" in fault and "convert it to JPEG or PNG" in fault
    assert check(capsys, tmp_path, ["scan.dcm"], "data.skip_faulty=true")["images"] == 9


def test_a_caption_file_beside_a_raw_file_and_its_jpeg(tmp_path, capsys):
    for number in range(8):
        write_noise(tmp_path / f"IMG_{number}.JPG", number)
        (tmp_path / f"IMG_{number}.CR2").write_bytes(b"raw")
        (tmp_path / f"IMG_{number}.txt").write_text(f"a dog runs past tree {number}")
    report = command_json(capsys, "check", tmp_path, "--set=vocabulary.min_count=1")
    assert (report["images"], report["captions"]) == (8, 8)
