"""Where the workflow and the presets are: in the wheel, or else at the root of the checkout."""

from pathlib import Path

_PACKAGED = Path(__file__).parents[1] / "template"
TEMPLATE = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3]
