"""Recognise a data set on disk, by the names of its files. Nothing here writes there."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.names import Names, is_image_name, without_suffix
from capswitch.data.readers import parquet
from capswitch.data.readers.caption_files import read_files, read_sidecars
from capswitch.data.readers.reading import Entry, Reading, split_in
from capswitch.data.readers.split_lists import lists_near, read_list, with_splits

_TABLE = r"\.(csv|tsv|xlsx|xlsm|jsonl|ndjson|json|parquet|arrow)"
_SIDECARS = "*.txt"  # as the end of a path, it chooses the text files beside the images
_METADATA = rf"metadata{_TABLE}"
# The first kind that a folder has is taken for its captions.
_USUAL_NAMES = (
    r"(?!.*lemma).*\.token\.txt",
    r"dataset.*\.json",
    _METADATA,
    rf".*caption.*{_TABLE}|(.*\.)?captions?(_\w+)?\.txt|.*\.token|results\.csv",
)
_ANY_NAMES = (
    r".*\.(csv|tsv|xlsx|xlsm|jsonl|ndjson)",
    r".*\.(parquet|arrow)",
    r".*\.json",
    r"(?!readme|licen[cs]e).*\.txt",
    r".*\.(xls|ods)",  # to say that these must be saved otherwise
)
# Kaggle's and Hugging Face's.
_ABOUT_THE_DATA = re.compile(r"(dataset[-_](metadata|infos?|dict)|\bstate)\.json$")
_DEEPEST = 2
_MOST_RIVALS = 10


@dataclass(frozen=True)
class Source:
    captions: list[Path]
    image_root: Path
    split_lists: list[Path] = field(default_factory=list)
    are_sidecars: bool = False
    left: list[Path] = field(default_factory=list)  # other tables in the folder

    @classmethod
    def find(cls, path: Path, image_root: Path | None = None) -> "Source":
        folder = path.parent if path.name == _SIDECARS else path
        if not folder.exists():
            raise CapswitchError(f"{folder} does not exist. Correct the path of the captions.")
        if image_root is not None and not image_root.is_dir():
            raise CapswitchError(f"{image_root} is not a folder. Correct the path of the images.")
        if not folder.is_dir():
            lists = [each for each in lists_near(path.parent) if each.name != path.name]
            return cls([path], image_root or _root_beside(path), lists)
        names, lists = files_below(folder), lists_near(folder)
        sidecars = _sidecars(folder, names)
        taken = {*sidecars, *lists}
        near = [n for n in names if n.count("/") <= _DEEPEST and not is_image_name(n)]
        near = [n for n in near if not _ABOUT_THE_DATA.search(n) and folder / n not in taken]
        usual = _first_kind(folder, near, _USUAL_NAMES) if folder is path else []
        if sidecars and not usual:
            source = cls(sidecars, folder, lists, are_sidecars=True)
        elif folder is path and (found := usual or _first_kind(folder, near, _ANY_NAMES)):
            lists = [each for each in lists_near(found[0].parent) or lists if each not in found]
            source = cls(found, image_root or folder, lists)
        else:
            raise CapswitchError(
                f"{path} holds no captions that capswitch can find. Add a CSV file with an image's "
                "name and a caption on each row, or give the path of the file that has them."
            )
        pictured, used = set(map(without_suffix, names)), set(source.annotations)
        tables = [
            n for n in near if re.search(f"{_TABLE}$", n) and n.rpartition(".")[0] not in pictured
        ]
        left = [folder / name for name in tables if folder / name not in used]
        if folder is path and (not usual or re.fullmatch(_METADATA, usual[0].name)):
            source._refuse_rivals(left[:_MOST_RIVALS])
        return replace(source, left=left + [folder / _SIDECARS] * bool(sidecars and usual))

    def _refuse_rivals(self, others: list[Path]) -> None:
        """Its own name does not say that it has the captions, so no other file may have any."""
        names = Names(self.image_files() if others else ())

        def captions(source: Source) -> set[str]:
            with suppress(CapswitchError, OSError):
                entries = source.entries(Reading(is_image=lambda cell: bool(names.find(cell))))
                texts = (
                    text for n in entries if names.find(n.file, n.folder) for text in n.captions
                )
                return {text.strip() for text in texts if " " in text or not text.isascii()}
            return set()

        found = {
            path: texts for path in others if (texts := captions(Source([path], self.image_root)))
        }
        own = captions(self) if found else set()
        if rivals := [path for path in found if not found[path] <= own]:
            first = self.image_root / _SIDECARS if self.are_sidecars else self.captions[0]
            such = f" (such as {self.captions[0].name})" if self.are_sidecars else ""
            raise CapswitchError(
                f"Both {first}{such} and {some(rivals)} could be the captions. Give one of these "
                "paths, as data.path in a study. Put a path with * in quotes."
            )

    @property
    def annotations(self) -> list[Path]:
        return [*self.captions, *self.split_lists]

    def entries(self, reading: Reading) -> list[Entry]:
        read = read_sidecars if self.are_sidecars else read_files
        entries = read(self.captions, self.image_root, reading)
        listed = (pair for path in self.split_lists for pair in read_list(path, reading))
        return with_splits(entries, listed, self.split_lists, reading)

    def image_files(self) -> list[str]:
        """Dangling links are among them."""
        return [name for name in files_below(self.image_root) if is_image_name(name)]

    def pictures_inside(self) -> int:
        """About so many lie inside the files of captions."""
        return parquet.picture_count(self.captions)

    def unpacked(self, folder: Path) -> "Source":
        """With those pictures written into the folder."""
        pictures = parquet.Pictures(folder)
        for path in self.captions:
            pictures.table(path)
        return replace(self, image_root=folder)


def files_below(root: Path) -> list[str]:
    return sorted(_walk(root))


def _walk(root: Path) -> Iterator[str]:
    """Relative paths, without hidden files and what a study in the folder has made."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        visited.add(Path(folder).resolve())
        is_study = {"Snakefile", "params.yaml"} <= set(names)
        made = {"results", "mlruns", "workflow", "dvc_plots"} if is_study else set()
        subfolders[:] = sorted(
            name
            for name in set(subfolders) - made
            if not name.startswith((".", "__MACOSX"))
            and Path(folder, name).resolve() not in visited
        )
        inside = Path(folder).relative_to(root).as_posix()
        prefix = "" if inside == "." else f"{inside}/"
        yield from (prefix + name for name in names if not name.startswith((".", "~$")))


def _root_beside(file: Path) -> Path:
    """COCO and Flickr8k keep their annotations in a folder beside those of the images."""
    folder = file.parent
    apart = re.search("annotation|caption|label|_text", folder.absolute().name, re.IGNORECASE)
    return (
        folder.absolute().parent if apart and not any(map(is_image_name, _walk(folder))) else folder
    )


def _first_kind(root: Path, names: list[str], kinds: tuple[str, ...]) -> list[Path]:
    for kind in kinds:
        found = [name for name in names if re.fullmatch(kind, name.rpartition("/")[2].lower())]
        if found:
            top = min(name.count("/") for name in found)
            files = [root / name for name in found if name.count("/") == top]
            splits = [split_in(file.stem) or split_in(file.parent.name) for file in files]
            alike = len({file.suffix for file in files}) == 1
            one_each = len({file.name for file in files}) == 1 and kind == _METADATA
            shards = len({(n.parent, re.sub(r"\d+", "", n.name)) for n in files}) == 1
            parts = one_each or (shards and files[0].suffix in parquet.SUFFIXES)
            if len(files) > 1 and not (alike and all(splits)) and not parts:
                raise CapswitchError(
                    f"{root} holds {some(file.relative_to(root) for file in files)}, and any could "
                    "be the captions. Give the path of one of them, as data.path in a study."
                )
            return files
    return []


def _sidecars(root: Path, names: list[str]) -> list[Path]:
    images = {name for name in names if is_image_name(name)}
    images |= {without_suffix(name) for name in images}
    texts = [name for name in names if name.lower().endswith(".txt") and name[:-4] in images]
    return [root / name for name in texts] if len(texts) > 1 else []
