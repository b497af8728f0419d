"""Stage `states`: a chat model's hidden states for all training captions. Every grid reads them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.data.batches import Batch, Batches
from capswitch.data.features.extraction import store_resumably
from capswitch.data.features.store import FeatureStore, ImageFeatures, as_stored
from capswitch.models.foreign.chat import ChatCaptioner
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.task import Task

_IMAGES_AT_ONCE = 4


def run(task: Task) -> None:
    inputs = Inputs(task)
    model = inputs.model(ChatCaptioner, "rl")
    batches = inputs.single_captions("train", model, _IMAGES_AT_ONCE)
    split, places = batches.split, {image: n for n, image in enumerate(inputs.ids("train"))}

    def read(ids: Sequence[str]) -> Iterator[ImageFeatures]:
        images = [places[image] for image in ids]
        captions = batches.captions(
            images, [range(len(split.examples[n].tokenized)) for n in images]
        )
        hidden = model.body(split.regions(images), captions).to(model.chat.whole.dtype)
        for image, rows in zip(ids, hidden.split(captions.lengths.sum(1).tolist()), strict=True):
            yield ImageFeatures(image, as_stored(rows), np.zeros((len(rows), 4), np.float32))

    store, every = task.out / "features.h5", task.context.save_every_seconds
    store_resumably(list(places), read, store, {}, _IMAGES_AT_ONCE, every, task.job.id)


def stored_states(store: FeatureStore, batches: Batches) -> Callable[[Batch], Tensor]:
    """In place of the body: a batch's hidden states, [targets, hidden]."""

    def of_image(image: int, picks: list[int]) -> list[np.ndarray]:
        example, words = batches.split.examples[image], batches.split.vocabulary
        lengths = (len(words.encode(each, batches.max_words)) + 1 for each in example.tokenized)
        captions = np.split(store.read(example.id), list(accumulate(lengths)))
        return [captions[pick] for pick in picks]

    def states(batch: Batch) -> Tensor:
        rows = [n for pair in zip(batch.images, batch.picks, strict=True) for n in of_image(*pair)]
        return send(torch.from_numpy(np.concatenate(rows)), batches.split.device)

    return states
