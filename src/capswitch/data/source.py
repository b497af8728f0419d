"""Recognise a data set on disk, and find its images. Nothing here writes."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from capswitch.data import READERS
from capswitch.data.corpus import Corpus
from capswitch.errors import CapswitchError, some
from capswitch.tables import resolve

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")


@dataclass(frozen=True)
class Source:
    format: str
    annotations: list[Path]
    image_root: Path

    @classmethod
    def find(cls, path: Path, image_root: Path | None = None) -> "Source":
        if not path.exists():
            raise CapswitchError(f"{path} does not exist. Correct data.path.")
        if image_root is not None and not image_root.is_dir():
            raise CapswitchError(f"{image_root} is not a folder. Correct data.images.")
        for name in READERS:
            if files := resolve(READERS, name).locate(path):
                return cls(name, files, image_root or (path if path.is_dir() else path.parent))
        raise CapswitchError(
            f"{path} holds no captions that capswitch can read. Set data.path to the folder with "
            "Flickr8k.token.txt, or to a JSON file in Karpathy's format."
        )

    def read(self) -> Corpus:
        corpus = Corpus(resolve(READERS, self.format).read(self.annotations))
        corpus.check(self.annotations[0])
        return corpus

    def image_files(self, skip: Path | None = None) -> list[str]:
        """Every image below the root but outside `skip`, as sorted relative paths."""
        found: list[str] = []
        visited = {skip.resolve()} if skip else set()
        for folder, subfolders, names in os.walk(self.image_root, followlinks=True):
            visited.add(Path(folder).resolve())
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not name.startswith((".", "__MACOSX"))
                and Path(folder, name).resolve() not in visited
            )
            inside = Path(folder).relative_to(self.image_root).as_posix()
            prefix = "" if inside == "." else f"{inside}/"
            found += (
                prefix + name
                for name in names
                if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
            )
        return sorted(found)

    def match_images(self, corpus: Corpus, files: list[str]) -> list[str]:
        """For each example, which of `files` it is: by its path, or else by its name alone."""
        exact = set(files)
        by_name = defaultdict(list)
        for file in files:
            by_name[file.rpartition("/")[2]].append(file)
        matched, missing, ambiguous = [], [], []
        for example in corpus.examples:
            wanted = PurePosixPath(example.file.replace("\\", "/"))
            named = [str(wanted)] if str(wanted) in exact else by_name[wanted.name]
            found = [file for file in named if f"/{file}".endswith(f"/{wanted}")] or named
            if len(found) == 1:
                matched.append(found[0])
            elif found:
                ambiguous.append(" or ".join(found[:2]))
            else:
                missing.append(example.file)
        if missing or ambiguous:
            faults = [f"lacks {some(missing)}"] if missing else []
            faults += [f"has one name twice: {some(ambiguous)}"] if ambiguous else []
            raise CapswitchError(
                f"{self.image_root} {'; it '.join(faults)}. Put each image there once, or set "
                "data.images to the folder that holds them."
            )
        return matched
