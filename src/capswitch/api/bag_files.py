"""Read the bags of look-alikes that a user gives, in TrueMatch's format."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from capswitch.api.alignment import Find, Warn
from capswitch.core.errors import CapswitchError, some
from capswitch.data.corpus import Example
from capswitch.data.readers.text_files import read_json

_FORMAT = (
    'Give a JSON list of bags, each a list of ids or file names: [[7, 42], ["a.jpg", "b.jpg"]].'
)


def read_bags(
    path: Path, finders: Mapping[str, Find], scored: Sequence[Example], warn: Warn
) -> list[list[int]]:
    """Return the file's bags, as places in `scored`. A bag that lacks an image is left out."""
    bags = _named_bags(path)
    names = list(chain.from_iterable(bags))
    # One finder reads the whole file. Ids come first, and so win a tie.
    find = max(finders.values(), key=lambda finder: sum(bool(finder(name)) for name in names))
    id_of = {}
    for name in names:
        ids = find(name)
        if len(ids) > 1:
            raise CapswitchError(f"{path}: '{name}' could be {some(ids)}. Use those ids.")
        if ids:
            id_of[name] = ids[0]
    counts = Counter(id_of[name] for name in names if name in id_of)
    if repeated := [image for image, count in counts.items() if count > 1]:
        raise CapswitchError(
            f"{path} lists {some(repeated)} more than once. Put each image in one bag at most, "
            "and score each size of TrueMatch's bags by itself."
        )

    place_of_id = {example.id: place for place, example in enumerate(scored)}
    places = {name: place_of_id[image] for name, image in id_of.items() if image in place_of_id}
    # A smaller bag would be an easier one, so none is scored in part.
    complete = [bag for bag in bags if all(name in places for name in bag)]
    missing = some(name for name in names if name not in places)
    if not complete:
        raise CapswitchError(
            f"{path}: every bag has an image that is not among those scored: {missing}. "
            "Caption those images, or correct their names."
        )
    if missing:
        warn(
            f"{path}: {len(bags) - len(complete):,} of {len(bags):,} bags are left out, as they "
            f"have an image that is not among those scored: {missing}."
        )
    return [[places[name] for name in bag] for bag in complete]


def _named_bags(path: Path) -> list[list[str]]:
    """Return each bag's names as text, or raise if the file is no list of bags."""
    if not path.is_file():
        raise CapswitchError(f"{path} is no file. {_FORMAT}")
    bags = read_json(path)
    if not isinstance(bags, list) or not bags:
        raise CapswitchError(f"{path} holds no bags. {_FORMAT}")
    for number, bag in enumerate(bags, start=1):
        if not isinstance(bag, list) or not all(map(_is_name, bag)):
            raise CapswitchError(f"{path}, bag {number}: {bag!r:.80} is no list of ids. {_FORMAT}")
        if len(bag) < 2:
            raise CapswitchError(f"{path}, bag {number}: give it two or more images, or remove it.")
    return [[str(name).strip() for name in bag] for bag in bags]


def _is_name(value: Any) -> bool:
    """Return whether a JSON value is text, or a whole number such as 7 or pandas's 7.0."""
    return type(value) in (str, int) or (isinstance(value, float) and value.is_integer())
