"""Know that the features will fit before they are made."""

import shutil
from pathlib import Path

from capswitch.core.errors import CapswitchError


def readable_size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def require_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise CapswitchError(
            f"The features need about {readable_size(needed)} more, and {folder} has "
            f"{readable_size(free)} free. Free some space, or lower features.grid."
        )
