"""Self-contained HTML: templates that escape all text, and pictures as data URLs."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from capswitch.data.images import open_image


def render(template: str, **values: Any) -> str:
    """Return the HTML of a file in templates/, filled with the values."""
    environment = Environment(
        loader=PackageLoader("capswitch.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def small_jpeg(path: Path, size: int) -> bytes:
    """Return the picture as a JPEG whose longer side has at most `size` pixels."""
    picture = open_image(path)
    picture.thumbnail((size, size))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


def thumbnail(path: Path, size: int) -> str:
    """Return a small copy of the picture as a data URL."""
    return data_url("image/jpeg", small_jpeg(path, size))
