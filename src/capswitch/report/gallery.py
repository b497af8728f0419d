"""Examples, drawn by stated rules from the first model and seed."""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capswitch.core.run_id import RunId
from capswitch.metrics.columns import Values
from capswitch.metrics.new_words import recovered_words
from capswitch.report.formats import Cell, Table
from capswitch.report.names import model_name, plain_method_name
from capswitch.report.report_data import ReportData
from capswitch.switch.selection import is_contrastive

_EXAMPLES_PER_SECTION = 4
_OPENING_EXAMPLES = 3
# The first of these that the study has measures how well a caption fits its image.
_SIMILARITIES = {
    "judge_cosine": "the judge's cosine",
    "clip_score": "CLIPScore",
    "clip_like_score": "the CLIP-like score",
    "cosine": "the retriever's cosine",
}


class Word(NamedTuple):
    text: str
    is_recovered: bool  # RL uses it for no test image
    is_invented: bool  # it names an object that the image lacks


class MarkedCaption(NamedTuple):
    """One method's caption, with the words that the page marks."""

    method: str
    words: list[Word]
    cider: float


class GalleryImage(NamedTuple):
    """A test image, with its first reference and each method's caption."""

    id: str
    file: str
    reference: str
    captions: list[MarkedCaption]


class GallerySection(NamedTuple):
    title: str
    rule: str  # how its images were picked
    images: list[GalleryImage]


class BeforeAndAfter(NamedTuple):
    """A test image, with the words of its caption from RL and from the featured switch."""

    id: str
    file: str
    before: list[str]
    after: list[str]


class Gallery:
    """Picks test images on which to show the captions of the first run."""

    def __init__(self, data: ReportData) -> None:
        self.data = data
        model, seed = data.rows[0].model, data.rows[0].seed
        self.run_label = f"{model_name(model)}, seed {seed}"
        # These three are by method.
        self.captions = {
            method: captions
            for method, captions in data.captions[str(RunId(model, seed))].items()
            if method not in data.compared or is_contrastive(method)
        }
        self.columns = {
            row.method: row.columns for row in data.rows if (row.model, row.seed) == (model, seed)
        }
        self.recovered = {
            method: recovered_words(captions, captions if method == "ce" else self.captions["rl"])
            for method, captions in self.captions.items()
        }

    def opening(self) -> tuple[str, list[BeforeAndAfter]]:
        """Return the rule that picks the page's first examples, and those. No score has a say."""
        before, after = self.captions["rl"], self.captions[self.data.featured]
        images = range(len(self.data.test))
        changed = [image for image in images if before[image] != after[image]]
        if changed:
            rule = (
                f"The switch changes {len(changed):,} of {len(images):,} test captions. These are "
                "drawn from those at random, for better or worse. Added words are bold."
            )
        else:
            rule = "The switch changes no test caption. These are drawn at random."
        pool = changed or images
        examples = []
        for image in random.Random(0).sample(pool, min(len(pool), _OPENING_EXAMPLES)):
            example = self.data.test[image]
            words = before[image].split(), after[image].split()
            examples.append(BeforeAndAfter(example.id, example.file, *words))
        return rule, examples

    def sections(self) -> Iterator[GallerySection]:
        """Yield a section for each rule that some image meets."""
        name = plain_method_name(self.data.featured)
        count = len(self.data.test)
        measure = next(score for score in _SIMILARITIES if score in self.columns["rl"])
        similarity = _SIMILARITIES[measure]
        fit_gain, cider_gain = self._gain_over_rl(measure), self._gain_over_rl("cider")
        best_first = np.argsort(-fit_gain, kind="stable").tolist()
        underrated = [i for i in best_first if fit_gain[i] > 0 > cider_gain[i]]
        failed = [i for i in reversed(best_first) if max(fit_gain[i], cider_gain[i]) < 0]
        images_by_caption = defaultdict(list)
        for image, caption in enumerate(self.captions["rl"]):
            images_by_caption[caption].append(image)
        same_caption = max(images_by_caption.values(), key=len)
        rules = {
            "One RL caption for many images": (
                f"The first of the {len(same_caption):,} images that get RL's commonest caption.",
                same_caption if len(same_caption) > 1 else [],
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
                random.Random(0).sample(range(count), min(count, _EXAMPLES_PER_SECTION)),
            ),
        }
        for title, (rule, images) in rules.items():
            if images:
                shown = [self._image(image) for image in images[:_EXAMPLES_PER_SECTION]]
                yield GallerySection(title, rule, shown)

    def _gain_over_rl(self, score: str) -> Values:
        """Return the featured method's score minus RL's, for each image."""
        featured, rl = self.columns[self.data.featured], self.columns["rl"]
        return featured[score].per_image() - rl[score].per_image()

    def _image(self, image: int) -> GalleryImage:
        """Return all that the page shows of the test image at this index."""
        captions = [self._marked_caption(method, image) for method in self.captions]
        example = self.data.test[image]
        return GalleryImage(example.id, example.file, example.captions[0], captions)

    def _marked_caption(self, method: str, image: int) -> MarkedCaption:
        chair = self.columns[method].get("chair_i")
        invented_positions = chair.marks[image] if chair and chair.marks else ()
        words = [
            Word(word, word in self.recovered[method][image], position in invented_positions)
            for position, word in enumerate(self.captions[method][image].split())
        ]
        cider = float(self.columns[method]["cider"].per_image()[image])
        return MarkedCaption(plain_method_name(method), words, cider)


def examples_table(sections: list[GallerySection]) -> Table:
    """Return the gallery as a table, with a row for each caption."""
    rows = []
    for section in sections:
        for image in section.images:
            labels = [Cell(section.title), Cell(image.file)]
            for caption in image.captions:
                text = " ".join(word.text for word in caption.words)
                rows.append([*labels, Cell(caption.method), Cell(text)])
            rows.append([*labels, Cell("Reference"), Cell(image.reference)])
    return Table("examples", "", ["Rule", "Image", "Source", "Caption"], rows, labels=4)
