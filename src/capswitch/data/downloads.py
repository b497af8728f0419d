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
    is_training: bool = False  # it has nothing but training pictures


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
        Archive("http://images.cocodataset.org/zips/train2014.zip", is_training=True),
        Archive("http://images.cocodataset.org/zips/val2014.zip"),
    ],
}


def fetch(archives: Sequence[Archive], folder: Path) -> None:
    """Download the archives, and unpack them in `folder`. A second call goes on from the first."""
    archive_folder = folder / "archives"
    archive_folder.mkdir(parents=True, exist_ok=True)
    for archive in archives:
        path = archive_folder / archive.url.rpartition("/")[2]
        if not path.exists():
            _download(archive, path)
        _unpack(archive, path, folder)
    shutil.rmtree(archive_folder)


def _download(archive: Archive, path: Path) -> None:
    """Download to a .part file, with retries, and move that to `path` if its checksum is right."""
    part = path.with_suffix(".part")
    part.touch()
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _download_rest(archive.url, part)
            break
        except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
            if attempt == _ATTEMPTS or isinstance(error, HTTPError):
                raise CapswitchError(
                    f"{archive.url} could not be downloaded ({error}). Run again to continue, "
                    "or unpack the data yourself and set data.path."
                ) from None
    with part.open("rb") as content:
        md5 = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if archive.md5 not in (None, md5):
        part.unlink()
        raise CapswitchError(
            f"{archive.url} has MD5 {md5}, not {archive.md5}. Run again to download it afresh."
        )
    part.replace(path)


def _download_rest(url: str, part: Path) -> None:
    """Append the bytes that `part` lacks, or start again if the server sends no ranges."""
    received = part.stat().st_size
    request = Request(url, headers={"Range": f"bytes={received}-"} if received else {})
    try:
        response = urlopen(request, timeout=60)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to fetch
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        received = 0
    total = None if response.length is None else received + response.length
    with (
        response,
        part.open("ab" if received else "wb") as file,
        progress_bar(part.stem, total, received, "B") as bar,
    ):
        while block := response.read1(1 << 20):
            received += file.write(block)
            bar.update(len(block))
    if total not in (None, received):
        raise ConnectionError(f"the connection ended after {received} of {total} bytes")


def _unpack(archive: Archive, path: Path, folder: Path) -> None:
    """Extract the archive into the folder. Delete a damaged one, so that it is fetched again."""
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
