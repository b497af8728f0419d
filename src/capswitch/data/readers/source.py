"""Recognise a data set on disk, by the names of its files. Nothing here writes there."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.names import Names, is_image_name, stem, without_suffix
from capswitch.data.readers import parquet
from capswitch.data.readers.caption_files import read_files, splits_of_files
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named
from capswitch.data.readers.sidecars import read_sidecars
from capswitch.data.readers.split_files import SPLIT_FOLDER, may_hold_captions, split_files_among
from capswitch.data.readers.split_lists import with_split_files

_TABLE = r"\.(csv|tsv|xlsx|xlsm|jsonl|jsonlines|ndjson|json|parquet|arrow)"
_SIDECARS = "*.txt"  # as the end of a path, it chooses the text files beside the images
_METADATA = rf"metadata{_TABLE}"
# The first kind that a folder has is taken for its captions.
_USUAL_NAMES = (
    r"(?!.*lemma).*\.token\.txt",
    r"dataset.*\.json",
    _METADATA,
    rf".*caption.*{_TABLE}|(.*\.)?captions?(_\w+)?\.txt|.*\.token|results\.csv",
)
# Another file in the folder is no rival to one of these.
_SURE_NAMES = r".*\.token\.txt|dataset_.*\.json|captions?(_?(train|val|dev|test)\w*)?\.\w+"
_ANY_NAMES = (
    r".*\.(csv|tsv|xlsx|xlsm|jsonl|jsonlines|ndjson)",
    r".*\.(parquet|arrow)",
    r".*\.json",
    r"(?!readme|licen[cs]e).*\.txt",
    r".*\.(xls|ods)",  # to say that these must be saved otherwise
)
# Kaggle's and Hugging Face's.
_ABOUT_THE_DATA = re.compile(r"(dataset[-_](metadata|infos?|dict)|\bstate)\.json$")
_COULD_BE_CAPTIONS = re.compile(rf"{_TABLE}$|^(?!readme|licen).*\.txt$")
_SHARD = re.compile(r"\d\.tar$")
_HIDDEN = (".", "~$", "__MACOSX")
_DEEPEST = 2
_MOST_OTHER_TABLES = 10


@dataclass(frozen=True)
class Source:
    """A data set on disk: its files of captions, its images, and any lists of splits."""

    captions: list[Path]
    image_root: Path
    split_lists: list[Path] = field(default_factory=list)
    are_sidecars: bool = False
    left: list[Path] = field(default_factory=list)  # other tables in the folder
    is_one_part: bool = False  # the user has named a file such as train.csv

    @classmethod
    def find(cls, path: Path, image_root: Path | None = None) -> "Source":
        """Return the data set at a path: a file of captions, a folder, or folder/*.txt."""
        folder = path.parent if path.name == _SIDECARS else path
        if not folder.exists():
            raise CapswitchError(f"{folder} does not exist. Correct the path of the captions.")
        if image_root is not None and not image_root.is_dir():
            raise CapswitchError(f"{image_root} is not a folder. Correct the path of the images.")
        if not folder.is_dir():
            root = image_root or _root_beside(path)
            lists = _lists_near([path.parent, _root_beside(path), root], [path])
            if split_in(path.stem):  # the other parts of the data are not wanted
                lists = [file for file in lists if not may_hold_captions(file)]
            return cls([path], root, lists, is_one_part=bool(split_in(path.stem)))
        names = files_below(folder)
        if folder is not path:
            root = image_root or folder
            stems = {stem(name) for name in files_below(root) if is_image_name(name)}
            texts = (name for name in names if name.lower().endswith(".txt"))
            if sidecars := [folder / name for name in texts if stem(name[:-4]) in stems]:
                return cls(sidecars, root, _lists_near([root, folder], sidecars), are_sidecars=True)
        elif source := cls._among(folder, names, image_root or folder):
            return source
        raise CapswitchError(
            f"{path} holds no captions that capswitch can find. Add a CSV file with an image's "
            "name and a caption on each row, or give the path of the file that has them. Pictures "
            "that have none need no study: `capswitch caption` writes some, as in\n  capswitch "
            f"caption HuggingFaceTB/SmolVLM-256M-Instruct {shlex.quote(str(folder))} --method "
            "contrastive --out captions.jsonl"
        )

    @classmethod
    def _among(cls, folder: Path, names: list[str], image_root: Path) -> "Source | None":
        """Return the data set among a folder's files, or None if none could be the captions."""
        sidecars = _sidecars(folder, names)
        taken = set(sidecars)
        near = [name for name in names if _is_near(name)]
        lists = [path for path in split_files_among(folder, near) if path not in taken]
        taken.update(path for path in lists if not may_hold_captions(path))
        near = [name for name in near if not is_image_name(name) and name.count("/") <= _DEEPEST]
        near = [name for name in near if not _ABOUT_THE_DATA.search(name)]
        others = [name for name in near if folder / name not in taken]
        usual = _first_kind(folder, others, _USUAL_NAMES)
        if not usual and not sidecars and image_root == folder:
            _refuse_shards(folder, names)
        if sidecars and not usual:
            source = cls(sidecars, folder, are_sidecars=True)
        else:  # what looks like a list may have captions of a word or two
            found = usual or _first_kind(folder, others, _ANY_NAMES)
            found = found or _first_kind(folder, near, _ANY_NAMES)
            if not found:
                return None
            source = cls(found, image_root)
        captions = set(source.captions)
        pictures = set(map(without_suffix, names))
        tables = (name for name in others if _COULD_BE_CAPTIONS.search(name.lower()))
        left = [folder / name for name in tables if name.rpartition(".")[0] not in pictures]
        left = [path for path in left if path not in captions]
        if sidecars and usual:
            left.append(folder / _SIDECARS)
        if not (usual and re.fullmatch(_SURE_NAMES, usual[0].name.lower())):
            source._refuse_other_captions(left[-_MOST_OTHER_TABLES:])
        lists = [path for path in lists if path not in captions]
        return replace(source, split_lists=lists, left=[path for path in left if path not in lists])

    def _refuse_other_captions(self, others: list[Path]) -> None:
        """Stop if another file has captions that this source lacks."""
        names = Names(self.image_files() if others else ())
        found = {}
        for path in others:
            with suppress(CapswitchError, OSError):
                found[path] = Source.find(path, self.image_root)._sentences(names)
        if not any(found.values()):
            return
        sentences = set()
        with suppress(CapswitchError, OSError):
            sentences = self._sentences(names)
        if rivals := [path for path in found if not found[path] <= sentences]:
            first = self.image_root / _SIDECARS if self.are_sidecars else self.captions[0]
            such = f" (such as {self.captions[0].name})" if self.are_sidecars else ""
            raise CapswitchError(
                f"Both {first}{such} and {some(rivals)} could be the captions. Give one of these "
                "paths, as data.path in a study. Put a path with * in quotes."
            )

    def _sentences(self, images: Names) -> set[str]:
        """Return the captions of several words that the source has for these images."""
        entries = self._read(Reading(is_image=lambda cell: bool(images.find(cell))))
        entries = [entry for entry in entries if images.find(entry.file, entry.folder)]
        captions = (caption for entry in entries for caption in entry.captions)
        return {text.strip() for text in captions if " " in text or not text.isascii()}

    @property
    def annotations(self) -> list[Path]:
        return [*self.captions, *self.split_lists]

    def entries(self, reading: Reading) -> list[Entry]:
        """Return the captions, with the user's split. A split that cannot be used is an error."""
        entries = self._read(reading)
        return with_split_files(entries, self.split_lists, reading, not self.is_one_part)

    def _read(self, reading: Reading) -> list[Entry]:
        read = read_sidecars if self.are_sidecars else read_files
        return read(self.captions, self.image_root, reading)

    def image_files(self) -> list[str]:
        """Return the images' paths below their root, with any dangling links."""
        return [name for name in files_below(self.image_root) if is_image_name(name)]

    def pictures_inside(self) -> int:
        """Return about how many pictures lie inside the files of captions."""
        return parquet.picture_count(self.captions)

    def unpacked(self, folder: Path) -> "Source":
        """Write those pictures into the folder, and return the source that reads them there."""
        pictures = parquet.Pictures(folder)
        for path in self.captions:
            pictures.table(path)
        return replace(self, image_root=folder)


def files_below(root: Path) -> list[str]:
    """Return the sorted relative paths of a folder's files, without hidden ones."""
    return sorted(_walk(root))


def _walk(root: Path) -> Iterator[str]:
    """Yield relative paths, without hidden files and what a study in the folder has made."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        visited.add(Path(folder).resolve())
        is_study = {"Snakefile", "params.yaml"} <= set(names)
        made = {"results", "mlruns", "workflow", "dvc_plots"} if is_study else set()
        subfolders[:] = sorted(
            name
            for name in set(subfolders) - made
            if not name.startswith(_HIDDEN) and Path(folder, name).resolve() not in visited
        )
        inside = Path(folder).relative_to(root).as_posix()
        prefix = "" if inside == "." else f"{inside}/"
        yield from (prefix + name for name in names if not name.startswith(_HIDDEN))


def _is_near(name: str) -> bool:
    """Return whether a relative path is shallow enough to be captions or a split."""
    folders = name.split("/")[:-1]
    return len(folders) <= _DEEPEST or any(map(SPLIT_FOLDER.fullmatch, folders))


def _lists_near(folders: list[Path], captions: list[Path]) -> list[Path]:
    """Return the files that look like a split in these folders, or in one there for splits."""
    taken = {path.absolute() for path in captions}
    found = []
    for folder in folders:
        names = [name for name in os.listdir(folder) if not name.startswith(_HIDDEN)]
        for inner in list(names):
            if SPLIT_FOLDER.fullmatch(inner) or inner.lower().startswith(("split", "meta")):
                names += (f"{inner}/{name}" for name in files_below(folder / inner))
            elif split_named(inner) and (folder / inner).is_dir():
                names += (f"{inner}/{name}" for name in os.listdir(folder / inner))
        for path in split_files_among(folder, names):
            if path.absolute() not in taken:
                taken.add(path.absolute())
                found.append(path)
    return found


def _refuse_shards(folder: Path, names: list[str]) -> None:
    """Stop if the pictures are still inside WebDataset's numbered archives."""
    shards = [name for name in names if _SHARD.search(name)]
    if shards and not any(map(is_image_name, names)):
        folders = dict.fromkeys(shlex.quote(str((folder / name).parent)) for name in shards)
        pattern = " ".join(f"{quoted}/*.tar" for quoted in folders)
        raise CapswitchError(
            f"{folder} holds WebDataset shards, such as {shards[0]}, and no pictures outside them. "
            f"First unpack each into a folder of its own: for shard in {pattern}; do "
            'mkdir -p "${shard%.tar}" && tar -xf "$shard" -C "${shard%.tar}"; done'
        )


def _root_beside(file: Path) -> Path:
    """Return the folder in which to look for the images of a file of captions.

    COCO and Flickr8k keep their annotations in a folder beside those of the images.
    """
    folder = file.parent
    is_apart = re.search("annotation|caption|label|_text", folder.absolute().name, re.IGNORECASE)
    if is_apart and not any(map(is_image_name, _walk(folder))):
        return folder.absolute().parent
    return folder


def _first_kind(root: Path, names: list[str], kinds: tuple[str, ...]) -> list[Path]:
    """Return the nearest files of the first kind that there is, if they make one data set."""
    for kind in kinds:
        found = [root / name for name in names if re.fullmatch(kind, Path(name).name.lower())]
        if not found:
            continue
        depth = min(len(path.parts) for path in found)
        files = [path for path in found if len(path.parts) == depth]
        if len({path.name for path in found}) == 1 and all(splits_of_files(found)):
            files = found  # train/captions.txt goes with test/more/captions.txt
        if len(files) > 1 and not _are_parts(files, kind):
            message = (
                f"{root} holds {some(file.relative_to(root) for file in files)}, and any could "
                "be the captions. Give the path of one of them, as data.path in a study."
            )
            if kind.endswith("txt"):
                message += f" If each is one image's, give {root / _SIDECARS}."
            raise CapswitchError(message)
        return files
    return []


def _are_parts(files: list[Path], kind: str) -> bool:
    """Return whether the files are one for each split, one for each folder, or numbered shards."""
    if len({file.suffix for file in files}) == 1 and all(splits_of_files(files)):
        return True
    if kind == _METADATA and len({file.name for file in files}) == 1:
        return True
    unnumbered = {(file.parent, re.sub(r"\d+", "", file.name)) for file in files}
    return len(unnumbered) == 1 and files[0].suffix in parquet.SUFFIXES


def _sidecars(root: Path, names: list[str]) -> list[Path]:
    """Return the text files that are named for an image, if there are several."""
    images = {name for name in names if is_image_name(name)}
    images |= {without_suffix(name) for name in images}
    texts = [name for name in names if name.lower().endswith(".txt") and name[:-4] in images]
    return [root / name for name in texts] if len(texts) > 1 else []
