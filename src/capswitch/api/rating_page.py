"""The first paper's human study, as a page to hand to raters. The page names no system."""

import random
import secrets
from pathlib import Path

from capswitch.api.alignment import Warn, read_system
from capswitch.api.choices import Choices
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_document, write_text
from capswitch.data.names import Names, is_image_name
from capswitch.data.readers.source import files_below
from capswitch.report.markup import render, thumbnail

_PICTURE_PIXELS = 640


def export_ratings(
    choices: Choices, images: Path, out: Path, count: int, seed: int, warn: Warn
) -> int:
    """Each screen sets the first system beside one other. Return the number of screens."""
    systems = choices.systems
    if len(systems) < 2:
        raise CapswitchError("Give two or more files of captions. The first is the base.")
    if not images.is_dir():
        raise CapswitchError(f"{images} is not a folder. Give the one that holds the images.")
    if (out / "key.json").exists():
        raise CapswitchError(f"{out} has a key already, which its ratings need. Name a new folder.")
    names = Names(filter(is_image_name, files_below(images)))
    read = {name: read_system(systems[name], name, [names.find], choices, warn) for name in systems}
    for name in (name for name in read if any(len(each) > 1 for each in read[name].values())):
        raise CapswitchError(f"{name} has several captions for an image. Keep one each.")
    base, *others = read
    shared = sorted(set.intersection(*map(set, read.values())))
    if not shared:
        raise CapswitchError("The files have no image in common. Give captions of one split.")
    chance = random.Random(seed)
    chosen = chance.sample(shared, min(count, len(shared)))
    screens = []
    for other in others:
        # The base is on each side equally often, so that a liking for one side cancels.
        sides = [(base, other), (other, base)] * len(chosen)
        turned = chance.sample(sides[: len(chosen)], len(chosen))
        screens += [{"image": n, "a": a, "b": b} for n, (a, b) in zip(chosen, turned, strict=True)]
    chance.shuffle(screens)
    study = secrets.token_hex(8)
    shown = [
        {
            "picture": chosen.index(each["image"]),
            **{s: read[each[s]][each["image"]][0] for s in "ab"},
        }
        for each in screens
    ]
    pictures = [thumbnail(images / image, _PICTURE_PIXELS) for image in chosen]
    write_text(
        out / "rate.html", render("rate.html", study=study, screens=shown, pictures=pictures)
    )
    key = {"study": study, "base": base, "others": others, "screens": screens}
    write_document(out / "key.json", "rating key", key)
    return len(screens)
