"""Open pictures as a viewer shows them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from capswitch.core.errors import CapswitchError
from capswitch.data.bit_depth import rescale
from capswitch.data.limits import MAX_PIXELS
from capswitch.data.names import has_unreadable_format

# Some of Pillow's other readers start programs, such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM")
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)
_CONVERT = "convert it to JPEG or PNG"

register_heif_opener(thumbnails=False)

# Pillow warns at this number and refuses at twice it. Its default would refuse real photographs.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Yield the picture with only its header read, or raise a ValueError that says why not."""
    # By name, since Pillow takes many RAW files for TIFFs, and would give their thumbnails.
    if has_unreadable_format(path.name):
        raise ValueError(f"capswitch does not read {path.suffix} files: {_CONVERT}")
    too_large = ValueError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit")
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    # Given a path, Pillow maps an uncompressed TIFF into memory, which garbles a rotated one.
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            raise too_large from None
        except UnidentifiedImageError:
            cause = f"it is none of {', '.join(_FORMATS)}, or a rare variant of one"
            raise ValueError(f"{cause}; if it is a picture, {_CONVERT}") from None
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        yield image


def open_image(path: Path, *, upright: bool = True) -> Image.Image:
    """Return the picture in 8-bit RGB. If `upright`, it is turned as its EXIF data says."""
    return _read(path, None, upright)


def open_small(path: Path, side: int) -> Image.Image:
    """Return what `open_image` does, but decode a JPEG quickly, at no less than `side` pixels."""
    return _read(path, side)


def _read(path: Path, draft_side: int | None, upright: bool = True) -> Image.Image:
    """Return the picture in RGB. With `draft_side`, a JPEG may shrink to that size as it loads."""
    try:
        with _opened(path) as stored:
            if draft_side is not None:
                stored.draft(None, (draft_side, draft_side))
            if not upright:
                stored.getexif().pop(ExifTags.Base.Orientation, None)
            return as_rgb(stored)
    except _FAULTS as error:
        cause = str(error).strip()
        raise CapswitchError(
            f"{path} cannot be read as an image ({cause}). Replace it, or leave it out."
        ) from None


def is_rescaled(path: Path) -> bool:
    """Return whether the picture is scaled by the range of its values, not by that of its type.

    Such are 12-bit values in a 16-bit file, and floats from 0 to 1. Of an 8-bit file only the
    header is read. A file that cannot be read is not rescaled.
    """
    try:
        with _opened(path) as stored:
            return rescale(stored) is not None
    except _FAULTS:
        return False


def image_fault(path: Path) -> str | None:
    """Return why it cannot be read, or None. A JPEG is decoded at an eighth of its size."""
    if path.is_symlink() and not path.exists():
        return f"a dangling link to {path.readlink()}"
    try:
        with _opened(path) as stored:
            stored.draft(None, (1, 1))
            stored.load()
    except _FAULTS as error:
        return str(error).strip()
    return None


def has_image_header(path: Path) -> bool:
    """Return whether the file begins as a picture does, whatever its name is."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            if file.read(132)[128:] == b"DICM":  # DICOM files often have no suffix
                return True
        with _opened(path):
            return True
    except _FAULTS:
        return False


def image_size(path: Path) -> tuple[int, int]:
    """Return the width and height in the file's header."""
    with _opened(path) as stored:
        return stored.size


def as_rgb(image: Image.Image) -> Image.Image:
    """Return the picture upright, in 8-bit RGB, and on white where it is transparent."""
    image = rescale(image) or ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def squeezed(image: Image.Image, size: int) -> NDArray[np.float32]:
    """Return the picture as [3, size, size] in 0..1, uncropped, as captions mention edges too."""
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC), dtype=np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)) / np.float32(255)
