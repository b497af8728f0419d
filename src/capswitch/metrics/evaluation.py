"""What a metric may look at."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import ArrayLike

from capswitch.core.errors import CapswitchError
from capswitch.data.corpus import Example
from capswitch.data.tokens import TOKENIZERS
from capswitch.metrics import DEFAULT_SETTINGS
from capswitch.metrics.ptb import ptb_tokenize

_HUMAN_SEED = 123  # the first paper's


class Unavailable(CapswitchError):
    """A metric cannot be computed here. The others go on, and its columns stay empty."""


class ImageTextModel(Protocol):
    """Both methods give a row for each item. Rows are compared by their cosine."""

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> ArrayLike: ...

    def embed_captions(self, captions: Sequence[str]) -> ArrayLike: ...


@dataclass(frozen=True)
class System:
    """One caption for each image of the evaluation, or several, or both."""

    captions: Sequence[str]  # as written; empty if there are only sets
    words: Sequence[str]  # as lower-case words joined by single spaces
    base: "System | None" = None
    sets: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Evaluation:
    examples: Sequence[Example]
    tokenizer: str = "words"  # the corpus's
    training_counts: Counter[str] | None = None
    images: Sequence[Path | None] | None = None
    settings: Mapping[str, Any] = field(default_factory=lambda: DEFAULT_SETTINGS)
    places: Mapping[str, str] = field(default_factory=dict)  # of settings that stand for a folder
    cache: Path | None = None
    device: str = "auto"
    precision: str = "auto"
    retriever: tuple[str, ImageTextModel] | None = None  # with its name
    # With its name: (image ids, captions) -> how well each caption grounds each region.
    matcher: tuple[str, Callable[[Sequence[str], Sequence[str]], list[Any]]] | None = None
    tokenized: bool = False  # all text is in the official tokens already

    @property
    def ids(self) -> list[str]:
        return [example.id for example in self.examples]

    @property
    def official_tokenizer(self) -> str:
        """PTB would make one token of a sentence in a script without spaces."""
        return "ptb" if self.tokenizer == "words" else self.tokenizer

    def official(self, captions: Sequence[str]) -> list[str]:
        if self.tokenized:
            return list(captions)
        if self.official_tokenizer == "ptb":
            return [ptb_tokenize(caption) for caption in captions]
        return [" ".join(TOKENIZERS[self.tokenizer](caption)) for caption in captions]

    @cached_property
    def references(self) -> list[list[str]]:
        """In the official tokens."""
        return [self.official(example.captions) for example in self.examples]

    def place(self, setting: str) -> str:
        return self.places.get(self.settings[setting], str(self.settings[setting]))

    @cached_property
    def _common_signature(self) -> str:
        content = json.dumps(sorted(sorted(example.captions) for example in self.examples))
        counts = sorted({len(example.captions) for example in self.examples})
        each = counts[0] if len(counts) == 1 else f"{counts[0]}-{counts[-1]}"
        digest = hashlib.sha256(content.encode()).hexdigest()[:8]
        return f"images:{len(self.examples)}|refs:{each}@{digest}|capswitch:{version('capswitch')}"

    def signature(self, **parts: object) -> str:
        """Two scores of one name are comparable if their signatures are equal."""
        return "|".join([*(f"{key}:{parts[key]}" for key in parts), self._common_signature])

    def human(self) -> tuple["Evaluation", System] | None:
        """One reference of each image as a system, and the evaluation against the others.

        Images with a single reference are left out. None if that leaves no corpus.
        """
        chance = random.Random(_HUMAN_SEED)
        kept = [n for n, example in enumerate(self.examples) if len(example.captions) > 1]
        words, examples = [], []
        for example in (self.examples[n] for n in kept):
            place = chance.randrange(len(example.captions))
            others, tokenized = list(example.captions), list(example.tokenized)
            del others[place]
            words.append(tokenized.pop(place))
            examples.append(replace(example, captions=others, tokenized=tokenized))
        images = self.images and [self.images[n] for n in kept]
        rest = replace(self, examples=examples, images=images)
        return (rest, System(words, words)) if len(kept) > 1 else None
