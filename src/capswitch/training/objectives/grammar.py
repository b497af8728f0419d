"""Teach a reward model to tell real captions from corrupted ones, and to keep matching images."""

import random
from collections.abc import Sequence

import torch
from torch.nn.functional import cross_entropy

from capswitch.core.devices import to_device
from capswitch.data.batches import Batch, Batches
from capswitch.models.matching.reward_model import RewardModel
from capswitch.training.objective import Objective, Outcome

CORRUPTIONS = ("repeat", "delete", "insert", "replace", "shuffle")
_MAX_WORDS = 3  # that one corruption touches
_MAX_REPEATS = 3


def corrupted(caption: str, kind: str, word_pool: Sequence[str], rng: random.Random) -> str:
    """Return the caption with one of the `CORRUPTIONS`. New words come from `word_pool`."""
    words = caption.split()
    count = rng.randint(1, min(_MAX_WORDS, len(words)))
    start = rng.randint(0, len(words) - count)
    if kind == "repeat":
        ngram = words[start : start + count]
        for _ in range(rng.randint(1, _MAX_REPEATS)):
            position = rng.randint(0, len(words))
            words[position:position] = ngram
    elif kind == "delete":
        del words[start : start + count]
    elif kind == "insert":
        for _ in range(count):
            position = rng.randint(0, len(words))
            words.insert(position, rng.choice(word_pool))
    elif kind == "replace":
        for position in rng.sample(range(len(words)), count):
            words[position] = rng.choice(word_pool)
    else:
        rng.shuffle(words)
    return " ".join(words)


class Grammar(Objective[RewardModel]):
    """Cross-entropy on real against corrupted captions, plus the real ones' contrastive loss."""

    def prepare(self, model: RewardModel, batches: Batches) -> None:
        self.split = batches.split

    def __call__(self, model: RewardModel, batch: Batch) -> Outcome:
        split = self.split
        # Seeded from PyTorch, so that the step fixes these draws too.
        rng = random.Random(int(torch.randint(2**62, ())))
        real = [
            split.examples[image].tokenized[picks[0]]
            for image, picks in zip(batch.images, batch.picks, strict=True)
        ]
        word_pool = " ".join(real).split()
        broken = [corrupted(text, rng.choice(CORRUPTIONS), word_pool, rng) for text in real]
        embeddings, grammar_logits = model([*real, *broken])

        image_embeddings = model.images(split, batch.images)
        matching_logits = embeddings[: len(real)] @ image_embeddings.T / model.temperature
        matching_labels = torch.arange(len(real), device=split.device)
        caption_to_image = cross_entropy(matching_logits, matching_labels)
        image_to_caption = cross_entropy(matching_logits.T, matching_labels)
        matching_loss = (caption_to_image + image_to_caption) / 2

        is_real = to_device(torch.tensor([1, 0]).repeat_interleave(len(real)), split.device)
        grammar_loss = cross_entropy(grammar_logits, is_real)
        accuracies = {
            "grammar": (grammar_logits.argmax(1) == is_real).float().mean(),
            "matching": (matching_logits.argmax(1) == matching_labels).float().mean(),
        }
        return Outcome(matching_loss + grammar_loss, accuracies)


@torch.no_grad()
def grammar_scores(model: RewardModel, batches: Batches) -> dict[str, float]:
    """Return the accuracies of grammar and of matching in percent, with their mean first."""
    objective = Grammar()
    objective.prepare(model, batches)
    torch.default_generator.manual_seed(0)  # the same corruptions at every validation
    by_batch = [objective(model, batches[step]).logged for step in range(batches.per_epoch)]
    percentages = {}
    for name in by_batch[0]:
        accuracies = torch.stack([logged[name] for logged in by_batch])
        percentages[name] = 100 * float(accuracies.mean())
    return {"mean": sum(percentages.values()) / len(percentages), **percentages}
