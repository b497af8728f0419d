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
from capswitch.training.objective import Outcome, Setup
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import WeightedCider

# From (premise, hypothesis) pairs to the probability that each premise entails its hypothesis.
Entails = Callable[[Sequence[tuple[str, str]]], Sequence[float]]
_IMAGES_AT_ONCE = 8


def word_overlap(pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Return the share of each hypothesis's words that its premise has, without function words.

    This stands in for an NLI model. It is cubed, so that four fifths of them make an entailment.
    """
    probabilities = []
    for premise, hypothesis in pairs:
        premise_words = set(premise.split()) - BAD_ENDINGS
        hypothesis_words = set(hypothesis.split()) - BAD_ENDINGS
        share = len(premise_words & hypothesis_words) / max(1, len(hypothesis_words))
        probabilities.append(share**3)
    return probabilities


def write_entailments(
    examples: Sequence[Example], judge: Entails, path: Path, save_every_seconds: float
) -> None:
    """Write the probability that each reference entails each other one of its image.

    The table is [images, premise, hypothesis]. A large model takes hours, so a second call
    continues from the file.
    """
    counts = torch.tensor([len(example.tokenized) for example in examples])
    max_references = int(counts.max())
    entails = torch.zeros(len(examples), max_references, max_references)
    images_done = 0
    if path.exists():
        stored, notes = read_tensors(path, "entailment")
        entails = stored["entails"]
        images_done = notes["images"]

    def save() -> None:
        tensors = {"entails": entails, "counts": counts}
        write_tensors(path, "entailment", tensors, {"images": images_done})

    with (
        SavePoints(save_every_seconds) as save_points,
        progress_bar("entailment", len(examples), images_done, "image") as bar,
    ):
        while images_done < len(examples):
            images = range(images_done, min(images_done + _IMAGES_AT_ONCE, len(examples)))
            _fill_entailments(entails, examples, images, judge)
            images_done = images.stop
            bar.update(len(images))
            save_points.offer(save, force=images_done == len(examples))


def _fill_entailments(
    entails: Tensor, examples: Sequence[Example], images: range, judge: Entails
) -> None:
    """Judge every ordered pair of each of these images' references, into the table `entails`."""
    indices = []
    pairs = []
    for image in images:
        references = examples[image].tokenized
        for premise, hypothesis in permutations(range(len(references)), 2):
            indices.append((image, premise, hypothesis))
            pairs.append((references[premise], references[hypothesis]))
    if pairs:
        entails[torch.tensor(indices).unbind(1)] = torch.tensor(judge(pairs))


@objective(
    "nli", label="NLI", version=1, needs=("entailment",), pretraining=("ranked_ce", "ce_damping")
)
class Nli(SelfCritical):
    """SCST on CIDEr, with each reference weighted by its PageRank in the graph of entailments."""

    def __init__(
        self, setup: Setup, *, ce_damping: Fraction = 0.95, rl_damping: Fraction = 0.1
    ) -> None:
        stored = setup.entailment()
        entails = stored["entails"]
        counts = stored["counts"]
        weights = page_rank(entails, counts, rl_damping) * counts[:, None]  # their mean is 1
        super().__init__(WeightedCider(weights), **setup.rl)
        self.setup = setup
        self.ce_probabilities = page_rank(entails, counts, ce_damping)

    def ranked_ce(self) -> CrossEntropy:
        """Return the objective of the CE stage, which draws references by their PageRank."""
        return RankedCrossEntropy(self.ce_probabilities, **self.setup.ce)


def page_rank(entails: Tensor, counts: Tensor, damping: float) -> Tensor:
    """Return each reference's PageRank among its image's: [images, references], rows summing to 1.

    `entails` is [images, premise, hypothesis], and `counts` has each image's number of references.
    Where entailment runs one way only, an edge leads back to the premise, which says more.
    """
    max_references = entails.shape[1]
    mask = torch.arange(max_references) < counts[:, None]
    uniform = mask.double() / counts[:, None]
    is_one_way = (entails > 0.5) & (entails.mT < 0.5)
    edges = (entails * is_one_way).double()  # [images, to, from]
    outgoing = edges.sum(1, keepdim=True)
    transitions = torch.where(outgoing > 0, edges / outgoing, uniform[..., None])
    # Solve ranks = damping * transitions @ ranks + (1 - damping) * uniform.
    coefficients = torch.eye(max_references) - damping * transitions
    ranks: Tensor = torch.linalg.solve(coefficients, (1 - damping) * uniform)
    return (ranks * mask).float()


class RankedCrossEntropy(CrossEntropy):
    """Cross-entropy on references that are drawn with `probabilities`, [images, references]."""

    def __init__(self, probabilities: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.probabilities = probabilities

    def prepare(self, model: Captioner, batches: Batches) -> None:
        self.batches = batches

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        captions_per_image = len(batch.picks[0])
        probabilities = self.probabilities[batch.images]
        picks = probabilities.multinomial(captions_per_image, replacement=True).tolist()
        captions = self.batches.captions(batch.images, picks)
        return super().__call__(model, replace(batch, picks=picks, captions=captions))
