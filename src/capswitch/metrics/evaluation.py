"""The inputs of every metric: the images with their references, and the captions to score."""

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

from capswitch.core.digests import digest_of, file_digest
from capswitch.core.errors import CapswitchError
from capswitch.data.corpus import Example
from capswitch.data.tokens import TOKENIZERS
from capswitch.metrics import DEFAULT_SETTINGS
from capswitch.metrics.ptb import ptb_tokenize

_HUMAN_SEED = 123  # as in Honda et al.


class Unavailable(CapswitchError):
    """A metric cannot be computed here. The others go on, and its columns stay empty."""


class ImageTextModel(Protocol):
    """A model for retrieval. Both methods return [items, size], compared by the cosine."""

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> ArrayLike: ...

    def embed_captions(self, captions: Sequence[str]) -> ArrayLike: ...


@dataclass(frozen=True)
class System:
    """What one method wrote: a caption for each image of the evaluation, or a set, or both."""

    captions: Sequence[str]  # as written; empty if there are only sets
    words: Sequence[str]  # as lower-case words joined by single spaces
    base: "System | None" = None  # the system that this one changes
    sets: Sequence[Sequence[str]] = ()  # several captions for each image


@dataclass(frozen=True)
class Evaluation:
    """The images that are scored, their references, and the settings and models for metrics."""

    examples: Sequence[Example]
    tokenizer: str = "words"  # the corpus's
    training_counts: Counter[str] | None = None  # of each word in the training captions
    images: Sequence[Path | None] | None = None  # each example's file
    settings: Mapping[str, Any] = field(default_factory=lambda: DEFAULT_SETTINGS)
    places: Mapping[str, str] = field(default_factory=dict)  # a setting's value -> its path
    cache: Path | None = None  # the folder for embeddings
    device: str = "auto"
    precision: str = "auto"
    retriever: tuple[str, ImageTextModel] | None = None  # with its name
    # With its name: (image ids, captions) -> how well each caption grounds each region.
    matcher: tuple[str, Callable[[Sequence[str], Sequence[str]], list[Any]]] | None = None
    bags: Sequence[Sequence[int]] | None = None  # the user's look-alikes, as places in `examples`
    tokenized: bool = False  # all text is in the official tokens already

    @property
    def ids(self) -> list[str]:
        return [example.id for example in self.examples]

    @property
    def official_tokenizer(self) -> str:
        """The tokenizer for COCO's metrics: PTB, or the corpus's for a script without spaces.

        PTB would make one token of a whole sentence in such a script.
        """
        return "ptb" if self.tokenizer == "words" else self.tokenizer

    def tokenize_official(self, captions: Sequence[str]) -> list[str]:
        """Return the captions in the tokens of `official_tokenizer`, joined by spaces."""
        if self.tokenized:
            return list(captions)
        if self.official_tokenizer == "ptb":
            return [ptb_tokenize(caption) for caption in captions]
        return [" ".join(TOKENIZERS[self.tokenizer](caption)) for caption in captions]

    @cached_property
    def references(self) -> list[list[str]]:
        """Each image's references, in the official tokens."""
        return [self.tokenize_official(example.captions) for example in self.examples]

    def place(self, setting: str) -> str:
        """Return the path that a setting stands for, or else its value, such as a Hub name."""
        value = self.settings[setting]
        return self.places.get(value, str(value))

    @cached_property
    def image_digests(self) -> list[str]:
        """A digest of each image's file."""
        return [file_digest(path) for path in self.images or () if path]

    @cached_property
    def _common_signature(self) -> str:
        """The end of every signature: the images, the references and capswitch's version."""
        if not any(example.captions for example in self.examples):
            digest = digest_of(sorted(self.image_digests))[:8]
            return f"images:{len(self.examples)}@{digest}|refs:0|capswitch:{version('capswitch')}"
        content = json.dumps(sorted(sorted(example.captions) for example in self.examples))
        digest = hashlib.sha256(content.encode()).hexdigest()[:8]
        counts = sorted({len(example.captions) for example in self.examples})
        refs = counts[0] if len(counts) == 1 else f"{counts[0]}-{counts[-1]}"
        return f"images:{len(self.examples)}|refs:{refs}@{digest}|capswitch:{version('capswitch')}"

    def signature(self, **parts: object) -> str:
        """Return 'key:value|...' for all that a score rests on. `parts` are the metric's share.

        Two scores of one name are comparable if their signatures are equal.
        """
        fields = [f"{key}:{value}" for key, value in parts.items()]
        return "|".join([*fields, self._common_signature])

    def hold_out_human(self) -> tuple["Evaluation", System] | None:
        """Return an evaluation with one reference of each image held out, and those as a system.

        Images with a single reference are left out. Return None if fewer than two remain.
        """
        kept = [i for i, example in enumerate(self.examples) if len(example.captions) > 1]
        if len(kept) < 2:
            return None
        rng = random.Random(_HUMAN_SEED)
        held_out, examples = [], []
        for index in kept:
            example = self.examples[index]
            choice = rng.randrange(len(example.captions))
            captions, tokenized = list(example.captions), list(example.tokenized)
            del captions[choice]
            held_out.append(tokenized.pop(choice))
            examples.append(replace(example, captions=captions, tokenized=tokenized))
        images = self.images and [self.images[index] for index in kept]
        return replace(self, examples=examples, images=images), System(held_out, held_out)
