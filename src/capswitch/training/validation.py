"""The scores by which training keeps its best weights."""

from functools import partial

import torch

from capswitch.data.batches import Batches, Split
from capswitch.decoding.captions import caption_split
from capswitch.decoding.sampling import greedy
from capswitch.metrics.cider_d import text_cider
from capswitch.models.captioner import Captioner
from capswitch.training.self_critical import SelfCritical

_BATCH_SIZE = 100


def greedy_scores(model: Captioner, split: Split, max_steps: int) -> dict[str, float]:
    captions = caption_split(model, split, partial(greedy, max_steps=max_steps), _BATCH_SIZE)
    return {
        "cider": text_cider([example.tokenized for example in split.examples], captions),
        "unique_1": len({word for caption in captions for word in caption.split()}),
    }


@torch.no_grad()
def greedy_reward(objective: SelfCritical, batches: Batches, model: Captioner) -> float:
    """The mean over the batches' split, times 100. The objective is prepared for that split."""
    rewards = [
        objective.reward(objective.greedy_captions(model, batch.regions), batch)
        for batch in (batches[step] for step in range(batches.per_epoch))
    ]
    return 100 * float(torch.cat(rewards).mean())
