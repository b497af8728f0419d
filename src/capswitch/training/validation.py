"""The scores by which training keeps its best weights."""

from functools import partial

from capswitch.data.batches import Split
from capswitch.decoding.captions import caption_split
from capswitch.decoding.sampling import greedy
from capswitch.metrics.cider_d import text_cider
from capswitch.models.captioner import Captioner

_BATCH_SIZE = 100


def greedy_scores(model: Captioner, split: Split, max_steps: int) -> dict[str, float]:
    """Return the CIDEr of the split's greedy captions, and how many distinct words they use."""
    batch_size = model.images_at_once(_BATCH_SIZE, split, 1, max_steps)
    captions = caption_split(model, split, partial(greedy, max_steps=max_steps), batch_size)
    references = [example.tokenized for example in split.examples]
    words = {word for caption in captions for word in caption.split()}
    return {"cider": text_cider(references, captions), "unique_1": len(words)}
