"""Fetch a public data set's archives: checked, resumable, and unpacked inside one folder."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from capswitch.core.errors import CapswitchError
from capswitch.core.progress import progress_bar
from capswitch.data.limits import check_expansion

_ATTEMPTS = 3


class Archive(NamedTuple):
    url: str
    md5: str | None = None  # without one, the checksums inside the archive still apply
    only: str | None = None  # the one member that is wanted


_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
DOWNLOADS = {
    "flickr8k": [
        Archive(f"{_FLICKR8K}/Flickr8k_text.zip", "bf6c1abcb8e4a833b7f922104de18627"),
        Archive(f"{_FLICKR8K}/Flickr8k_Dataset.zip", "f18a1e2920de5bd84dae7cf08ec78978"),
    ],
    "coco": [
        Archive(
            "http://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
            only="dataset_coco.json",
        ),
        Archive("http://images.cocodataset.org/zips/train2014.zip"),
        Archive("http://images.cocodataset.org/zips/val2014.zip"),
    ],
}


def fetch(archives: Sequence[Archive], folder: Path) -> None:
    """Called again after a failure, it keeps the bytes that it has."""
    kept = folder / "archives"
    kept.mkdir(parents=True, exist_ok=True)
    for archive in archives:
        path = kept / archive.url.rpartition("/")[2]
        if not path.exists():
            _download(archive, path)
        _unpack(archive, path, folder)
    shutil.rmtree(kept)


def _download(archive: Archive, path: Path) -> None:
    part = path.with_suffix(".part")
    part.touch()
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _continue(archive.url, part)
            break
        except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
            if attempt == _ATTEMPTS or isinstance(error, HTTPError):
                raise CapswitchError(
                    f"{archive.url} could not be downloaded ({error}). Run again to continue, "
                    "or unpack the data yourself and set data.path."
                ) from None
    with part.open("rb") as content:
        found = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    if archive.md5 not in (None, found.hexdigest()):
        part.unlink()
        raise CapswitchError(
            f"{archive.url} has MD5 {found.hexdigest()}, not {archive.md5}. "
            "Run again to download it afresh."
        )
    part.replace(path)


def _continue(url: str, part: Path) -> None:
    have = part.stat().st_size
    request = Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(request, timeout=60)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to fetch
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        have = 0
    total = None if response.length is None else have + response.length
    with (
        response,
        part.open("ab" if have else "wb") as file,
        progress_bar(part.stem, total, have, "B") as bar,
    ):
        while block := response.read1(1 << 20):
            have += file.write(block)
            bar.update(len(block))
    if total not in (None, have):
        raise ConnectionError(f"the connection ended after {have} of {total} bytes")


def _unpack(archive: Archive, path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as opened:
            check_expansion(opened, archive.url)
            names = (name for name in opened.namelist() if not name.startswith("__MACOSX"))
            # zipfile strips '..' and roots from names, and makes no links.
            opened.extractall(folder, [name for name in names if archive.only in (None, name)])
    except (zipfile.BadZipFile, zlib.error) as error:
        path.unlink()
        raise CapswitchError(
            f"{archive.url} is not a whole archive ({error}). Run again to download it afresh."
        ) from None
