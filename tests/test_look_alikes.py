import numpy as np
import pytest
import torch
from PIL import Image

from capswitch.decoding import look_alikes
from capswitch.decoding.look_alikes import LookAlikeEncoder, batches_of_groups, group_look_alikes

from helpers import CPU


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_planted_groups_are_found_in_any_blocks(monkeypatch):
    kinds = random(600).argsort() % 120
    embeddings = random(120, 16, seed=1)[kinds] + 0.05 * random(600, 16, seed=2)
    expected = sorted((kinds == kind).nonzero()[:, 0].tolist() for kind in range(120))
    assert group_look_alikes(embeddings, 5) == expected
    monkeypatch.setattr(look_alikes, "_BLOCK_VALUES", 600 * 7)
    assert group_look_alikes(embeddings, 5) == expected


@pytest.mark.parametrize("count", [0, 1, 2, 6, 203])
def test_every_picture_is_in_one_group_and_hardly_any_is_alone(count):
    groups = group_look_alikes(random(count, 8), 5)
    assert sorted(picture for group in groups for picture in group) == list(range(count))
    assert all(1 <= len(group) <= 5 for group in groups)
    assert sum(len(group) == 1 for group in groups) <= 1


def test_copies_never_share_a_group(monkeypatch):
    monkeypatch.setattr(look_alikes, "_BLOCK_VALUES", 200)
    originals = torch.tensor([*range(10), *range(10), *[0] * 20])
    embeddings = random(10, 8)[originals] + 1e-5 * random(40, 8, seed=1)  # as rounding would
    groups = group_look_alikes(embeddings, 5)
    assert all(len(set(originals[group].tolist())) == len(group) for group in groups)
    # The second copies have the look-alikes of the first, and so their captions.
    firsts = [group for group in groups if group[0] < 10]
    assert all([picture + 10 for picture in group] in groups for group in firsts)


def test_batches_hold_whole_groups():
    groups = [[0, 1, 2], [3], [4, 5, 6, 7, 8], [9, 10]]
    assert list(batches_of_groups(groups, 4)) == [groups[:2], groups[2:3], groups[3:]]


def test_pictures_are_grouped_by_their_looks(monkeypatch):
    monkeypatch.setattr(look_alikes, "ENCODER", "pixels")
    colours = np.array([[200, 0, 0], [0, 0, 200], [180, 40, 0], [0, 40, 220]], dtype=np.uint8)
    pictures = [Image.fromarray(colour[None, None]).resize((30, 20)) for colour in colours]
    assert group_look_alikes(LookAlikeEncoder(CPU)(pictures), 2) == [[0, 2], [1, 3]]
