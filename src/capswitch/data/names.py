"""Find the file that a table means, however the table spells it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")
_RARER_SUFFIXES = (
    *(".heic", ".heif", ".hif"),
    *(".jfif", ".jpe", ".jif", ".jfi", ".pjpeg", ".pjpg", ".pjp", ".mpo", ".apng", ".dib"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
)
# These count as pictures too, so that they are refused by name and not passed over.
_UNREADABLE_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mrw", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".fits", ".svs", ".ndpi", ".czi", ".nd2"),
    *(".svg", ".svgz", ".eps", ".emf", ".wmf", ".psd", ".psb", ".xcf"),
    *(".jxl", ".jxr", ".exr", ".hdr", ".tga", ".pcx", ".qoi", ".dds", ".ico"),
)
IMAGE_SUFFIXES = (*_COMMON_SUFFIXES, *_RARER_SUFFIXES, *_UNREADABLE_SUFFIXES)

# A spreadsheet drops leading zeros, pandas adds '.0', and COCO's files end in their id.
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+?)(?:\.0+)?")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def has_unreadable_format(name: str) -> bool:
    """Return whether the suffix is that of a picture that must be converted, such as camera RAW."""
    return name.lower().endswith(_UNREADABLE_SUFFIXES)


def converted_originals(names: Collection[str]) -> set[str]:
    """Return the pictures of unreadable formats that have a readable one of their name beside."""
    originals = set(filter(has_unreadable_format, names))
    if not originals:
        return set()
    readable = (name for name in names if is_image_name(name) and name not in originals)
    converted = {without_suffix(name).casefold() for name in readable}
    return {name for name in originals if without_suffix(name).casefold() in converted}


def without_suffix(name: str) -> str:
    """Return the name less its suffix if that is a picture's. Other dots may belong to an id."""
    return name.rpartition(".")[0] if is_image_name(name) else name


def stem(name: str) -> str:
    """Return the name less its folders and any picture's suffix."""
    return without_suffix(name.replace("\\", "/").rpartition("/")[2])


def parent(name: str) -> str:
    """Return the name of the folder that holds the file, in lower case, or '' if it gives none."""
    parts = name.replace("\\", "/").removeprefix("./").casefold().split("/")
    return parts[-2] if len(parts) > 1 else ""


def _keys(name: str) -> list[tuple[str, str]]:
    """Return the (kind, key) pairs under which a name is found, from strictest to loosest."""
    base = name.rpartition("/")[2]
    folded = unicodedata.normalize("NFC", base).casefold()
    keys = [("name", base), ("folded", folded), ("stem", without_suffix(folded))]
    if number := _NUMBER.fullmatch(without_suffix(folded)):
        keys.append(("number", number[1]))
    return keys


class Names:
    """An index of file names or ids. A RAW file beside its JPEG is known as that JPEG."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact = set(names)
        self.exact -= converted_originals(self.exact)
        self.folders = set(map(parent, self.exact)) - {""}
        self.by_key = defaultdict(list)
        for name in sorted(self.exact):
            for key in _keys(name.replace("\\", "/")):
                self.by_key[key].append(name)

    def find(self, name: str, folder: str = "") -> list[str]:
        """Return the names that match best. More than one means that the name is ambiguous.

        `folder` is where to look first.
        """
        normalized = name.replace("\\", "/").removeprefix("./")
        for spelling in (f"{folder}/{normalized}", name, normalized):
            if spelling in self.exact:
                return [spelling]
        # 7.jpg is neither 7.png nor 007.jpg: a spreadsheet leaves such names alone.
        # But 7.cr2 may be the 7.jpg that was made from it.
        strict_kinds = ("number",) if has_unreadable_format(normalized) else ("stem", "number")
        for kind, key in _keys(normalized):
            matches = self.by_key.get((kind, key), [])
            if is_image_name(normalized) and kind in strict_kinds:
                matches = [match for match in matches if not is_image_name(match)]
            if parent(normalized) in self.folders:  # dogs/3.png is no stand-in for cats/3.png
                matches = [match for match in matches if parent(match) == parent(normalized)]
            if matches:
                nearest = _nearest(
                    matches, normalized if "/" in normalized else f"{folder}/{normalized}"
                )
                return _in_commonest_format(nearest)
        return []


def _in_commonest_format(names: list[str]) -> list[str]:
    """Return the names less their likely originals: IMG_1.jpg was made from IMG_1.heic."""

    def rarity(name: str) -> int:
        if has_unreadable_format(name):
            return 2
        return 1 if name.lower().endswith(_RARER_SUFFIXES) else 0

    if len(names) == 1:
        return names
    lowest = min(map(rarity, names))
    return [name for name in names if rarity(name) == lowest]


def _nearest(names: list[str], wanted: str) -> list[str]:
    """Return the names that share the most folders with `wanted`, from the file upwards."""
    wanted_folders = wanted.casefold().split("/")[:-1]
    for depth, folder in enumerate(reversed(wanted_folders), start=2):
        inside = [name for name in names if _part_from_end(name, depth) == folder]
        if not inside:
            break
        names = inside
    return names


def _part_from_end(name: str, depth: int) -> str:
    """Return a path's part in lower case: 1 is the file, 2 its folder, and so on to the first."""
    return name.casefold().split("/")[-depth:][0]
