"""Which objects a caption names, and which an image has by its annotations."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
SYNONYMS_URL = "https://raw.githubusercontent.com/LisaAnne/Hallucination/master/data/synonyms.txt"
_PUBLISHED_DIGEST = "8bcf6d18"
_MARKUP = r"[][<>{}:=|/\\\x00-\x1f]"  # as in a web page that was saved in place of the list
_PLURAL_ENDINGS = {
    "": "s",
    "man": "men",
    "child": "children",
    "goose": "geese",
    "mouse": "mice",
    "ox": "oxen",
    "fe": "ves",
    "f": "ves",
    "y": "ies",
}
# Rohrbach et al.'s pairs, in which one word is not the object that it would be alone, each with
# the word that counts.
_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub"
_PAIRS = {
    **{(age, animal): animal for age in ("baby", "adult") for animal in _ANIMALS.split()},
    **{("passenger", vehicle): vehicle for vehicle in ("jet", "train")},
    ("train", "track"): "",
}


class Mention(NamedTuple):
    """An object that a caption names."""

    category: str
    positions: range  # of its words in the caption


def _plurals(phrase: Phrase) -> list[Phrase]:
    """Return the phrase's possible plurals. Those that are no words match nothing."""
    *modifiers, noun = phrase
    plurals = [
        noun.removesuffix(singular) + plural
        for singular, plural in _PLURAL_ENDINGS.items()
        if noun.endswith(singular)
    ]
    if noun.endswith(("s", "x", "ch", "sh", "o")):
        plurals.append(f"{noun}es")
    return [(*modifiers, plural) for plural in plurals]


class Synonyms:
    """The category of each name for an object, as 'puppy' and 'puppies' are of 'dog'."""

    def __init__(self, categories: Mapping[Phrase, str]) -> None:
        self.digest = digest_of(sorted(categories.items()))[:8]
        self.categories = sorted(set(categories.values()))
        listed = {pair: categories.get((word,), "") for pair, word in _PAIRS.items()}
        singulars: dict[Phrase, str] = listed | dict(categories)
        plurals = {plural: singulars[phrase] for phrase in singulars for plural in _plurals(phrase)}
        self.category_by_phrase = plurals | singulars
        self.max_words = max(map(len, self.category_by_phrase))

    @classmethod
    def read(cls, path: Path) -> "Synonyms":
        """Read a file with a line for each category: its name, and then its other names."""
        categories: dict[Phrase, str] = {}
        for number, line in numbered_lines(path):
            if line.startswith(("#", "sep=")):
                continue
            cells = [cell.strip(' "') for cell in re.split(r"[,;\t]", line)]
            names = [cell for cell in cells if cell]
            for name in names:
                phrase = tuple(tokenize(name))
                if re.search(_MARKUP, name) or not 0 < len(phrase) < 5:
                    raise CapswitchError(
                        f"{path}, line {number}: {name[:40]!r} is no object's name. Give plain "
                        "text, with each class and its synonyms on a line, parted by commas."
                    )
                category = " ".join(tokenize(names[0]))
                if categories.setdefault(phrase, category) != category:
                    raise CapswitchError(
                        f"{path}, line {number}: '{name}' is listed under "
                        f"'{categories[phrase]}' too. Keep it on one line."
                    )
        if not categories:
            raise CapswitchError(f"{path} lists no objects. Give a line for each class.")
        return cls(categories)

    def category_of(self, name: str) -> str:
        """Return the category of an annotation's or a detector's label, or '' if it has none."""
        return self.category_by_phrase.get(tuple(tokenize(name)), "")

    def mentions(self, caption: str) -> list[Mention]:
        """Return the objects that a lower-case caption names, from left to right, with repeats."""
        words = tuple(caption.split())
        has_toilet = "toilet" in words or "toilets" in words
        mentions = []
        start = 0
        while start < len(words):
            end = self._end_of_longest_name(words, start)
            category = self.category_by_phrase.get(words[start:end])
            is_toilet_seat = has_toilet and words[start] in ("seat", "seats")
            if category and not is_toilet_seat:
                mentions.append(Mention(category, range(start, end)))
            start = end
        return mentions

    def _end_of_longest_name(self, words: Phrase, start: int) -> int:
        """Return where the longest name that begins at `start` ends, or else `start + 1`."""
        for end in range(min(start + self.max_words, len(words)), start, -1):
            if words[start:end] in self.category_by_phrase:
                return end
        return start + 1


def published_synonyms_path() -> Path:
    """Return where the published list is kept once it is downloaded."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home, "capswitch/synonyms.txt")


@cache
def fetch_synonyms() -> str | None:
    """Download the published list, once. Return why that failed, or None."""
    path = published_synonyms_path()
    if path.exists():
        return None
    unchecked = path.with_suffix(f".{os.getpid()}")
    try:
        with urlopen(SYNONYMS_URL, timeout=10) as response:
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
    """Return the categories of each example, from a file in COCO's instances format."""
    document = read_json(path)
    category_by_id, id_by_file = {}, {}
    categories_by_image: defaultdict[str, set[str]] = defaultdict(set)
    try:
        for entry in document["categories"]:
            category_id = str(entry["id"])
            category_by_id[category_id] = synonyms.category_of(entry["name"])
        for annotation in document["annotations"]:
            categories = categories_by_image[str(annotation["image_id"])]
            categories.add(category_by_id[str(annotation["category_id"])])
        image_ids = dict.fromkeys(str(image["id"]) for image in document["images"])
        for image in document["images"]:
            if "file_name" in image:
                id_by_file[image["file_name"]] = str(image["id"])
    except (KeyError, TypeError) as error:
        raise CapswitchError(
            f"{path} is not in COCO's instances format ({type(error).__name__}: {error}). Give a "
            "file with images, categories and annotations, such as instances_val2014.json."
        ) from None
    if not any(category_by_id.values()) or not categories_by_image:
        raise CapswitchError(
            f"{path} has no annotation of a class in the synonym list. Give another file for one "
            "of the two."
        )
    unlisted = [
        entry["name"] for entry in document["categories"] if not category_by_id[str(entry["id"])]
    ]
    unannotated = sorted(set(synonyms.categories) - set(category_by_id.values()))
    if unlisted and unannotated:
        raise CapswitchError(
            f"{path} has {some(map(repr, unlisted))}, which the synonym list lacks, and lacks its "
            f"{some(unannotated)}. If any are the same, add that name to the list. Otherwise "
            "remove those lines from it."
        )
    matched_ids = _match_images(path, examples, list(image_ids), id_by_file)
    return [categories_by_image[image_id] - {""} for image_id in matched_ids]


def _match_images(
    path: Path, examples: Sequence[Example], image_ids: Sequence[str], id_by_file: Mapping[str, str]
) -> list[str]:
    """Return the id that each example has in the instances file at `path`."""
    files, ids = Names(id_by_file), Names(image_ids)
    matched_ids, unmatched_files = [], []
    for example in examples:
        # Two files may number the same pictures differently, so names count first.
        matches = [id_by_file[file] for file in files.find(example.file)]
        both_have_names = id_by_file and is_image_name(example.file)
        if not matches and not both_have_names:
            matches = ids.find(example.id) or ids.find(stem(example.file))
        if len(matches) == 1 and matches[0]:
            matched_ids.append(matches[0])
        else:
            unmatched_files.append(example.file)
    if unmatched_files:
        raise CapswitchError(
            f"{path} lacks {some(unmatched_files)}, or has it twice. Give the instances of all the "
            "images that are scored. Without any, objects come from the references."
        )
    return matched_ids
