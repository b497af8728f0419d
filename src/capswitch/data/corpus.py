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
    id: str
    file: str  # as the annotations name it
    split: str
    captions: list[str]  # as written
    tokenized: list[str]  # the same captions, as lower-case words joined by single spaces


@dataclass(frozen=True)
class Corpus:
    examples: list[Example]

    def split(self, name: str) -> list[Example]:
        return [example for example in self.examples if example.split == name]

    def words(self, *splits: str) -> Iterator[str]:
        for example in self.examples:
            if example.split in splits:
                for caption in example.tokenized:
                    yield from caption.split()

    def check(self, source: Path) -> None:
        """Name at once every fault that would stop a run."""
        faults = []
        counts = Counter(example.id for example in self.examples)
        if repeated := [image for image, count in counts.items() if count > 1]:
            faults.append(f"listed twice, or in two splits: {some(repeated)}. Keep one entry each.")
        if silent := [each.file for each in self.examples if not each.tokenized]:
            faults.append(f"no caption for {some(silent)}. Add one, or remove the image.")
        if wordless := [each.file for each in self.examples if not all(each.tokenized)]:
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
