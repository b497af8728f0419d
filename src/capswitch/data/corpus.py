"""The one corpus type that every reader gives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import read_document, write_document

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Example:
    """One image, with its reference captions."""

    id: str
    file: str  # as the annotations name it
    split: str
    captions: list[str]  # as written
    tokenized: list[str]  # the same captions, as lower-case words joined by single spaces


@dataclass(frozen=True)
class Corpus:
    """The images of all splits."""

    examples: list[Example]

    def split(self, name: str) -> list[Example]:
        """Return the examples of the split 'train', 'val' or 'test'."""
        return [example for example in self.examples if example.split == name]

    def words(self, *splits: str) -> Iterator[str]:
        """Yield every word of these splits' captions, as often as it occurs."""
        for example in self.examples:
            if example.split in splits:
                for caption in example.tokenized:
                    yield from caption.split()

    def check(self, source: Path) -> None:
        """Raise one error that names every fault that would stop a run, if there are any."""
        faults = []
        counts = Counter(example.id for example in self.examples)
        if repeated := [image for image, count in counts.items() if count > 1]:
            faults.append(f"listed twice, or in two splits: {some(repeated)}. Keep one entry each.")
        if uncaptioned := [example.file for example in self.examples if not example.tokenized]:
            faults.append(f"no caption for {some(uncaptioned)}. Add one, or remove the image.")
        if wordless := [example.file for example in self.examples if not all(example.tokenized)]:
            faults.append(f"a caption without words for {some(wordless)}. Remove that caption.")
        if small := [name for name in SPLITS if len(self.split(name)) < 2]:
            faults.append(f"fewer than 2 images in {some(small)}. Every split needs at least 2.")
        if faults:
            raise CapswitchError("\n".join(f"{source}: {fault}" for fault in faults))

    def save(self, path: Path) -> None:
        fields = Example.__dataclass_fields__
        rows = [{name: getattr(example, name) for name in fields} for example in self.examples]
        write_document(path, "corpus", {"examples": rows}, indent=None)

    @classmethod
    def load(cls, path: Path) -> "Corpus":
        return cls([Example(**row) for row in read_document(path, "corpus")["examples"]])
