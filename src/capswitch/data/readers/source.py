"""Recognise a data set on disk, by the names of its files. Nothing here writes."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.names import is_image_name, without_suffix
from capswitch.data.readers import caption_files, flickr8k, sidecars
from capswitch.data.readers.reading import Entry, Reading, split_in

FLICKR8K_CAPTIONS = "Flickr8k.token.txt"
FLICKR8K_SPLITS = tuple(f"Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test"))
_TABLE = r"\.(csv|tsv|xlsx|xlsm|jsonl|ndjson|json)"
# The first kind that a folder has is taken for its captions.
_USUAL_NAMES = (
    re.escape(FLICKR8K_CAPTIONS.lower()),
    r"dataset.*\.json",
    rf"metadata{_TABLE}",
    rf".*caption.*{_TABLE}|captions?(_\w+)?\.txt|.*\.token(\.txt)?|results\.csv",
)
_ANY_NAMES = (
    r".*\.(csv|tsv|xlsx|xlsm|jsonl|ndjson)",
    r".*\.json",
    r"(?!readme|licen[cs]e).*\.txt",
    r".*\.(xls|ods|parquet)",  # to say that these must be saved otherwise
)
_ABOUT_THE_DATA = re.compile(
    r"dataset[-_](metadata|infos?|dict)\.json$"
)  # Kaggle's, Hugging Face's
_DEEPEST = 2


@dataclass(frozen=True)
class Source:
    format: str
    annotations: list[Path]
    image_root: Path

    @classmethod
    def find(cls, path: Path, image_root: Path | None = None) -> "Source":
        if not path.exists():
            raise CapswitchError(f"{path} does not exist. Correct the path of the captions.")
        if image_root is not None and not image_root.is_dir():
            raise CapswitchError(f"{image_root} is not a folder. Correct the path of the images.")
        if not path.is_dir():
            return cls._of([path], image_root or _root_beside(path))
        names = files_below(path)
        if found := _first_kind(path, names, _USUAL_NAMES):
            return cls._of(found, image_root or path)
        if found := _sidecars(path, names):
            return cls("sidecars", found, path)
        if found := _first_kind(path, names, _ANY_NAMES):
            return cls._of(found, image_root or path)
        raise CapswitchError(
            f"{path} holds no captions that capswitch can find. Add a CSV file with an image's "
            "name and a caption on each row, or give the path of the file that has them."
        )

    @classmethod
    def _of(cls, files: list[Path], image_root: Path) -> "Source":
        lists = [files[0].with_name(name) for name in FLICKR8K_SPLITS]
        if files[0].name != FLICKR8K_CAPTIONS or not any(map(Path.is_file, lists)):
            return cls("files", files, image_root)
        if missing := [file.name for file in lists if not file.is_file()]:
            raise CapswitchError(
                f"{files[0].parent} lacks {some(missing)}. Unpack all of Flickr8k_text.zip there."
            )
        return cls("flickr8k", [files[0], *lists], image_root)

    def entries(self, reading: Reading) -> list[Entry]:
        read = {"flickr8k": flickr8k.read, "files": caption_files.read, "sidecars": sidecars.read}
        return read[self.format](self.annotations, self.image_root, reading)

    def image_files(self) -> list[str]:
        return [name for name in files_below(self.image_root) if is_image_name(name)]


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
    near = [name for name in names if name.count("/") <= _DEEPEST and not is_image_name(name)]
    near = [name for name in near if not _ABOUT_THE_DATA.search(name)]
    for kind in kinds:
        found = [name for name in near if re.fullmatch(kind, name.rpartition("/")[2].lower())]
        if found:
            top = min(name.count("/") for name in found)
            files = [root / name for name in found if name.count("/") == top]
            splits = [split_in(file.stem) or split_in(file.parent.name) for file in files]
            alike = len({file.suffix for file in files}) == 1
            one_each = len({file.name for file in files}) == 1 and "metadata" in kind
            if len(files) > 1 and not (alike and all(splits)) and not one_each:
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
