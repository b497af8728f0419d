"""Honda et al.'s human study, as a page to hand to raters. The page names no system."""

import random
import secrets
from collections.abc import Sequence
from pathlib import Path

from capswitch.api.alignment import Warn, pictures_below, read_system
from capswitch.api.choices import Choices
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_document, write_text
from capswitch.report.markup import render, thumbnail

_PICTURE_PIXELS = 640


def export_ratings(
    choices: Choices, images: Path, out: Path, count: int, seed: int, warn: Warn
) -> int:
    """Write the page and its key for `count` images, and return the number of screens.

    Each screen sets the first system's caption beside one other system's.
    """
    systems = choices.systems
    if len(systems) < 2:
        raise CapswitchError("Give two or more files of captions. The first is the base.")
    names = pictures_below(images)
    if (out / "key.json").exists():
        raise CapswitchError(f"{out} has a key already, which its ratings need. Name a new folder.")
    captions = {
        system: read_system(source, system, [names.find], choices, warn)
        for system, source in systems.items()
    }
    for system, by_image in captions.items():
        if any(len(texts) > 1 for texts in by_image.values()):
            raise CapswitchError(f"{system} has several captions for an image. Keep one each.")
    common_images = sorted(set.intersection(*map(set, captions.values())))
    if not common_images:
        raise CapswitchError("The files have no image in common. Give captions of one split.")

    base, *others = captions
    generator = random.Random(seed)
    chosen = generator.sample(common_images, min(count, len(common_images)))
    screens = _draw_screens(chosen, base, others, generator)
    blinded_screens = [
        {
            "picture": chosen.index(screen["image"]),
            "a": captions[screen["a"]][screen["image"]][0],
            "b": captions[screen["b"]][screen["image"]][0],
        }
        for screen in screens
    ]
    pictures = [thumbnail(images / image, _PICTURE_PIXELS) for image in chosen]
    study = secrets.token_hex(8)  # ties the raters' files to this key
    page = render("rate.html", study=study, screens=blinded_screens, pictures=pictures)
    write_text(out / "rate.html", page)
    key = {"study": study, "base": base, "others": others, "screens": screens}
    write_document(out / "key.json", "rating key", key)
    return len(screens)


def _draw_screens(
    images: Sequence[str], base: str, others: Sequence[str], generator: random.Random
) -> list[dict[str, str]]:
    """Return a screen for each image and other system, shuffled. 'a' and 'b' name its systems."""
    screens = []
    for other in others:
        # The base is on each side equally often, so that a liking for one side cancels.
        alternating = [(base, other), (other, base)] * len(images)
        sides = generator.sample(alternating[: len(images)], len(images))
        for image, (a, b) in zip(images, sides, strict=True):
            screens.append({"image": image, "a": a, "b": b})
    generator.shuffle(screens)
    return screens
