"""NLI (Shi et al. 2021): references that entail the others count for more."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capswitch.core.interrupts import SavePoints
from capswitch.core.param_types import Fraction
from capswitch.core.progress import progress_bar
from capswitch.core.registry import objective
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.batches import Batch, Batches
from capswitch.data.corpus import Example
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.models.captioner import Captioner
from capswitch.training.files import AID
from capswitch.training.objective import Outcome, Setup
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import WeightedCider

# (premise, hypothesis) pairs -> probabilities
Entails = Callable[[Sequence[tuple[str, str]]], Sequence[float]]
_IMAGES_AT_ONCE = 8


def word_overlap(pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Our stand-in, which needs no model: the share of the hypothesis's words in the premise.

    It is cubed, so that four fifths of them make an entailment.
    """
    words = ([set(text.split()) - BAD_ENDINGS for text in pair] for pair in pairs)
    return [(len(said & implied) / max(1, len(implied))) ** 3 for said, implied in words]


def write_entailments(
    examples: Sequence[Example], judge: Entails, path: Path, save_every_seconds: float
) -> None:
    """A large model takes hours, so a second call continues from the file."""
    counts = torch.tensor([len(example.tokenized) for example in examples])
    entails, done = torch.zeros(len(examples), int(counts.max()), int(counts.max())), 0
    if path.exists():
        stored, notes = read_tensors(path, "entailment")
        entails, done = stored["entails"], notes["images"]

    def save() -> None:
        write_tensors(path, "entailment", {"entails": entails, "counts": counts}, {"images": done})

    with (
        SavePoints(save_every_seconds) as save_points,
        progress_bar("entailment", len(examples), done, "image") as bar,
    ):
        while done < len(examples):
            images = range(done, min(done + _IMAGES_AT_ONCE, len(examples)))
            places = [(n, *pair) for n in images for pair in permutations(range(counts[n]), 2)]
            pairs = [(examples[n].tokenized[a], examples[n].tokenized[b]) for n, a, b in places]
            if pairs:
                entails[tuple(torch.tensor(places).T)] = torch.tensor(judge(pairs))
            done = images.stop
            bar.update(len(images))
            save_points.offer(save, force=done == len(examples))


@objective(
    "nli", label="NLI", version=1, needs=("entailment",), pretraining=("ranked_ce", "ce_damping")
)
class Nli(SelfCritical):
    def __init__(
        self, setup: Setup, *, ce_damping: Fraction = 0.95, rl_damping: Fraction = 0.1
    ) -> None:
        stored, _ = read_tensors(setup.aids["entailment"] / AID, "entailment")
        entails, counts = stored["entails"], stored["counts"]
        weights = page_rank(entails, counts, rl_damping) * counts[:, None]
        super().__init__(WeightedCider(weights), **setup.rl)
        self.setup, self.chances = setup, page_rank(entails, counts, ce_damping)

    def ranked_ce(self) -> CrossEntropy:
        return RankedCrossEntropy(self.chances, **self.setup.ce)


def page_rank(entails: Tensor, counts: Tensor, damping: float) -> Tensor:
    """From [images, premise, hypothesis] to each reference's share, [images, references].

    Where entailment runs one way only, an edge leads back to the premise, which says more.
    """
    real = torch.arange(entails.shape[1]) < counts[:, None]
    even = real.double() / counts[:, None]
    edges = (entails * ((entails > 0.5) & (entails.mT < 0.5))).double()  # [images, to, from]
    leaving = edges.sum(1, keepdim=True)
    moves = torch.where(leaving > 0, edges / leaving, even[..., None])
    system = torch.eye(entails.shape[1]) - damping * moves
    shares: Tensor = torch.linalg.solve(system, (1 - damping) * even)
    return (shares * real).float()


class RankedCrossEntropy(CrossEntropy):
    """Draws each image's captions by their rank, with replacement."""

    def __init__(self, chances: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.chances = chances

    def prepare(self, model: Captioner, batches: Batches) -> None:
        self.batches = batches

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        picks = self.chances[batch.images].multinomial(len(batch.picks[0]), True).tolist()
        captions = self.batches.captions(batch.images, picks)
        return super().__call__(model, replace(batch, picks=picks, captions=captions))
