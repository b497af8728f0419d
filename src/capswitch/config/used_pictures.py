"""Which of a user's pictures a study reads, and so which of them planning must hash."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capswitch.config import job_params, schema
from capswitch.config.locations import content_digest
from capswitch.core.digests import Digests, digest_of
from capswitch.core.files import write_json
from capswitch.data.names import Names
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source

_CACHE = Path(".capswitch/used_pictures.json")


class UsedPictures(NamedTuple):
    files: list[str]  # below the root of the images
    images: int  # in the data set, also those whose picture is not read


def reading_of(data: schema.Data | job_params.Data) -> Reading:
    """Return the choices with which the study's captions are read."""
    choices = data.pick(["encoding", "separator", "sheet", "skip_faulty"])
    return Reading(data.columns.model_dump(), **choices)


def used_pictures(
    source: Source, data: schema.Data | job_params.Data, digests: Digests
) -> UsedPictures:
    """Return all pictures, or without `data.training_pictures` those outside the training split.

    Finding those takes reading the captions, which is slow for COCO, so the answer is cached.
    """
    files = source.image_files()
    if data.training_pictures:
        return UsedPictures(files, len(files))
    choices = data.model_dump(include={"columns", "encoding", "separator", "sheet", "skip_faulty"})
    question = digest_of([content_digest(source, digests, ()), files, choices])
    with suppress(OSError, ValueError, TypeError, KeyError):
        return UsedPictures(*json.loads(_CACHE.read_bytes())[question])
    used = _outside_training(source, Names(files), reading_of(data))
    with suppress(OSError):  # only a cache
        write_json(_CACHE, {question: used}, indent=None)
    return used


def _outside_training(source: Source, names: Names, reading: Reading) -> UsedPictures:
    reading.is_image = lambda cell: bool(names.find(cell))
    entries = source.entries(reading)
    held_out = (entry for entry in entries if entry.split != "train")
    files = {file for entry in held_out for file in names.find(entry.file, entry.folder)}
    return UsedPictures(sorted(files), len({entry.file for entry in entries}))
