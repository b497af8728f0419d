"""A better start for short schedules."""

import torch

from capswitch.data.batches import Split
from capswitch.models.captioner import Captioner


@torch.no_grad()
def set_frequency_bias(model: Captioner, split: Split) -> None:
    """Start the classifier's bias at each word's log-frequency.

    From a flat bias, a small LSTM saturates its cells to learn the frequencies, and is slow after.
    """
    end = model.vocabulary.end
    captions = (caption for image in range(len(split)) for caption in split.encoded(image))
    tokens = torch.tensor([token for caption in captions for token in (*caption, end)])
    counts = tokens.bincount(minlength=len(model.vocabulary)).clamp(min=1)
    model.output.bias.copy_((counts / counts.sum()).log())
