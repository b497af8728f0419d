"""The public archives that have a plain address, and how they are checked and unpacked."""

import hashlib
import json
import shutil
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from capswitch.core import locks
from capswitch.core.errors import CapswitchError
from capswitch.core.files import atomic, write_json, write_text
from capswitch.data.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION, check_expansion
from capswitch.data.transfer import DownloadError, download

_KARPATHY_SPLITS = {"train": 82_783, "restval": 30_504, "val": 5000, "test": 5000}
_PICKLE_STARTS = (b"\x80", b"c", b"(")  # with a protocol's number, or as Python 2's text


class Archive(NamedTuple):
    url: str
    md5: str | None = None  # None if none is published
    only: str | None = None  # the one member that is wanted, or the end of its path
    has_shape: Callable[[Path], bool] | None = None  # judges that member, for want of an MD5
    gigabytes: float = 0  # about what it takes on disk; 0 if small or not known
    is_training: bool = False  # it has nothing but training pictures

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def _is_karpathy_split(path: Path) -> bool:
    try:
        images = json.loads(path.read_bytes())["images"]
        return Counter(image["split"] for image in images) == _KARPATHY_SPLITS
    except (ValueError, KeyError, TypeError):
        return False


def _is_pickle(path: Path) -> bool:
    """Return whether the file starts as a pickle does. What loads it looks at the rest."""
    with path.open("rb") as file:
        return file.read(1) in _PICKLE_STARTS


_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_COCO = "http://images.cocodataset.org/zips"
_VSEPP = "http://www.cs.toronto.edu/~faghri/vsepp"
# COCO's two MD5s are those that Salesforce's LAVIS lists.
DOWNLOADS = {
    "flickr8k": [
        Archive(f"{_FLICKR8K}/Flickr8k_text.zip", "bf6c1abcb8e4a833b7f922104de18627"),
        Archive(
            f"{_FLICKR8K}/Flickr8k_Dataset.zip", "f18a1e2920de5bd84dae7cf08ec78978", gigabytes=1.1
        ),
    ],
    "coco": [
        Archive(
            "http://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
            only="dataset_coco.json",
            has_shape=_is_karpathy_split,
        ),
        Archive(
            f"{_COCO}/train2014.zip",
            "0da8c0bd3d6becc4dcb32757491aca88",
            gigabytes=13.5,
            is_training=True,
        ),
        Archive(f"{_COCO}/val2014.zip", "a3d79f5ed8d289b7a7554ce06a5782b3", gigabytes=6.6),
    ],
}
VSEPP_CHECKPOINT = Archive(
    f"{_VSEPP}/runs.tar",
    only="coco_vse++_resnet_restval_finetune/model_best.pth.tar",
    has_shape=_is_pickle,
)
VSEPP_VOCABULARY = Archive(f"{_VSEPP}/vocab.tar", only="coco_vocab.pkl", has_shape=_is_pickle)


def archives_of(name: str, training_pictures: bool = True) -> list[Archive]:
    """Return the archives of a public data set."""
    return [each for each in DOWNLOADS[name] if training_pictures or not each.is_training]


def fetch(archives: Sequence[Archive], folder: Path) -> dict[str, str]:
    """Download ZIP archives and unpack them in `folder`. Return the SHA-256 of each, by address.

    A second call goes on from the first.
    """
    scratch = folder / "archives"
    digests = {}
    for archive in archives:
        path, unpacked = scratch / archive.name, scratch / f"{archive.name}.sha256"
        if not unpacked.exists():
            digest = _download(archive, path, "unpack the data yourself and set data.path")
            _unzip(archive, path, folder)
            write_text(unpacked, digest)
        path.unlink(missing_ok=True)  # at once, as the next one needs the room
        digests[archive.url] = unpacked.read_text()
    shutil.rmtree(scratch)
    return digests


def fetch_file(archive: Archive, destination: Path) -> None:
    """Download a tar archive, and keep its one wanted member, with a note of where it is from."""
    path = destination.with_name(f".{archive.name}")
    with ExitStack() as stack:
        if lock := locks.acquire(path.with_suffix(".lock"), wait=True):  # runs may share the place
            stack.enter_context(lock)
        if destination.exists():
            return
        digest = _download(archive, path, f"put its {archive.only} at {destination} yourself")
        _copy_from_tar(archive, path, destination)
        source = {"url": archive.url, "sha256": digest}
        write_json(destination.with_name(f"{destination.name}.source.json"), source)
        path.unlink()


def _download(archive: Archive, path: Path, other_way: str) -> str:
    """Download the archive unless it is there, check any MD5, and return its SHA-256."""
    try:
        if not path.exists():
            download(archive.url, path)
    except DownloadError as error:
        raise CapswitchError(
            f"{archive.url} could not be downloaded ({error}). Run again to continue, or "
            f"{other_way}."
        ) from None
    md5, sha256 = hashlib.md5(usedforsecurity=False), hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            md5.update(block)
            sha256.update(block)
    if archive.md5 not in (None, md5.hexdigest()):
        raise _discard(archive, path, f"has MD5 {md5.hexdigest()}, not {archive.md5}")
    return sha256.hexdigest()


def _unzip(archive: Archive, path: Path, folder: Path) -> None:
    """Extract the wanted members into the folder."""
    try:
        with zipfile.ZipFile(path) as opened:
            check_expansion(opened, archive.url)
            names = (name for name in opened.namelist() if not name.startswith("__MACOSX"))
            wanted = [name for name in names if _is_wanted(archive, name)]
            # zipfile strips '..' and roots from names, and makes no links.
            files = [Path(opened.extract(name, folder)) for name in wanted]
    except (zipfile.BadZipFile, zlib.error) as error:
        raise _discard(archive, path, f"is not a whole archive ({error})") from None
    _check_member(archive, path, files[0] if files else None)


def _copy_from_tar(archive: Archive, path: Path, destination: Path) -> None:
    """Copy the wanted member's content. No name, link or mode from the archive reaches the disk."""
    most_bytes = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * path.stat().st_size)
    try:
        with tarfile.open(path) as opened, atomic(destination) as scratch:
            files = (member for member in opened if member.isfile() and member.size <= most_bytes)
            member = next((file for file in files if _is_wanted(archive, file.name)), None)
            if content := member and opened.extractfile(member):
                with scratch.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
            _check_member(archive, path, scratch if member else None)
    except (tarfile.TarError, zlib.error, EOFError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise _discard(archive, path, f"is not a whole archive ({cause})") from None


def _is_wanted(archive: Archive, name: str) -> bool:
    return archive.only is None or f"/{name}".endswith(f"/{archive.only}")


def _check_member(archive: Archive, path: Path, unpacked: Path | None) -> None:
    """Raise unless the archive at `path` had its wanted member, in the expected shape."""
    if unpacked is None:
        raise _discard(archive, path, f"has no {archive.only or 'files'}")
    if archive.has_shape and not archive.has_shape(unpacked):
        raise _discard(archive, path, f"has another {archive.only} than the published one")


def _discard(archive: Archive, path: Path, fault: str) -> CapswitchError:
    """Delete a faulty archive, so that it is fetched again, and return the error to raise."""
    path.unlink()
    return CapswitchError(f"{archive.url} {fault}. Run again to download it afresh.")
