"""Bounds on users' files. They lie above any real data, and turn a hang into a refusal."""

import os
import zipfile
from pathlib import Path

from capswitch.core.errors import CapswitchError

MAX_PIXELS = 250_000_000  # the largest phone cameras have 200 million
MAX_CAPTION_CHARACTERS = 20_000
MAX_JSON_DEPTH = 64
# An archive is refused only past both.
MAX_EXPANSION = 100
FREE_EXPANSION_BYTES = 256 << 20


def check_expansion(archive: zipfile.ZipFile, source: Path | str) -> None:
    """Stop if an archive would expand too far. zipfile holds each member to its stated size."""
    members = archive.infolist()
    packed = sum(member.compress_size for member in members)
    if archive.fp:  # members that overlap would count the same bytes again
        file_size = archive.fp.seek(0, os.SEEK_END)
        packed = min(packed, file_size)
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise CapswitchError(
            f"{source} would expand from {packed:,} to {unpacked:,} bytes, past the limit of "
            f"{MAX_EXPANSION} times. If it is genuine, save it again without compression."
        )
