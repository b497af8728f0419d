"""Bring pictures of more than 8 bits a channel down to 8, so that they do not turn black.

A file's type says little about its range: a 12-bit sensor writes 0 to 4,095 into 16 bits.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

# Floats are taken for 0 to 1, or 0 to 255, even if resizing has overshot by this share.
_MARGIN = 1 / 8
_STRAY_DISTANCE = 3  # from all other values, as a multiple of their range
# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low byte.
_OTHER_BYTE_ORDER = {
    "16B": "16L",
    "16L": "16B",
    "16N": "16B" if sys.byteorder == "little" else "16L",
}


def rescale(image: Image.Image) -> Image.Image | None:
    """Return the picture upright and in 8 bits, scaled by the range of its values.

    Return None if it has 8 bits already or the usual range of its type, which is 0 to 65,535 for
    integers and 0 to 255 for floats.
    """
    if image.mode == "F" or image.mode.startswith("I"):
        return _rescale_grey(image)
    if image.mode in ("RGB", "RGBA") and isinstance(image, ImageFile.ImageFile):
        return _rescale_colour(image)
    return None


def _rescale_grey(image: Image.Image) -> Image.Image | None:
    """Return a grey picture upright and in 8 bits, or None in the cases of `rescale`."""
    tiff_tags = getattr(image, "tag_v2", {})
    values = np.asarray(ImageOps.exif_transpose(image))
    is_unsigned = tiff_tags.get(SAMPLEFORMAT, (1,)) == (1,)
    if is_unsigned and tiff_tags.get(BITSPERSAMPLE) == (32,):
        values = values.view(np.uint32)  # Pillow has only signed 32-bit integers
    scale = _scale_floats if image.mode == "F" else _scale_integers
    pixels = scale(_without_stray_values(values))
    # Pillow inverts a TIFF in which 0 means white only up to 8 bits.
    if tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == 0:
        if pixels is None:
            pixels = values.clip(0, 255) if image.mode == "F" else values >> 8
        pixels = 255 - pixels
    return None if pixels is None else Image.fromarray(pixels.astype(np.uint8))


def _rescale_colour(image: ImageFile.ImageFile) -> Image.Image | None:
    """Return a 16-bit colour picture upright and in 8 bits, or None in the cases of `rescale`."""
    low_bytes = _low_bytes(image)
    if low_bytes is None:
        return None
    channels = np.array(ImageOps.exif_transpose(image))
    values = channels[..., :3].astype(np.uint16) << 8 | low_bytes[..., :3]
    pixels = _scale_integers(values)
    if pixels is None:
        return None
    channels[..., :3] = pixels
    return Image.fromarray(channels)


def _low_bytes(image: ImageFile.ImageFile) -> NDArray[np.uint8] | None:
    """Return the bytes that Pillow drops from a 16-bit colour file, or None for other pictures."""
    if image.format not in ("PNG", "TIFF") or not image.tile or image.fp is None:
        return None
    arguments: Any = image.tile[0].args
    raw_mode = arguments if isinstance(arguments, str) else arguments[0]
    channels, _, byte_order = raw_mode.partition(";")
    if channels not in ("RGB", "RGBA", "RGBX") or byte_order not in _OTHER_BYTE_ORDER:
        return None
    swapped = f"{channels};{_OTHER_BYTE_ORDER[byte_order]}"
    arguments = swapped if isinstance(arguments, str) else (swapped, *arguments[1:])
    reopened = Image.open(image.fp, formats=[image.format])
    reopened.seek(image.tell())
    reopened.tile = [tile._replace(args=arguments) for tile in reopened.tile]
    return np.asarray(ImageOps.exif_transpose(reopened))


def _without_stray_values(values: NDArray[Any]) -> NDArray[Any]:
    """Return the values, with a hot pixel's or a no-data mark such as -9999 clipped to the rest."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return values
    lowest, highest = finite.min(), finite.max()
    rest = finite[(finite > lowest) & (finite < highest)]
    if not rest.size or rest.min() == rest.max():
        return values
    far = _STRAY_DISTANCE * (float(rest.max()) - float(rest.min()))
    if lowest < 0 and float(rest.min()) - float(lowest) > far:  # a black border at 0 is no mark
        lowest = rest.min()
    if float(highest) - float(rest.max()) > far:
        highest = rest.max()
    return np.asarray(values.clip(lowest, highest))


def _scale_integers(values: NDArray[Any]) -> NDArray[Any] | None:
    """Return the top 8 of the 8, 10, 12, ... bits that the values use, or None if they use 16."""
    if values.min() < 0:
        return _stretch(values)
    bits = max(8, int(values.max()).bit_length())
    bits += bits % 2
    # An 8-bit picture that was saved with 16 bits has only multiples of 257, however dark it is.
    if bits == 16 or (bits < 16 and not (values % 257).any()):
        return None
    return np.asarray(values >> (bits - 8))


def _scale_floats(values: NDArray[Any]) -> NDArray[Any] | None:
    """Return the values scaled to 0 to 255, or None if that is their range. NaN is black."""
    finite = values[np.isfinite(values)]
    if not finite.any():
        return None
    lowest, highest = float(finite.min()), float(finite.max())

    def has_white_at(white: float) -> bool:
        margin = white * _MARGIN
        is_bright_enough = highest >= margin or lowest == highest
        return is_bright_enough and lowest >= -margin and highest <= white + margin

    if has_white_at(1):
        return _to_255(values)
    if has_white_at(255):
        return None
    return _stretch(values)


def _stretch(values: NDArray[Any]) -> NDArray[Any]:
    """Return the values with the lowest at 0 and the highest at 255."""
    finite = values[np.isfinite(values)]
    lowest, highest = float(finite.min()), float(finite.max())
    if lowest == highest:
        return np.full(values.shape, 255 if highest > 0 else 0)
    shares = (values.astype(np.float64) - lowest) / (highest - lowest)
    return _to_255(shares)


def _to_255(shares: NDArray[Any]) -> NDArray[np.uint8]:
    """Return values from 0 to 1 as pixels. Others are clipped, and NaN is black."""
    pixels = np.nan_to_num(shares).clip(0, 1) * 255
    return np.asarray(pixels.round(), dtype=np.uint8)
