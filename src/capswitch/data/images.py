"""Open pictures as a viewer shows them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from capswitch.errors import CapswitchError


def open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            return as_rgb(ImageOps.exif_transpose(stored))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CapswitchError(
            f"{path} cannot be read as an image ({error}). Replace it, or remove its captions."
        ) from None


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def squeezed(image: Image.Image, size: int) -> NDArray[np.float32]:
    """Resize without a crop, as captions mention the edges too. [3, size, size] in 0..1."""
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC), dtype=np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)) / np.float32(255)
