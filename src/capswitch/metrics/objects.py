"""Which objects a caption names, and which an image has by its annotations."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from capswitch.core.digests import digest_of
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import write_bytes
from capswitch.data.corpus import Example
from capswitch.data.names import Names, is_image_name, stem
from capswitch.data.readers.text_files import numbered_lines, read_json
from capswitch.data.tokens import tokenize

Phrase = tuple[str, ...]
PUBLISHED = "https://raw.githubusercontent.com/LisaAnne/Hallucination/master/data/synonyms.txt"
_PUBLISHED_DIGEST = "8bcf6d18"
_MARKUP = r"[][<>{}:=|/\\\x00-\x1f]"  # as in a web page that was saved in place of the list
_IRREGULAR = {
    "man": "men",
    "child": "children",
    "goose": "geese",
    "mouse": "mice",
    "ox": "oxen",
    "fe": "ves",
    "f": "ves",
    "y": "ies",
}
# Rohrbach et al.'s pairs, in which one word is not the object that it would be alone.
_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub"
_PAIRS = {
    **{(age, animal): animal for age in ("baby", "adult") for animal in _ANIMALS.split()},
    **{("passenger", vehicle): vehicle for vehicle in ("jet", "train")},
    ("train", "track"): "",
}


class Mention(NamedTuple):
    kind: str  # the object's class
    words: range  # their places in the caption


def _forms(phrase: Phrase) -> Iterator[Phrase]:
    """Its possible plurals. Those that are no words match nothing."""
    *first, last = phrase
    endings = {"": "s", **_IRREGULAR}
    plurals = [last.removesuffix(n) + endings[n] for n in endings if last.endswith(n)]
    plurals += [f"{last}es"] * last.endswith(("s", "x", "ch", "sh", "o"))
    return ((*first, plural) for plural in plurals)


class Synonyms:
    def __init__(self, classes: Mapping[Phrase, str]) -> None:
        self.digest = digest_of(sorted(classes.items()))[:8]
        self.classes = sorted(set(classes.values()))
        listed = {pair: classes.get((word,), "") for pair, word in _PAIRS.items()} | dict(classes)
        self.phrases = {form: listed[phrase] for phrase in listed for form in _forms(phrase)}
        self.phrases |= listed
        self.longest = max(map(len, self.phrases))

    @classmethod
    def read(cls, path: Path) -> "Synonyms":
        """A line for each class: its name, and then its other names."""
        classes: dict[Phrase, str] = {}
        for number, line in numbered_lines(path):
            cells = (cell.strip(' "') for cell in re.split(r"[,;\t]", line))
            if line.startswith(("#", "sep=")) or not (names := list(filter(None, cells))):
                continue
            for name in names:
                if re.search(_MARKUP, name) or not 0 < len(words := tokenize(name)) < 5:
                    raise CapswitchError(
                        f"{path}, line {number}: {name[:40]!r} is no object's name. Give plain "
                        "text, with each class and its synonyms on a line, parted by commas."
                    )
                kind = " ".join(tokenize(names[0]))
                if classes.setdefault(tuple(words), kind) != kind:
                    raise CapswitchError(
                        f"{path}, line {number}: '{name}' is listed under "
                        f"'{classes[tuple(words)]}' too. Keep it on one line."
                    )
        if not classes:
            raise CapswitchError(f"{path} lists no objects. Give a line for each class.")
        return cls(classes)

    def class_of(self, name: str) -> str:
        """Of a category or a detector's label. Empty if the list lacks it."""
        return self.phrases.get(tuple(tokenize(name)), "")

    def mentions(self, caption: str) -> list[Mention]:
        """Of lower-case words, from left to right and the longest name first. Repeats count."""
        words, found, place = tuple(caption.split()), [], 0
        while place < len(words):
            ends = range(min(place + self.longest, len(words)), place, -1)
            end = next((n for n in ends if words[place:n] in self.phrases), place + 1)
            is_toilet_seat = words[place] in ("seat", "seats") and {"toilet", "toilets"} & {*words}
            if (kind := self.phrases.get(words[place:end])) and not is_toilet_seat:
                found.append(Mention(kind, range(place, end)))
            place = end
        return found


def published_synonyms() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "capswitch/synonyms.txt"
    )


@cache
def fetch_synonyms() -> str | None:
    """Download the published list, once. Returns what stopped that."""
    if (path := published_synonyms()).exists():
        return None
    unchecked = path.with_suffix(f".{os.getpid()}")
    try:
        with urlopen(PUBLISHED, timeout=10) as response:
            write_bytes(unchecked, response.read(1 << 20))
        if Synonyms.read(unchecked).digest != _PUBLISHED_DIGEST:
            return "it has changed"
        unchecked.replace(path)
    except (OSError, HTTPException, CapswitchError) as error:
        return str(getattr(error, "reason", error))
    finally:
        unchecked.unlink(missing_ok=True)
    return None


def annotated_objects(
    path: Path, examples: Sequence[Example], synonyms: Synonyms
) -> list[set[str]]:
    """Each image's classes, from a file in COCO's instances format."""
    document, classes = read_json(path), defaultdict(set)
    try:
        kinds = {str(n["id"]): synonyms.class_of(n["name"]) for n in document["categories"]}
        for each in document["annotations"]:
            classes[str(each["image_id"])].add(kinds[str(each["category_id"])])
        ids = {str(each["id"]): str(each["id"]) for each in document["images"]}
        files = {n["file_name"]: str(n["id"]) for n in document["images"] if "file_name" in n}
    except (KeyError, TypeError) as error:
        raise CapswitchError(
            f"{path} is not in COCO's instances format ({type(error).__name__}: {error}). Give a "
            "file with images, categories and annotations, such as instances_val2014.json."
        ) from None
    if not any(kinds.values()) or not classes:
        raise CapswitchError(
            f"{path} has no annotation of a class in the synonym list. Give another file for one "
            "of the two."
        )
    unlisted = [n["name"] for n in document["categories"] if not kinds[str(n["id"])]]
    if unlisted and (unannotated := sorted({*synonyms.classes} - {*kinds.values()})):
        raise CapswitchError(
            f"{path} has {some(map(repr, unlisted))}, which the synonym list lacks, and lacks its "
            f"{some(unannotated)}. If any are the same, add that name to the list. Otherwise "
            "remove those lines from it."
        )
    by_file, by_id = Names(files), Names(ids)

    def image_of(example: Example) -> str | None:
        # Two files may number the same pictures differently, so names count first.
        named = [files[each] for each in by_file.find(example.file)]
        if not named and not (files and is_image_name(example.file)):
            named = by_id.find(example.id) or by_id.find(stem(example.file))
        return named[0] if len(named) == 1 else None

    images = list(map(image_of, examples))
    if lacking := [each.file for each, image in zip(examples, images, strict=True) if not image]:
        raise CapswitchError(
            f"{path} lacks {some(lacking)}, or has it twice. Give the instances of all the images "
            "that are scored. Without any, objects come from the references."
        )
    return [classes[str(image)] - {""} for image in images]
