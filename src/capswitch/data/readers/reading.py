"""What readers take and give."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_in(name: str) -> str:
    """The one split that a name such as 'captions_val2014' speaks of, if any."""
    found = {SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return str(found.pop()) if len(found) == 1 else ""


@dataclass
class Entry:
    """Some or all of one image's captions."""

    file: str  # as the annotations name it
    captions: list[str]
    split: str = ""
    id: str | None = None  # if the format gives one
    tokenized: list[str] | None = None  # likewise
    folder: str = ""  # where to look for the file first, below the root of the images


@dataclass
class Reading:
    """The user's choices, for a file that could be read in two ways, and what was found."""

    columns: dict[str, str | int | None] = field(default_factory=dict)
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    is_image: Callable[[str], bool] = lambda _: False  # whether a cell names a known image

    format: str = ""
    faults: list[str] = field(default_factory=list)  # no run can start
    warnings: list[str] = field(default_factory=list)
    skip_faulty: bool = False

    def faulty(self, fault: str, remedy: str) -> None:
        """A fault of single images or rows, which the user may choose to leave out."""
        if self.skip_faulty:
            self.warnings.append(f"Left out: {fault}.")
        else:
            self.faults.append(f"{fault}. {remedy}, or set data.skip_faulty to go on without.")
