"""What readers take and give."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from capswitch.core.errors import some

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# These count only where no word above does.
_RARER_WORDS = {"trainval": "train", "eval": "val", "holdout": "test", "heldout": "test"}
_SPLIT_ALONE = re.compile(
    r"(?:(?:images?|imgs?|coco|karpathy|split)[-_ ]?)?([a-z]+?)"
    r"(?:[-_ ]?(?:images?|imgs?|ids|list|set|data|split))?(?:[-_ ]?(?:19|20)\d\d)?"
)


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str:
    """Return the one split that a name such as 'captions_val2014' speaks of, if any."""
    words = words_of(name)
    found = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    found = found or set(filter(None, map(split_named, words)))
    return found.pop() if len(found) == 1 else ""


def split_named(name: str) -> str:
    """Return the split of a name that says nothing else: 'val2014', but not 'train station'."""
    found = _SPLIT_ALONE.fullmatch(name.strip().lower())
    return (_SPLIT_WORDS | _RARER_WORDS).get(found[1], "") if found else ""


@dataclass
class Entry:
    """Some or all of one image's captions."""

    file: str  # as the annotations name it
    captions: list[str]
    split: str = ""
    id: str | None = None  # if the format gives one
    tokenized: dict[str, str] = field(default_factory=dict)  # likewise, by caption
    folder: str = ""  # where to look for the file first, below the root of the images


class Used(NamedTuple):
    """Which columns of a file were read, and which were not."""

    file: str
    image: str | int  # each by its header, or else its number
    captions: list[str | int]
    split: str | int | None
    left: list[str | int]

    def __str__(self) -> str:
        text = f"images from {shown([self.image])}, captions from {shown(self.captions)}"
        text += f", splits from {shown([self.split])}" if self.split else ""
        return f"{self.file}: {text}. Left: {shown(self.left) or 'nothing'}."


def shown(columns: Iterable[str | int]) -> str:
    return some((f"column {n}" if isinstance(n, int) else repr(n) for n in columns), 12)


@dataclass
class Reading:
    """The user's choices, for a file that could be read in two ways, and what was found."""

    columns: dict[str, str | int | None] = field(default_factory=dict)
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    skip_faulty: bool = False
    of_system: bool = False  # a system's captions are wanted, and not people's
    needs_splits: bool = True  # scoring does without
    how_to_choose: str = "Set data.{key} to {value}."
    is_image: Callable[[str], bool] = lambda _: False  # whether a cell names a known image

    format: str = ""
    used: list[Used] = field(default_factory=list)
    has_addresses: bool = False  # of pictures on the web
    faults: list[str] = field(default_factory=list)  # no run can start
    warnings: list[str] = field(default_factory=list)

    def advice(self, key: str, value: str) -> str:
        return self.how_to_choose.replace("{value}", value).replace("{key}", key)

    def faulty(self, fault: str, remedy: str) -> None:
        """A fault of single images or rows, which the user may choose to leave out."""
        if self.skip_faulty:
            self.warnings.append(f"Left out: {fault}.")
        else:
            otherwise = "" if self.of_system else ", or set data.skip_faulty to go on without"
            self.faults.append(f"{fault}. {remedy}{otherwise}.")
