"""Find captions whose CIDEr is decided by their length, and not by what they say.

CIDEr-D multiplies the similarity of a caption and a reference by a Gaussian of the difference in
their lengths. A paragraph against one-line references therefore scores 0, however right it is.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median_low

from capswitch.metrics.evaluation import Evaluation, System

_SIGMA = 6.0  # CIDEr-D's, in tokens
# Against references of ten words, captions fall below this share from about 22 words on.
_LEAST_SHARE = 0.25
# The last two are computed from set CIDEr.
_SET_COLUMNS = ("set_cider", "human_distance", "rho")
Lengths = Sequence[Sequence[int]]  # in tokens, by image


def columns_decided_by_length(evaluation: Evaluation, system: System) -> dict[str, str]:
    """Return a sentence with the cause for each column that the length penalty decides.

    Such a column keeps its value, but a paired test on it would only compare lengths.
    """
    causes = {}
    singles = [[caption] for caption in system.captions]
    if singles and (cause := _length_cause(evaluation, singles, "CIDEr")):
        causes["cider"] = cause
    if system.sets and (cause := _length_cause(evaluation, system.sets, "Set CIDEr")):
        causes |= dict.fromkeys(_SET_COLUMNS, cause)
    return causes


def _length_cause(
    evaluation: Evaluation, captions: Sequence[Sequence[str]], label: str
) -> str | None:
    """Return a sentence if the penalty takes most of these captions' CIDEr, and else None."""
    caption_lengths = [_lengths(evaluation.tokenize_official(group)) for group in captions]
    reference_lengths = [_lengths(group) for group in evaluation.references]
    all_references = [length for group in reference_lengths for length in group]
    factor = _mean_factor(caption_lengths, reference_lengths)
    # Where references vary widely in length, every system loses much, and tests stay fair.
    typical_lengths = [[median_low(all_references)]] * len(captions)
    typical_factor = _mean_factor(typical_lengths, reference_lengths)
    if factor >= _LEAST_SHARE * typical_factor:
        return None
    mean_length = fmean(length for group in caption_lengths for length in group)
    unit = "characters" if evaluation.tokenizer == "characters" else "words"
    return (
        f"{label} is low from length alone, so it gets no paired test. The captions have "
        f"{mean_length:.0f} {unit} on average and the references {fmean(all_references):.0f}, "
        f"and its length penalty leaves {factor:.0%} of the score."
    )


def _lengths(tokenized: Sequence[str]) -> list[int]:
    """Return the number of tokens in each text."""
    return [len(text.split()) for text in tokenized]


def _mean_factor(caption_lengths: Lengths, reference_lengths: Lengths) -> float:
    """Return CIDEr-D's length factor, averaged over each image's pairs and then over images."""
    by_image = []
    for captions, references in zip(caption_lengths, reference_lengths, strict=True):
        gaps = [caption - reference for caption in captions for reference in references]
        by_image.append(fmean(math.exp(-(gap**2) / (2 * _SIGMA**2)) for gap in gaps))
    return fmean(by_image)
