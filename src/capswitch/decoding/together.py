"""Caption a split with many classifiers on one body, which share all the work that they can."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from capswitch.core.cpu_tuning.packing import fixed_weights
from capswitch.core.progress import progress_bar
from capswitch.data.batches import Regions, Split
from capswitch.decoding.captions import decoded_texts
from capswitch.decoding.decoder_state import Decoded, encoded_once
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


@dataclass
class Searched:
    """What one classifier gave."""

    captions: list[str]  # in the split's order
    seconds: float = 0.0  # as it would have taken alone: the shared work counts in full


@torch.no_grad()
def caption_together(
    model: Captioner,
    classifiers: Sequence[Classifier],
    split: Split,
    search: Callable[..., Decoded],
    batch_size: int,
    label: str = "",
) -> list[Searched]:
    """Return each classifier's captions. A batch is read and encoded once, for all of them.

    `search` is a decoder with its options. It must draw no random numbers, as the images come in
    another order than the split's. `label` names the job in messages.
    """
    model.eval()
    results = [Searched([""] * len(split)) for _ in classifiers]
    stopwatch = _Stopwatch(split.device)
    with fixed_weights(), progress_bar(label, len(split), unit="image") as bar:
        for images, regions in _batches_by_size(split, batch_size):
            with encoded_once(model.body, regions):
                shared_seconds = stopwatch.lap()
                for (weight, bias), result in zip(classifiers, results, strict=True):
                    # A packed copy lives as long as its tensor, so this one's goes after its turn.
                    decoded = search(model, regions, classifier=Classifier(weight.detach(), bias))
                    for image, captions in zip(images, decoded_texts(model, decoded), strict=True):
                        result.captions[image] = captions[0]
                    result.seconds += shared_seconds + stopwatch.lap()
            bar.update(len(images))
    return results


def _batches_by_size(split: Split, batch_size: int) -> Iterator[tuple[list[int], Regions]]:
    """Yield batches that need little padding, each with its images' indices in the split.

    Images with the most regions come first, so that a lack of memory shows at once.
    """
    rows = [split.store.rows[example.id] for example in split.examples]
    region_counts = [row.stop - row.start for row in rows]
    order = sorted(range(len(split)), key=region_counts.__getitem__, reverse=True)
    examples = [split.examples[image] for image in order]
    by_size = Split(examples, split.store, split.vocabulary, split.device)
    for number, regions in enumerate(by_size.in_order(batch_size)):
        yield order[number * batch_size : (number + 1) * batch_size], regions


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.last = time.monotonic()

    def lap(self) -> float:
        """Wait for the device's queued work, and return the seconds since the last lap."""
        torch.get_device_module(self.device).synchronize()
        previous, self.last = self.last, time.monotonic()
        return self.last - previous
