"""Computations that are quicker on a CPU when written out. Each starts with its plain form."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

from capswitch.core.cpu_tuning import applies_in_float32, applies_to
from capswitch.core.cpu_tuning.layers import gathered_gradients, linear
from capswitch.core.cpu_tuning.products import product
from capswitch.core.devices import to_device

_CACHED_VALUES = 2**18  # a megabyte, which a CPU's caches hold


def lstm_step(
    lstm: nn.LSTMCell, inputs: list[Tensor], hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the next hidden and cell state. The inputs, [images, width, any], are concatenated."""
    joined = torch.cat(inputs, dim=-1)
    if not applies_to(joined):
        flat_state = (hidden.flatten(0, 1), cell.flatten(0, 1))
        next_hidden, next_cell = lstm(joined.flatten(0, 1), flat_state)
        return next_hidden.view_as(hidden), next_cell.view_as(cell)

    # Written out, so that its products go through `linear`.
    gates = linear(joined, lstm.weight_ih, lstm.bias_ih)
    gates = gates + linear(hidden, lstm.weight_hh, lstm.bias_hh)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def summed_gru_states(gru: nn.GRU, inputs: Tensor, lengths: Tensor) -> Tensor:
    """Return the sum of each sequence's states: [sequences, steps, size] -> [sequences, size].

    The GRU has one layer and one direction.
    """
    if not applies_in_float32(inputs):
        mask = to_device(torch.arange(inputs.shape[1]) < lengths[:, None], inputs.device)
        outputs: Tensor = gru(inputs)[0]
        return (outputs.float() * mask[..., None]).sum(1)

    # Written out, so that it skips the padding, and its products go through `linear`.
    weight_ih, weight_hh, bias_ih, bias_hh = gru.parameters()
    packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
    assert packed.sorted_indices is not None
    batch_sizes = packed.batch_sizes.tolist()
    split_sizes = [2 * gru.hidden_size, gru.hidden_size]
    zeros = inputs.new_zeros(len(inputs), gru.hidden_size)
    hidden = zeros
    states = []
    with gathered_gradients():
        for from_input in linear(packed.data, weight_ih, bias_ih).split(batch_sizes):
            hidden = hidden[: len(from_input)]
            gates_i, candidate_i = from_input.split(split_sizes, -1)
            gates_h, candidate_h = linear(hidden, weight_hh, bias_hh).split(split_sizes, -1)
            reset_gate, update_gate = (gates_i + gates_h).sigmoid().chunk(2, -1)
            candidate = (candidate_i + reset_gate * candidate_h).tanh()
            hidden = candidate.lerp(hidden, update_gate)
            states.append(hidden)
    sequence_of_state = torch.cat([packed.sorted_indices[:size] for size in batch_sizes])
    return zeros.index_add(0, sequence_of_state, torch.cat(states))


def additive_scores(score: nn.Linear, keys: Tensor, queries: Tensor) -> Tensor:
    """Return score(tanh(key + query)), up to a constant that a softmax ignores.

    [images, regions, size] and [images, width, size] -> [images, width, regions].
    """
    keys, queries = keys[:, None], queries[:, :, None]
    if not applies_in_float32(keys):
        scores: Tensor = score((keys + queries).tanh_()).squeeze(-1)
        return scores

    # tanh(x) is 2 sigmoid(2x) - 1, and MKL's tanh is slow on AMD's processors.
    if torch.is_grad_enabled():
        scores = score((keys + queries).mul_(2).sigmoid_())
    else:
        # The sums are a step's largest tensor. Those of a few images stay in the cache.
        images = max(1, _CACHED_VALUES // (queries.shape[1] * keys.shape[2:].numel()))
        parts = zip(keys.split(images), (2 * queries).split(images), strict=True)
        scores = torch.cat([score(query.add(key, alpha=2).sigmoid_()) for key, query in parts])
    return 2 * scores.squeeze(-1)


def linear_cross_entropy(hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Return each target's cross-entropy under a linear layer: [targets, size] -> [targets]."""
    if not applies_in_float32(weight):
        logits = functional.linear(hidden, weight, bias).float()
        return functional.cross_entropy(logits, targets, reduction="none")

    nll: Tensor = _LinearCrossEntropy.apply(hidden, weight, bias, targets)  # type: ignore[no-untyped-call]
    return nll


class _LinearCrossEntropy(Function):
    """One tensor holds the logits, and then their gradient. Autograd would make four."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        logits = product(hidden, weight.T, bias)
        log_probs = torch.log_softmax(logits, -1, out=logits)
        target_index = targets[:, None]
        nll = -log_probs.gather(1, target_index)
        # The probabilities, less 1 at the target.
        grad_logits = log_probs.exp_().scatter_(1, target_index, torch.expm1(-nll))
        ctx.save_for_backward(hidden, weight, grad_logits)
        return nll.flatten().clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_nll: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        hidden, weight, grad_logits = ctx.saved_tensors
        grad_hidden = product(grad_logits, weight).mul_(grad_nll[:, None])
        grad_weight = product(grad_logits.T, hidden * grad_nll[:, None])
        grad_bias = grad_nll @ grad_logits
        return grad_hidden, grad_weight, grad_bias, None
