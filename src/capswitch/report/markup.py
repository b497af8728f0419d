"""Self-contained HTML: templates that escape all text, and pictures as data addresses."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from capswitch.data.images import open_image


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("capswitch.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def data_address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def small_jpeg(path: Path, size: int) -> bytes:
    picture, encoded = open_image(path), io.BytesIO()
    picture.thumbnail((size, size))
    picture.save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


def thumbnail(path: Path, size: int) -> str:
    return data_address("image/jpeg", small_jpeg(path, size))
