"""For each image, how surely each of its references entails each other one."""

from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path

import torch

from capswitch.data.corpus import Example
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.interrupts import SavePoints
from capswitch.progress import progress_bar
from capswitch.tensor_files import read_tensors, write_tensors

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
