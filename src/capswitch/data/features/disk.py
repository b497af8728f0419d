"""Check that the features will fit on the disk before they are made."""

import shutil
from pathlib import Path

from capswitch.core.errors import CapswitchError


def readable_size(size: float) -> str:
    """Return a number of bytes as text, such as '1.5 GB'."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_room(folder: Path, needed: int) -> None:
    """Raise unless the folder's disk has `needed` bytes free."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise CapswitchError(
            f"The features need about {readable_size(needed)} more, and {folder} has "
            f"{readable_size(free)} free. Free some space, or lower features.grid."
        )
