"""Download one address to a file, through broken connections and busy servers."""

import re
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from capswitch.core.progress import progress_bar, say

_NETWORK_ERRORS = (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError)
_WAITS = (1, 2, 4, 8, 15, 30, 60, 60, 120)  # seconds, after each attempt that brought nothing new
_WAITS_WITHOUT_NETWORK = _WAITS[:2]
_LONGEST_WAIT = 3600  # whatever the server asks for


class DownloadError(Exception):
    """A download that has stopped advancing. What it has received stays, for the next one."""


def download(url: str, path: Path) -> None:
    """Download to a .part file, and move that to `path`. It goes on as long as it advances."""
    part = path.with_suffix(".part")
    part.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    furthest = part.stat().st_size  # a server without ranges starts again, and must pass this
    idle_attempts = 0
    while True:
        try:
            _download_rest(url, part)
            break
        except _NETWORK_ERRORS as error:
            if (size := part.stat().st_size) > furthest:
                furthest, idle_attempts = size, 0
                continue
            is_reachable = furthest > 0 or isinstance(error, HTTPError)
            waits = _WAITS if is_reachable else _WAITS_WITHOUT_NETWORK
            if _is_final(error) or idle_attempts >= len(waits):
                raise DownloadError(error) from None
            seconds = max(waits[idle_attempts], _retry_after(error))
            say(f"{url}: {error}. Trying again in {seconds:.0f} s.")
            time.sleep(seconds)
            idle_attempts += 1
    part.replace(path)


def _is_final(error: Exception) -> bool:
    """Return whether the server has refused in a way that waiting does not mend, as with 404."""
    passing = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return isinstance(error, HTTPError) and error.code < 500 and error.code not in passing


def _retry_after(error: Exception) -> float:
    """Return the seconds that the server asks us to wait, which it may give as a date, or 0."""
    header = error.headers.get("Retry-After", "").strip() if isinstance(error, HTTPError) else ""
    if header.isdecimal():
        return min(int(header), _LONGEST_WAIT)
    date = parsedate_tz(header)
    return min(mktime_tz(date) - time.time(), _LONGEST_WAIT) if date else 0


def _download_rest(url: str, part: Path) -> None:
    """Append the bytes that `part` lacks, or start again if the server sends no ranges."""
    received = part.stat().st_size
    request = Request(url, headers={"Range": f"bytes={received}-"} if received else {})
    try:
        response = urlopen(request, timeout=60)
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left to fetch
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        received = 0
    total = None if response.length is None else received + response.length
    if whole := re.search(r"/(\d+)$", response.headers.get("Content-Range", "")):
        total = int(whole[1])  # a server may send less than the rest
    with (
        response,
        part.open("ab" if received else "wb") as file,
        progress_bar(part.stem.lstrip("."), total, received, "B") as bar,
    ):
        while block := response.read1(1 << 20):
            received += file.write(block)
            bar.update(len(block))
    if total not in (None, received):
        raise ConnectionError(f"the connection ended after {received} of {total} bytes")
