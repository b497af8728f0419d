"""What `run.py` compares with: the papers' procedures in plain PyTorch, on our models' weights."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_refs
from torch import Tensor, nn
from torch.nn import functional
from transformers import PegasusConfig, PegasusForConditionalGeneration


def with_plain_layers(model: Any) -> Any:
    """Our linear layers would lend a baseline their quicker products."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__ = nn.Linear
    return model


def att2in_states(body: Any, features: Tensor, inputs: Tensor) -> Tensor:
    """[captions, regions, values] and [captions, steps] -> [captions, steps, hidden]."""
    values = body.dropout(body.regions(features).relu())
    keys, size = body.key(values), body.hidden_size
    hidden = cell = values.new_zeros(len(values), size)
    states = []
    for tokens in inputs.T:
        scores = body.score(torch.tanh(keys + body.query(hidden)[:, None]))
        seen = torch.bmm(scores.softmax(1).mT, values)[:, 0]
        summed = body.from_word(body.dropout(body.words(tokens).relu())) + body.from_hidden(hidden)
        admit, retain, emit = summed[:, : 3 * size].sigmoid().chunk(3, 1)
        offers = summed[:, 3 * size :] + body.from_image(seen)
        cell = retain * cell + admit * torch.maximum(offers[:, :size], offers[:, size:])
        hidden = emit * cell.tanh()
        states.append(body.dropout(hidden))
    return torch.stack(states, 1)


def _attention(layer: Any, asking: Tensor, asked: Tensor, causal: bool = False) -> Tensor:
    parts = (layer.query(asking), layer.key(asked), layer.value(asked))
    heads = (each.unflatten(-1, (layer.heads, -1)).transpose(1, 2) for each in parts)
    dropout = layer.dropout * layer.training
    mixed = functional.scaled_dot_product_attention(*heads, dropout_p=dropout, is_causal=causal)
    return layer.output(mixed.transpose(1, 2).flatten(2))


def _feed(layer: Any, stream: Tensor) -> Tensor:
    inner = layer.dropout(layer.widen(layer.feed_norm(stream)).relu())
    return stream + layer.dropout(layer.narrow(inner))


def positions(count: int, size: int, device: torch.device) -> Tensor:
    rates = 10_000 ** (-torch.arange(0, size, 2, device=device) / size)
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def transformer_encode(body: Any, features: Tensor) -> Tensor:
    stream = body.region_dropout(body.regions(features).relu())
    for layer in body.encoder:
        normed = layer.own_norm(stream)
        stream = _feed(layer, stream + layer.dropout(_attention(layer.own, normed, normed)))
    return body.encoder_norm(stream)


def transformer_decode(body: Any, memory: Tensor, inputs: Tensor) -> Tensor:
    places = positions(inputs.shape[1], body.hidden_size, inputs.device)
    stream = body.dropout(body.words(inputs) * math.sqrt(body.hidden_size) + places)
    for layer in body.decoder:
        normed = layer.own_norm(stream)
        stream = stream + layer.dropout(_attention(layer.own, normed, normed, causal=True))
        stream = stream + layer.dropout(_attention(layer.cross, layer.cross_norm(stream), memory))
        stream = _feed(layer, stream)
    return body.decoder_norm(stream)


def transformer_states(body: Any, features: Tensor, inputs: Tensor) -> Tensor:
    return transformer_decode(body, transformer_encode(body, features), inputs)


class SeparateRun:
    """One cell of the grid by the authors' procedure. Padded targets are -100."""

    def __init__(self, model: Any, lr: float, beta_prime: float | None) -> None:
        self.model, self.beta_prime = model, beta_prime
        is_lstm = model.settings["architecture"] == "att2in"
        self.states = att2in_states if is_lstm else transformer_states
        self.head = nn.Linear(*model.output.weight.shape[::-1], device=model.output.weight.device)
        self.head.load_state_dict(model.output.state_dict())
        self.optimiser = torch.optim.Adam(self.head.parameters(), lr)

    def step(self, features: Tensor, inputs: Tensor, targets: Tensor) -> None:
        features = features.repeat_interleave(len(inputs) // len(features), 0)
        with torch.no_grad():
            hidden = self.states(self.model.body, features, inputs)
        logits = self.head(hidden)
        if self.beta_prime is not None:
            with torch.no_grad():
                frozen = self.model.output(self.states(self.model.body, features, inputs))
            logits = logits.add(frozen, alpha=self.beta_prime)
        self.optimiser.zero_grad()
        functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).backward()
        nn.utils.clip_grad_value_(self.head.parameters(), 0.1)
        self.optimiser.step()


class StringCider:
    """pycocoevalcap's scorer, with document frequencies fixed beforehand as a reward needs."""

    def __init__(self, corpus: Sequence[Sequence[str]]) -> None:
        self.frequencies: defaultdict[Any, float] = defaultdict(float)
        for references in corpus:
            for gram in {gram for counts in cook_refs(references) for gram in counts}:
                self.frequencies[gram] += 1
        fixed = property(lambda _: math.log(len(corpus)), lambda *_: None)
        self.scorer = type("Scorer", (CiderScorer,), {"ref_len": fixed})

    def __call__(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        scorer = self.scorer()
        for pair in zip(captions, references, strict=True):
            scorer += pair
        scorer.document_frequency = self.frequencies
        return scorer.compute_cider()


def as_strings(tokens: Tensor) -> list[str]:
    """Up to and with the end token, 0."""
    rows = ([*row, 0][: [*row, 0].index(0) + 1][: len(row)] for row in tokens.tolist())
    return [" ".join(map(str, row)) for row in rows]


def toolkit_rollout(
    model: Any, features: Tensor, width: int, steps: int, choose: Any
) -> tuple[Tensor, Tensor]:
    """Tokens and their log-probabilities. Each step decodes the whole prefix again."""
    memory = transformer_encode(model.body, features).repeat_interleave(width, 0)
    tokens = torch.zeros(len(memory), 1, dtype=torch.long, device=memory.device)
    live, chosen = torch.ones_like(tokens, dtype=torch.bool), []
    for _ in range(steps):
        hidden = transformer_decode(model.body, memory, tokens)[:, -1]
        log_probs = model.output(hidden).log_softmax(-1)
        following = choose(log_probs.detach()) * live
        chosen.append(log_probs.gather(1, following) * live)
        tokens, live = torch.cat([tokens, following], 1), following > 0
        if not live.any():
            break
    return tokens[:, 1:], torch.cat(chosen, 1)


def toolkit_scst_loss(
    model: Any, features: Tensor, references: Sequence[Sequence[str]], cider: StringCider
) -> tuple[Tensor, Tensor]:
    """The loss, and the five samples of each image."""
    training = model.training
    with torch.no_grad():
        greedy, _ = toolkit_rollout(model.eval(), features, 1, 20, lambda n: n.argmax(1, True))
    model.train(training)
    drawn, log_probs = toolkit_rollout(model, features, 5, 20, lambda n: n.exp().multinomial(1))
    truths = [*(each for each in references for _ in range(5)), *references]
    scores = log_probs.new_tensor(cider([*as_strings(drawn), *as_strings(greedy)], truths))
    advantages = scores[: len(drawn)] - scores[len(drawn) :].repeat_interleave(5)
    counted = len(drawn) + (drawn[:, :-1] > 0).sum()
    return -(advantages[:, None] * log_probs).sum() / counted, drawn


_PEGASUS_NAMES = {
    "own_norm": "self_attn_layer_norm",
    "cross_norm": "encoder_attn_layer_norm",
    "feed_norm": "final_layer_norm",
    "own": "self_attn",
    "cross": "encoder_attn",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": "out_proj",
    "widen": "fc1",
    "narrow": "fc2",
    "encoder": "encoder.layers",
    "decoder": "decoder.layers",
    "encoder_norm": "encoder.layer_norm",
    "decoder_norm": "decoder.layer_norm",
    "words": "decoder.embed_tokens",
}


@torch.no_grad()
def as_pegasus(model: Any) -> Any:
    """Our Transformer as a model of `transformers`. Pegasus has the same pre-norm layers."""
    body, (words, size) = model.body, model.output.weight.shape
    sizes = {"layers": len(body.encoder), "ffn_dim": body.encoder[0].widen.out_features}
    sizes["attention_heads"] = body.encoder[0].own.heads
    config = PegasusConfig(
        **{f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes},
        vocab_size=words,
        d_model=size,
        max_position_embeddings=64,
        activation_function="relu",
        scale_embedding=True,
        tie_word_embeddings=False,
        decoder_start_token_id=0,
        eos_token_id=0,
        pad_token_id=0,
        forced_eos_token_id=None,
    )
    theirs = PegasusForConditionalGeneration(config).to(model.output.weight.device).eval()
    for name, weight in body.named_parameters():
        if not name.startswith("regions"):
            own = ".".join(_PEGASUS_NAMES.get(part, part) for part in name.split("."))
            unbiased = math.sqrt((size - 1) / size) if name.endswith("norm.weight") else 1
            theirs.model.get_parameter(own).copy_(weight * unbiased)
    theirs.model.encoder.embed_positions.weight.zero_()
    theirs.model.decoder.embed_positions.weight.copy_(positions(64, size, torch.device("cpu")))
    theirs.lm_head.weight.copy_(model.output.weight)
    theirs.final_logits_bias.copy_(model.output.bias)
    return theirs
