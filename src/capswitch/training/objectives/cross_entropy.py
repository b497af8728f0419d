"""Cross-entropy on the references, with label smoothing and scheduled sampling."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from capswitch.data.batches import Batch, ForcedCaptions, Split
from capswitch.decoding.decoder_state import DecoderState
from capswitch.decoding.sampling import draw
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Objective, Outcome


class CrossEntropy(Objective[Captioner]):
    """Teacher forcing, in which a growing share of the inputs may be the model's samples.

    The share rises by `sampling_increase` every `sampling_every` epochs, up to `sampling_max`.
    """

    def __init__(
        self,
        *,
        label_smoothing: float = 0.0,
        sampling_increase: float = 0.0,
        sampling_every: int = 5,
        sampling_max: float = 0.25,
    ) -> None:
        self.label_smoothing = label_smoothing
        self.sampling_increase = sampling_increase
        self.sampling_every = sampling_every
        self.sampling_max = sampling_max

    def sampling_share(self, epoch: int) -> float:
        """Return the share of inputs that scheduled sampling replaces in this epoch."""
        return min(self.sampling_increase * (epoch // self.sampling_every), self.sampling_max)

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        share = self.sampling_share(batch.epoch)
        captions = with_sampled_inputs(model, batch, share) if share else batch.captions
        hidden, captions = model.body.lesson(batch.regions, captions)
        if self.label_smoothing:
            logits = model.classifier(hidden)
            losses = smoothed_loss(logits, captions.targets, self.label_smoothing, "none")
        else:
            losses = model.classifier.nll(hidden, captions.targets)
        loss = self.reduce(losses, replace(batch, captions=captions))
        return Outcome(loss, {}, len(losses))

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        """Return the batch's loss, given that of each target: [targets] -> []."""
        return losses.mean()


def smoothed_loss(
    logits: Tensor, targets: Tensor, smoothing: float, reduction: str = "mean"
) -> Tensor:
    """Return the KL divergence from a target that spreads `smoothing` over the wrong words."""
    if not smoothing:
        return cross_entropy(logits, targets, reduction=reduction)
    vocabulary_size = logits.shape[-1]
    per_wrong_word = smoothing / (vocabulary_size - 1)
    # PyTorch spreads its share over all words, the right one too.
    over_all_words = per_wrong_word * vocabulary_size
    loss = cross_entropy(logits, targets, reduction=reduction, label_smoothing=over_all_words)
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(per_wrong_word)
    return loss - entropy


@torch.no_grad()
def with_sampled_inputs(model: Captioner, batch: Batch, share: float) -> ForcedCaptions:
    """Return the batch's captions, with that share of the inputs drawn from the model instead."""
    inputs = batch.captions.inputs.clone()
    state = DecoderState(model, batch.regions, None, width=inputs.shape[1])
    for step in range(1, inputs.shape[2]):
        replaced = torch.rand_like(state.tokens, dtype=torch.float32) < share
        state.tokens = torch.where(replaced, draw(state.advance()), inputs[..., step])
        inputs[..., step] = state.tokens
    # Mixed precision caches its casts, and those made here carry no gradient.
    torch.clear_autocast_cache()
    return batch.captions._replace(inputs=inputs)


@torch.no_grad()
def set_frequency_bias(model: Captioner, split: Split) -> None:
    """Start the classifier's bias at each word's log-frequency.

    From a flat bias, a small LSTM saturates its cells to learn the frequencies, and is slow after.
    """
    tokens = []
    for image in range(len(split)):
        for caption in split.encoded(image):
            tokens += [*caption, model.vocabulary.end]
    counts = torch.tensor(tokens).bincount(minlength=len(model.vocabulary)).clamp(min=1)
    model.output.bias.copy_((counts / counts.sum()).log())
