"""Batches are read one step early, and are the same for it."""

import threading
from contextlib import nullcontext

import pytest
import torch

from capswitch.core.read_ahead import ReadAhead
from capswitch.data.batches import Regions

from helpers import batches_of


@pytest.fixture
def early_reads(split, monkeypatch):
    """The ids of the images that another thread has read."""
    read, early = split.store.read, []

    def watched(image):
        if threading.current_thread() is not threading.main_thread():
            early.append(image)
        return read(image)

    monkeypatch.setattr(split.store, "read", watched)
    return early


def assert_holds(regions, split, images):
    features = [torch.from_numpy(split.store.features[split.store.rows[str(n)]]) for n in images]
    assert torch.equal(regions.features, torch.nn.utils.rnn.pad_sequence(features, True))
    assert regions.mask.sum(1).tolist() == [len(each) for each in features]


@pytest.mark.parametrize(("rank", "processes"), [(0, 1), (1, 2)])
def test_a_batch_is_the_same_in_a_run_as_after_a_resumption(split, early_reads, rank, processes):
    state, batches = torch.get_rng_state(), batches_of(split, batch_size=5)
    run = [batches.share(step, rank, processes) for step in range(9)]  # into a third epoch
    expected = [str(image) for batch in run[1:] for image in batch.images]
    assert early_reads[: len(expected)] == expected
    for step, batch in reversed(list(enumerate(run))):
        for other in (batches, batches_of(split, batch_size=5)):
            again = other.share(step, rank, processes)
            assert (again.images, again.picks) == (batch.images, batch.picks)
            assert_holds(again.regions, split, batch.images)
        assert_holds(batch.regions, split, batch.images)
    assert torch.equal(state, torch.get_rng_state())


def test_a_split_is_decoded_in_order_and_read_once(split, early_reads):
    parts = [range(7), range(7, 14), range(14, 16)]
    for regions, images in zip(split.in_order(7), parts, strict=True):
        assert_holds(regions, split, images)
    assert early_reads == [str(image) for image in range(7, 16)]


def test_a_fault_waits_for_its_own_batch():
    reader = ReadAhead(lambda number: 6 // number)
    assert [reader.get(1, 0), reader.get(2, 0)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        reader.get(0, None)


def test_a_batch_for_a_gpu_is_pinned_on_that_gpu(split, monkeypatch):
    empty, calls, gpu = torch.empty, [], torch.device("cuda", 1)

    def pinning(*shape, pin_memory=False, **options):
        calls.append(pin_memory)
        return empty(*shape, **options).fill_(torch.nan)

    monkeypatch.setattr(torch, "empty", pinning)
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext(calls.append(device)))
    regions = Regions.pad_on_host([split.store.read("0"), split.store.read("3")], gpu)
    assert calls == [gpu, True]
    assert_holds(regions, split, [0, 3])
