"""Sort a user's inputs into the groups that are decoded together."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from capswitch.api.batches import Captioning, Shard, reading_threads
from capswitch.api.input_files import file_stamp
from capswitch.api.inputs import FeatureMaker, open_picture
from capswitch.core.errors import CapswitchError
from capswitch.data.images import open_small
from capswitch.decoding import look_alikes
from capswitch.decoding.look_alikes import ENCODER_SIDE, Group, LookAlikeEncoder, embed_regions
from capswitch.metrics.embedding_cache import SHARD_SIZE, MatrixCache, key_of

Embed = Callable[[Sequence[Any]], Tensor]


def group_inputs(
    captioning: Captioning, items: Sequence[Any], shard: Shard, cache_folder: Path | None = None
) -> list[Group]:
    """Return groups of look-alikes if the method needs those, or else each input alone.

    Embeddings of files are kept in the `cache_folder`, for other shards and for the next run.
    """
    if not captioning.needs_look_alikes or len(items) < 2:
        return [[index] for index in range(len(items))]
    return look_alikes.group_look_alikes(_embeddings(captioning, items, shard, cache_folder))


def _embeddings(
    captioning: Captioning, items: Sequence[Any], shard: Shard, cache_folder: Path | None
) -> Tensor:
    """Return [inputs, values]. An unreadable input gets a stand-in, and fails when captioned."""
    reader = captioning.readers[0]
    keys = [_key(item) if cache_folder else str(index) for index, item in enumerate(items)]
    by_key = {keys[index]: items[index] for index in _in_turn(len(items), shard)}
    with reading_threads(items) as threads:
        if isinstance(reader, FeatureMaker) and any(map(reader.is_features, items)):
            label = f"{reader.origin} {reader.size}"
            embed: Embed = partial(_embed_features, reader)
        else:
            label = f"{look_alikes.ENCODER} {ENCODER_SIDE}"
            # It is loaded once, and only if the cache lacks a picture.
            encoder = cache(partial(LookAlikeEncoder, captioning.device))
            embed = partial(_embed_pictures, encoder, threads)
        return MatrixCache.for_model(cache_folder, label).matrix(keys, by_key, embed, "look-alikes")


def _key(file: Path) -> str:
    return key_of(os.fsencode(f"{file.absolute()} {file_stamp(file)}"))


def _in_turn(count: int, shard: Shard) -> list[int]:
    """Return all places in the list, from where this shard starts, so that shards share the work.

    Only whole blocks are moved, which leaves each batch as it is.
    """
    blocks = count // SHARD_SIZE
    start = blocks * (shard.number - 1) // shard.total * SHARD_SIZE
    stop = blocks * SHARD_SIZE
    return [*range(start, stop), *range(start), *range(stop, count)]


def _embed_pictures(
    encoder: Callable[[], LookAlikeEncoder], threads: Executor, items: Sequence[Any]
) -> Tensor:
    return encoder()(threads.map(_small_picture, items))


def _small_picture(item: Any) -> Image.Image:
    try:
        return open_small(item, ENCODER_SIDE) if isinstance(item, Path) else open_picture(item)
    except CapswitchError:
        return Image.new("RGB", (ENCODER_SIDE, ENCODER_SIDE))


def _embed_features(reader: FeatureMaker, items: Sequence[Any]) -> Tensor:
    embeddings = torch.ones(len(items), reader.size)
    for row, item in enumerate(items):
        with suppress(CapswitchError, OSError):
            embeddings[row] = embed_regions(reader([item]))[0]
    return embeddings
