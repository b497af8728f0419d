"""Sort pictures into small groups of look-alikes, for `contrastive` decoding."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from capswitch.data.batches import Regions
from capswitch.data.features.backbone import Backbone, backbone_class
from capswitch.decoding.beam import topk_by_blocks

Group = list[int]  # pictures, by their rows in the embeddings

GROUP_SIZE = 5
ENCODER = "facebook/dinov2-small"  # no relative of the judge, whose scores that would flatter
ENCODER_SIDE = 112  # half its usual side, at a quarter of the cost
_COPY_COSINE = 0.9999  # the embeddings of two copies differ only by rounding
_NEIGHBOURS = 8
_ROUNDS = 4
_BLOCK_VALUES = 2**23  # the most cosines that are held at once


class LookAlikeEncoder:
    """Embeds pictures with a small model, in float32, so that copies get equal embeddings."""

    def __init__(self, device: torch.device) -> None:
        build = backbone_class(ENCODER)
        self.backbone: Backbone = build(ENCODER, ENCODER_SIDE, 1, device, "float32")

    def __call__(self, pictures: Iterable[Image.Image]) -> Tensor:
        """Return [pictures, values] on the CPU, for one batch of RGB pictures."""
        regions = self.backbone([self.backbone.prepare(picture) for picture in pictures])
        return regions[:, 0].cpu().clone()  # the first region is the whole picture


def embed_regions(regions: Regions) -> Tensor:
    """Return [images, values] on the CPU, for images of which only the features are at hand."""
    return regions.mean(regions.features).cpu()


def group_look_alikes(embeddings: Tensor, size: int = GROUP_SIZE) -> list[Group]:
    """Return disjoint groups of at most `size` similar pictures, which hold every picture.

    Each group is sorted, and so is the list. Copies of a picture never share a group: all first
    copies are grouped among themselves, then all second copies, and so on.
    """
    vectors = normalize(embeddings.float(), dim=1)
    del embeddings  # frees them, unless the caller keeps them
    by_copy_number: dict[int, list[int]] = {}
    for picture, number in enumerate(_count_earlier_copies(vectors)):
        by_copy_number.setdefault(number, []).append(picture)
    groups = []
    for pictures in by_copy_number.values():
        groups += _group_distinct(vectors, pictures, size)
    return sorted(sorted(group) for group in groups)


def batches_of_groups(groups: Iterable[Group], batch_size: int) -> Iterator[list[Group]]:
    """Yield the groups in order, in batches of at most `batch_size` pictures, or of one group."""
    batch: list[Group] = []
    for group in groups:
        if batch and sum(map(len, batch)) + len(group) > batch_size:
            yield batch
            batch = []
        batch.append(group)
    if batch:
        yield batch


def _row_blocks(count: int) -> Iterator[slice]:
    """Yield the rows of a [count, count] matrix in blocks that are small enough to hold."""
    rows = max(1, _BLOCK_VALUES // max(1, count))
    return (slice(first, first + rows) for first in range(0, count, rows))


def _count_earlier_copies(vectors: Tensor) -> list[int]:
    """Return for each unit vector how many of those before it are equal to it."""
    counts = []
    for rows in _row_blocks(len(vectors)):
        is_copy = vectors[rows] @ vectors[: rows.stop].T >= _COPY_COSINE
        counts += is_copy.tril_(rows.start - 1).count_nonzero(1).tolist()
    return counts


def _group_distinct(vectors: Tensor, pictures: Sequence[int], size: int) -> list[Group]:
    """Join the closest pictures first. Later rounds join the groups that still have room."""
    full: list[Group] = []
    with_room = [[picture] for picture in pictures]
    for _ in range(_ROUNDS):
        if len(with_room) < 2:
            break
        centres = vectors.new_empty(len(with_room), vectors.shape[1])
        for centre, group in zip(centres, with_room, strict=True):
            centre.copy_(normalize(vectors[group].sum(0), dim=0))
        joined = _join(with_room, _closest_pairs(centres), size)
        del centre, centres  # before the next round's are made
        full += [group for group in joined if len(group) == size]
        with_room = [group for group in joined if len(group) < size]
    return full + with_room


def _closest_pairs(vectors: Tensor) -> Iterator[tuple[int, int]]:
    """Yield each unit vector's row with that of each near neighbour, the closest pairs first."""
    count = min(_NEIGHBOURS, len(vectors) - 1)
    cosines = vectors.new_empty(len(vectors), count)
    neighbours = torch.empty_like(cosines, dtype=torch.long)
    for rows in _row_blocks(len(vectors)):
        block = vectors[rows] @ vectors.T
        block.diagonal(rows.start).fill_(-torch.inf)  # none is its own neighbour
        cosines[rows], neighbours[rows] = topk_by_blocks(block, count)
    order = cosines.flatten().argsort(descending=True, stable=True)
    firsts, seconds = order // count, neighbours.flatten()[order]
    return zip(firsts.cpu().numpy(), seconds.cpu().numpy(), strict=True)


def _join(groups: Sequence[Group], pairs: Iterable[tuple[int, int]], size: int) -> list[Group]:
    """Return the groups after joining each pair of them in turn, unless that would pass `size`."""
    parts = {index: [index] for index in range(len(groups))}  # of each joined group
    owners = list(range(len(groups)))  # each group's key in `parts`
    for first, second in pairs:
        kept, absorbed = owners[first], owners[second]
        joined = parts[kept] + parts[absorbed]
        if kept != absorbed and sum(len(groups[part]) for part in joined) <= size:
            parts[kept] = joined
            for part in parts.pop(absorbed):
                owners[part] = kept
    return [[picture for part in joined for picture in groups[part]] for joined in parts.values()]
