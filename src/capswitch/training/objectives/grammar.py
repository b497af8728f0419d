"""Teach a reward model to tell real captions from corrupted ones, and to keep matching images."""

import random
from collections.abc import Sequence

import torch
from torch.nn.functional import cross_entropy

from capswitch.core.devices import send
from capswitch.data.batches import Batch, Batches
from capswitch.models.matching.reward_model import RewardModel
from capswitch.training.objective import Objective, Outcome

_MOST = 3
CORRUPTIONS = ("repeat", "delete", "insert", "replace", "shuffle")


def corrupted(caption: str, kind: str, known: Sequence[str], chance: random.Random) -> str:
    words = caption.split()
    size = chance.randint(1, min(_MOST, len(words)))
    first = chance.randint(0, len(words) - size)
    if kind == "repeat":
        gram = words[first : first + size]
        for _ in range(chance.randint(1, _MOST)):
            place = chance.randint(0, len(words))
            words[place:place] = gram
    elif kind == "delete":
        del words[first : first + size]
    elif kind == "insert":
        for _ in range(size):
            words.insert(chance.randint(0, len(words)), chance.choice(known))
    elif kind == "replace":
        for place in chance.sample(range(len(words)), size):
            words[place] = chance.choice(known)
    else:
        chance.shuffle(words)
    return " ".join(words)


class Grammar(Objective[RewardModel]):
    def prepare(self, model: RewardModel, batches: Batches) -> None:
        self.split = batches.split

    def __call__(self, model: RewardModel, batch: Batch) -> Outcome:
        split, chance = self.split, random.Random(int(torch.randint(2**62, ())))
        picked = zip(batch.images, batch.picks, strict=True)
        real = [split.examples[image].tokenized[picks[0]] for image, picks in picked]
        known = " ".join(real).split()
        broken = [corrupted(text, chance.choice(CORRUPTIONS), known, chance) for text in real]
        embedded, verdicts = model([*real, *broken])
        scores = embedded[: len(real)] @ model.images(split, batch.images).T / model.temperature
        own = torch.arange(len(real), device=split.device)
        truth = send(torch.tensor([1, 0]).repeat_interleave(len(real)), split.device)
        matching = (cross_entropy(scores, own) + cross_entropy(scores.T, own)) / 2
        logged = {
            "grammar": (verdicts.argmax(1) == truth).float().mean(),
            "matching": (scores.argmax(1) == own).float().mean(),
        }
        return Outcome(matching + cross_entropy(verdicts, truth), logged)


@torch.no_grad()
def grammar_scores(model: RewardModel, batches: Batches) -> dict[str, float]:
    """The percentages of right verdicts and of right images, on the same corruptions each time."""
    objective = Grammar()
    objective.prepare(model, batches)
    torch.default_generator.manual_seed(0)
    logs = [objective(model, batches[step]).logged for step in range(batches.per_epoch)]
    means = {key: 100 * float(torch.stack([each[key] for each in logs]).mean()) for key in logs[0]}
    return {"mean": sum(means.values()) / len(means), **means}
