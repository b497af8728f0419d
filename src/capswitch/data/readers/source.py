"""Recognise a data set on disk, by the names of its files. Nothing here writes there."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.names import Names, is_image_name, stem, without_suffix
from capswitch.data.readers import parquet
from capswitch.data.readers.caption_files import read_files, read_sidecars
from capswitch.data.readers.reading import Entry, Reading, split_in
from capswitch.data.readers.split_lists import lists_among, read_list, speaks_of_splits, with_splits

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
            root = image_root or _root_beside(path)
            lists = _lists_near(path.parent, path) or _lists_near(_root_beside(path), path)
            return cls([path], root, lists)
        names = files_below(folder)
        if folder is not path:
            root = image_root or folder
            stems = {stem(name) for name in files_below(root) if is_image_name(name)}
            texts = (name for name in names if name.lower().endswith(".txt"))
            if sidecars := [folder / name for name in texts if stem(name[:-4]) in stems]:
                return cls(sidecars, root, _lists_near(root, path), are_sidecars=True)
        elif source := cls._among(folder, names, image_root or folder):
            return source
        raise CapswitchError(
            f"{path} holds no captions that capswitch can find. Add a CSV file with an image's "
            "name and a caption on each row, or give the path of the file that has them."
        )

    @classmethod
    def _among(cls, folder: Path, names: list[str], image_root: Path) -> "Source | None":
        sidecars, pictured = _sidecars(folder, names), set(map(without_suffix, names))
        near = [n for n in names if n.count("/") <= _DEEPEST and not is_image_name(n)]
        near = [name for name in near if not _ABOUT_THE_DATA.search(name)]
        taken = set(sidecars)
        near = [name for name in near if folder / name not in taken]
        lists = lists_among(folder, near)
        others = [name for name in near if folder / name not in lists]
        usual = _first_kind(folder, others, _USUAL_NAMES)
        if sidecars and not usual:
            source = cls(sidecars, folder, lists, are_sidecars=True)
        elif found := usual or _first_kind(folder, others, _ANY_NAMES):
            source = cls(found, image_root, lists)
        else:  # what looked like lists has captions of a word or two
            found = _first_kind(folder, near, _ANY_NAMES)
            return cls(found, image_root) if found else None
        tables = (name for name in others if _COULD_BE_CAPTIONS.search(name.lower()))
        left = [folder / name for name in tables if name.rpartition(".")[0] not in pictured]
        left = [path for path in left if path not in source.captions]
        if sidecars and usual:
            left.append(folder / _SIDECARS)
        if not (usual and re.fullmatch(_SURE_NAMES, usual[0].name.lower())):
            source._refuse_rivals(left[-_MOST_RIVALS:])
        return replace(source, left=left)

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
            path: texts
            for path in others
            if (texts := captions(Source.find(path, self.image_root)))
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
        lists = () if all(entry.split for entry in entries) else self.split_lists
        listed = [pair for path in lists for pair in read_list(path, entries, reading)]
        entries = with_splits(entries, listed, lists, reading)
        unused = [path.name for path in (*lists, *self.left) if speaks_of_splits(path.name)]
        if unused and reading.needs_splits and not any(entry.split for entry in entries):
            reading.warnings.append(
                f"{some(unused)} may give your split, but cannot be used. If it does, add a column "
                "'split' to the captions, or list the images in train.txt, val.txt and test.txt."
            )
        return entries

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


def _lists_near(folder: Path, captions: Path) -> list[Path]:
    """Beside a file that the user names, or in a folder there that is named for splits."""
    names = os.listdir(folder)
    for inner in filter(re.compile("(?i)split|imagesets|meta").match, list(names)):
        names += (f"{inner}/{name}" for name in files_below(folder / inner))
    return lists_among(folder, sorted(set(names) - {captions.name}))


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
                each = f" If each is one image's, give {root / _SIDECARS}." * kind.endswith("txt")
                raise CapswitchError(
                    f"{root} holds {some(file.relative_to(root) for file in files)}, and any could "
                    f"be the captions. Give the path of one of them, as data.path in a study.{each}"
                )
            return files
    return []


def _sidecars(root: Path, names: list[str]) -> list[Path]:
    images = {name for name in names if is_image_name(name)}
    images |= {without_suffix(name) for name in images}
    texts = [name for name in names if name.lower().endswith(".txt") and name[:-4] in images]
    return [root / name for name in texts] if len(texts) > 1 else []
