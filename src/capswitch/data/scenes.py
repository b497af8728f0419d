"""Generated pictures with five captions each, written as image files and Karpathy's JSON.

As in real captions, some writers name a thing exactly and others fall back on a vaguer word,
and most exact words are rare. That is what lets RL collapse, and the switch help.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

from PIL import Image, ImageDraw

from capswitch.core.files import write_json
from capswitch.data.corpus import SPLITS

# Name, the vaguer word for it, and a 5 by 5 sprite.
THINGS = [
    ("square", "shape", "##### ##### ##### ##### #####"),
    ("dog", "animal", "...## #..## ####. ####. #..#."),
    ("ball", "toy", ".###. ##### ##### ##### .###."),
    ("cross", "shape", "..#.. ..#.. ##### ..#.. ..#.."),
    ("bird", "animal", "#...# ##.## .###. ..#.. ....."),
    ("boat", "toy", "..#.. ..##. ..#.. ##### .###."),
    ("triangle", "shape", "..... ..#.. .###. ##### #####"),
    ("cat", "animal", "#.#.. ###.# ###.# .#### .###."),
    ("car", "toy", "..... .###. ##### ##### .#.#."),
    ("ring", "shape", ".###. #...# #...# #...# .###."),
    ("fish", "animal", "..... #.##. ##### #.##. ....."),
    ("rocket", "toy", "..#.. .###. .###. .###. #.#.#"),
    ("diamond", "shape", "..#.. .###. ##### .###. ..#.."),
    ("snake", "animal", ".#### #.... .###. ....# ####."),
    ("robot", "toy", ".###. .###. ##### .###. .#.#."),
    ("heart", "shape", "##.## ##### ##### .###. ..#.."),
    ("spider", "animal", "#.#.# .###. ##### .###. #...#"),
    ("flag", "toy", "##### ##### #.... #.... #...."),
    ("arrow", "shape", "..#.. ...#. ##### ...#. ..#.."),
    ("rabbit", "animal", ".#.#. .#.#. .###. ##### #####"),
    ("ladder", "toy", "#...# ##### #...# ##### #...#"),
    ("crescent", "shape", ".###. ##... ##... ##... .###."),
    ("giraffe", "animal", "...## ...#. ...#. ####. #..#."),
    ("crown", "toy", "..... #.#.# #.#.# ##### #####"),
    ("frame", "shape", "##### #...# #...# #...# #####"),
    ("crab", "animal", "##.## #...# .###. ##### #...#"),
    ("hammer", "toy", "##### ##### ..#.. ..#.. ..#.."),
    ("hourglass", "shape", "##### .###. ..#.. .###. #####"),
    ("butterfly", "animal", "##.## ##### ..#.. ##### ##.##"),
    ("key", "toy", "###.. #.#.. ###.. ...#. ...##"),
    ("staircase", "shape", "....# ...## ..### .#### #####"),
    ("jellyfish", "animal", ".###. ##### #.#.# #.#.# #.#.#"),
    ("anchor", "toy", "..#.. .###. ..#.. #.#.# .###."),
    ("chevron", "shape", "##... .##.. ..##. .##.. ##..."),
    ("snail", "animal", "..... ###.# #.#.# ###.# #####"),
    ("trophy", "toy", "##### ##### .###. ..#.. .###."),
]

# Shade, the vaguer word for it, and its red, green and blue.
COLOURS = [
    ("scarlet", "red", (255, 40, 20)),
    ("azure", "blue", (20, 140, 255)),
    ("lime", "green", (110, 255, 20)),
    ("lemon", "yellow", (255, 250, 40)),
    ("crimson", "red", (190, 10, 60)),
    ("cobalt", "blue", (40, 60, 230)),
    ("emerald", "green", (10, 190, 90)),
    ("amber", "yellow", (255, 180, 0)),
    ("coral", "red", (255, 120, 100)),
    ("cyan", "blue", (30, 230, 250)),
    ("mint", "green", (150, 255, 190)),
    ("cream", "yellow", (255, 245, 180)),
    ("rose", "red", (255, 80, 170)),
    ("lavender", "blue", (170, 160, 255)),
    ("olive", "green", (130, 150, 30)),
    ("ochre", "yellow", (195, 145, 70)),
    ("rust", "red", (180, 70, 20)),
    ("steel", "blue", (90, 130, 170)),
    ("teal", "green", (0, 150, 150)),
    ("sand", "yellow", (215, 200, 130)),
]

# Phrase, and the colour of the background.
PLACES = [
    ("at night", (5, 5, 15)),
    ("on the grass", (10, 55, 10)),
    ("in the sea", (5, 20, 75)),
]


_CELL = 48  # a picture is 2 by 2 cells
_DOT = 8  # one dot of a sprite
_DETAIL = (0.2, 0.3, 0.4, 0.55, 0.7)  # each writer's chance of choosing an exact word

Entry = TypeVar("Entry")


class Figure(NamedTuple):
    """One thing in a picture: its entries in THINGS and COLOURS, and its cell."""

    thing: tuple[str, str, str]
    colour: tuple[str, str, tuple[int, int, int]]
    column: int
    row: int


def write_scenes(folder: Path, counts: Mapping[str, int], seed: int) -> None:
    """Write `counts[split]` pictures for each split, and the file of their captions."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images = []
    for split in SPLITS:
        for number in range(counts[split]):
            name = f"{split}-{number:05}.png"
            random = Random(f"{seed}/{name}")
            figures = [
                Figure(_zipf(THINGS, random), _zipf(COLOURS, random), column, random.randrange(2))
                for column in range(2)
            ]
            place, background = _zipf(PLACES, random)
            _paint(figures, background, random).save(folder / "images" / name)
            captions = [_caption(figures, place, detail, random) for detail in _DETAIL]
            random.shuffle(captions)
            sentences = [{"raw": caption} for caption in captions]
            images.append({"filename": name, "split": split, "sentences": sentences})
    write_json(folder / "dataset_scenes.json", {"dataset": "scenes", "images": images}, None)


def _zipf(entries: Sequence[Entry], random: Random) -> Entry:
    """Draw one entry by Zipf's law: the later, the rarer."""
    weights = [1 / (rank + 2) for rank in range(len(entries))]
    return random.choices(entries, weights)[0]


def _paint(figures: list[Figure], background: tuple[int, int, int], random: Random) -> Image.Image:
    """Return a picture of the figures, each a little off in its place and its shade."""
    picture = Image.new("RGB", (2 * _CELL, 2 * _CELL), background)
    brush = ImageDraw.Draw(picture)
    for figure in figures:
        _, _, sprite = figure.thing
        _, _, rgb = figure.colour
        left = _CELL * figure.column + random.randint(3, 5)
        top = _CELL * figure.row + random.randint(3, 5)
        red, green, blue = (value + random.randint(-12, 12) for value in rgb)
        for row, dots in enumerate(sprite.split()):
            for column, dot in enumerate(dots):
                if dot == "#":
                    x, y = left + column * _DOT, top + row * _DOT
                    brush.rectangle((x, y, x + _DOT - 1, y + _DOT - 1), (red, green, blue))
    return picture


def _caption(figures: list[Figure], place: str, detail: float, random: Random) -> str:
    """Return a caption such as 'A red dog beside an azure toy at night.'"""
    first, second = figures
    link = random.choices(["beside", "and", "near"], [5, 3, 2])[0]
    words = [_describe(first, detail, random), link, _describe(second, detail, random), place]
    return " ".join(words).capitalize() + "."


def _describe(figure: Figure, detail: float, random: Random) -> str:
    """Return a phrase such as 'a red dog'. Each word is the exact one with the chance `detail`."""
    exact_colour, vague_colour, _ = figure.colour
    exact_thing, vague_thing, _ = figure.thing
    colour = exact_colour if random.random() < detail else vague_colour
    thing = exact_thing if random.random() < detail else vague_thing
    article = "an" if colour[0] in "aeiou" else "a"
    return f"{article} {colour} {thing}"
