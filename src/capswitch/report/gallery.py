"""Examples, drawn by stated rules from the first model and seed."""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capswitch.metrics.columns import Values
from capswitch.metrics.new_words import recovered_words
from capswitch.report.formats import Cell, Table
from capswitch.report.names import model_name, plain_method_name
from capswitch.report.report_data import ReportData

_EXAMPLES = 4
_SIMILARITIES = {
    "judge_cosine": "the judge's cosine",
    "clip_score": "CLIPScore",
    "clip_like_score": "the CLIP-like score",
    "cosine": "the retriever's cosine",
}


class Word(NamedTuple):
    text: str
    is_recovered: bool
    is_invented: bool


class Line(NamedTuple):
    method: str
    words: list[Word]
    cider: float


class Exhibit(NamedTuple):
    id: str
    file: str
    reference: str
    lines: list[Line]


class Room(NamedTuple):
    title: str
    rule: str
    exhibits: list[Exhibit]


class Gallery:
    def __init__(self, data: ReportData) -> None:
        self.data = data
        first = data.rows[0]
        self.source = f"{model_name(first.model)}, seed {first.seed}"
        said = data.captions[f"{first.model}-seed{first.seed}"]
        self.captions = {n: said[n] for n in said if n not in data.compared}
        self.columns = {row.method: row.columns for row in data.rows if row[:2] == first[:2]}
        self.recovered = {
            method: recovered_words(captions, captions if method == "ce" else self.captions["rl"])
            for method, captions in self.captions.items()
        }

    def rooms(self) -> Iterator[Room]:
        name, count = plain_method_name(self.data.featured), len(self.data.test)
        measure = next(score for score in _SIMILARITIES if score in self.columns["rl"])
        fit, cider, similarity = self._gain(measure), self._gain("cider"), _SIMILARITIES[measure]
        best_first = np.argsort(-fit, kind="stable").tolist()
        alike = defaultdict(list)
        for image, caption in enumerate(self.captions["rl"]):
            alike[caption].append(image)
        largest = max(alike.values(), key=len)
        underrated = [image for image in best_first if fit[image] > 0 > cider[image]]
        failed = [image for image in reversed(best_first) if max(fit[image], cider[image]) < 0]
        rules = {
            "One RL caption for many images": (
                f"The first of the {len(largest):,} images that get RL's commonest caption.",
                largest if len(largest) > 1 else [],
            ),
            "Captions that CIDEr underrates": (
                f"From RL to {name}, CIDEr falls while {similarity} rises for "
                f"{len(underrated):,} of {count:,} images. These are the largest rises.",
                underrated,
            ),
            "Failures": (
                f"Both CIDEr and {similarity} fall for {len(failed):,} of {count:,} images. "
                "These are the largest falls in the latter.",
                failed,
            ),
            "At random": (
                "Drawn with seed 0.",
                random.Random(0).sample(range(count), min(count, _EXAMPLES)),
            ),
        }
        for title, (rule, images) in rules.items():
            if images:
                yield Room(title, rule, [self._exhibit(image) for image in images[:_EXAMPLES]])

    def _gain(self, score: str) -> Values:
        ours, base = (self.columns[each][score] for each in (self.data.featured, "rl"))
        return ours.per_image() - base.per_image()

    def _exhibit(self, image: int) -> Exhibit:
        lines = [
            Line(
                plain_method_name(method),
                list(self._words(method, image)),
                float(self.columns[method]["cider"].per_image()[image]),
            )
            for method in self.captions
        ]
        example = self.data.test[image]
        return Exhibit(example.id, example.file, example.captions[0], lines)

    def _words(self, method: str, image: int) -> Iterator[Word]:
        chair = self.columns[method].get("chair_i")
        invented = chair.marks[image] if chair and chair.marks else ()
        for place, word in enumerate(self.captions[method][image].split()):
            yield Word(word, word in self.recovered[method][image], place in invented)


def examples_table(rooms: list[Room]) -> Table:
    rows = []
    for room in rooms:
        for exhibit in room.exhibits:
            said = [(line.method, " ".join(w.text for w in line.words)) for line in exhibit.lines]
            for source, caption in (*said, ("Reference", exhibit.reference)):
                rows.append([Cell(text) for text in (room.title, exhibit.file, source, caption)])
    return Table("examples", "", ["Rule", "Image", "Source", "Caption"], rows, labels=4)
