"""What a metric may look at, besides the captions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from capswitch.data.batches import Split
from capswitch.models.retriever import Retriever

# One tokenized caption for each image of the split -> columns of the summary.
Scorer = Callable[[Sequence[str]], dict[str, float]]


@dataclass(frozen=True)
class Evaluation:
    split: Split
    retriever: Retriever
