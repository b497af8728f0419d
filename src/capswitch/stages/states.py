"""Stage `states`: store a chat model's hidden states for all training captions.

Fine-tuning changes only the classifier, so it reads these instead of running the model again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from capswitch.config.job_params import (
    WordLimit,
)
from capswitch.config.schema import Section
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import (
    Components,
    body,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

if TYPE_CHECKING:
    from torch import Tensor

    from capswitch.data.batches import Batch, Batches
    from capswitch.data.features.store import FeatureStore

VERSION = 1
_IMAGES_AT_ONCE = 4


class Params(Section):
    model: str
    vocabulary: WordLimit


def select(study: Study, run: RunId) -> Params:
    return Params(model=run.model, vocabulary=study.word_limit)


def components(params: Params, lineage: Lineage) -> Components:
    return body(params.model)


def run(params: Params, task: Task) -> None:
    """Write features.h5, with each image's hidden states in place of its regions."""
    from capswitch.data.features.extraction import store_resumably
    from capswitch.data.features.store import ImageFeatures, as_stored
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.inputs import Inputs

    inputs = Inputs(task)
    model = inputs.model(Captioner, "rl")
    batches = inputs.single_captions("train", model, _IMAGES_AT_ONCE, params.vocabulary.max_words)
    split = batches.split
    index_of = {image: index for index, image in enumerate(inputs.ids("train"))}

    def compute(ids: Sequence[str]) -> Iterator[ImageFeatures]:
        """Yield each image's states, those of all its captions in one [targets, hidden] array."""
        indices = [index_of[image] for image in ids]
        all_captions = [range(len(split.examples[index].tokenized)) for index in indices]
        captions = batches.captions(indices, all_captions)
        hidden = model.body(split.regions(indices), captions).to(model.output.weight.dtype)
        for image, rows in zip(ids, hidden.split(captions.lengths.sum(1).tolist()), strict=True):
            # The store expects a box for each row, and states have none.
            yield ImageFeatures(image, as_stored(rows), np.zeros((len(rows), 4), np.float32))

    store, save_every = task.out / "features.h5", task.context.save_every_seconds
    width = max(len(example.tokenized) for example in split.examples)
    at_once = model.images_at_once(_IMAGES_AT_ONCE, split, width, batches.max_words)
    store_resumably(list(index_of), compute, store, {}, at_once, save_every, task.job.id)


def stored_states(store: FeatureStore, batches: Batches) -> Callable[[Batch], Tensor]:
    """Return a function that reads a batch's hidden states, so that the model need not run.

    They are [targets, hidden], with a row for each token that is to be predicted.
    """
    import torch

    from capswitch.core.devices import to_device

    split = batches.split

    def states_by_caption(image: int) -> list[np.ndarray]:
        """Return the image's stored states, split into an array for each of its captions."""
        example = split.examples[image]
        lengths = (
            len(split.vocabulary.encode(caption, batches.max_words)) + 1  # with the end token
            for caption in example.tokenized
        )
        return np.split(store.read(example.id), list(accumulate(lengths)))

    def states(batch: Batch) -> Tensor:
        rows: list[np.ndarray] = []
        for image, picks in zip(batch.images, batch.picks, strict=True):
            by_caption = states_by_caption(image)
            rows += (by_caption[pick] for pick in picks)
        return to_device(torch.from_numpy(np.concatenate(rows)), split.device)

    return states
