"""Find the file that a table means, however the table spells it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")

# A spreadsheet drops leading zeros, pandas adds '.0', and COCO's files end in their id.
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+?)(?:\.0+)?")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image_name(name) else name


def stem(name: str) -> str:
    return without_suffix(name.replace("\\", "/").rpartition("/")[2])


def parent(name: str) -> str:
    """The folder that holds the file, in lower case. Empty if the name gives none."""
    return "".join(name.replace("\\", "/").removeprefix("./").casefold().split("/")[-2:-1])


def _keys(name: str) -> list[tuple[str, str]]:
    """From the strictest match to the loosest."""
    base = name.rpartition("/")[2]
    folded = unicodedata.normalize("NFC", base).casefold()
    keys = [("name", base), ("folded", folded), ("stem", without_suffix(folded))]
    if number := _NUMBER.fullmatch(without_suffix(folded)):
        keys.append(("number", number[1]))
    return keys


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self.exact = set(names)
        self.folders = set(map(parent, self.exact)) - {""}
        self.by_key = defaultdict(list)
        for name in sorted(self.exact):
            for key in _keys(name.replace("\\", "/")):
                self.by_key[key].append(name)

    def find(self, name: str, folder: str = "") -> list[str]:
        """More than one result means that the name is ambiguous."""
        wanted = name.replace("\\", "/").removeprefix("./")
        for whole in (f"{folder}/{wanted}", name, wanted):
            if whole in self.exact:
                return [whole]
        for kind, key in _keys(wanted):
            named = self.by_key.get((kind, key), [])
            if is_image_name(wanted) and kind in ("stem", "number"):
                # 7.jpg is neither 7.png nor 007.jpg: a spreadsheet leaves such names alone.
                named = [each for each in named if not is_image_name(each)]
            if parent(wanted) in self.folders:  # dogs/3.png is no stand-in for cats/3.png
                named = [each for each in named if parent(each) == parent(wanted)]
            if named:
                return _nearest(named, wanted if "/" in wanted else f"{folder}/{wanted}")
        return []


def _nearest(named: list[str], wanted: str) -> list[str]:
    """Those that lie in the most of the wanted folders, counted from the file upwards."""
    for depth, folder in enumerate(reversed(wanted.casefold().split("/")[:-1]), start=2):
        inside = [n for n in named if n.casefold().split("/")[-depth:][:1] == [folder]]
        if not inside:
            break
        named = inside
    return named
