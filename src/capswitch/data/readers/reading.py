"""The types that all readers share, and the words that name a split."""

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
    """Return a name's words in lower case: 'trainImages_2' gives 'train' and 'images'."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str:
    """Return the one split that a name such as 'captions_val2014' speaks of, if any."""
    words = words_of(name)
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    if not splits:
        splits = set(filter(None, map(split_named, words)))
    return splits.pop() if len(splits) == 1 else ""


def split_named(name: str) -> str:
    """Return the split of a name that says nothing else: 'val2014', but not 'train station'."""
    match = _SPLIT_ALONE.fullmatch(name.strip().lower())
    return (_SPLIT_WORDS | _RARER_WORDS).get(match[1], "") if match else ""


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
        if self.split:
            text += f", splits from {shown([self.split])}"
        return f"{self.file}: {text}. Left: {shown(self.left) or 'nothing'}."


def shown(columns: Iterable[str | int]) -> str:
    """Return the columns' headers or numbers as a message lists them."""
    labels = (f"column {name}" if isinstance(name, int) else repr(name) for name in columns)
    return some(labels, 12)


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
        """Return the sentence that tells the user how to set the choice `key` to `value`."""
        return self.how_to_choose.replace("{value}", value).replace("{key}", key)

    def add_skippable_fault(self, fault: str, remedy: str) -> None:
        """Record a fault of single images or rows. With skip_faulty it is only a warning."""
        if self.skip_faulty:
            self.warnings.append(f"Left out: {fault}.")
        else:
            otherwise = "" if self.of_system else ", or set data.skip_faulty to go on without"
            self.faults.append(f"{fault}. {remedy}{otherwise}.")
