"""TIGEr's formula (Jiang et al. 2019), on a matcher that the study has trained itself."""

from collections.abc import Iterator, Sequence

import numpy as np

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns, Values
from capswitch.metrics.evaluation import Evaluation, System, Unavailable

_SHARPNESS = 1.5


def grounding_similarity(candidate: Values, references: Values) -> float:
    """Of two grounding vectors, a value for each region. Equal ones give 0.75."""
    spread = np.ptp(references)
    gains = (references - references.min()) / spread if spread else np.ones_like(references)
    discounts = 1 / np.log2(np.arange(len(gains)) + 2)
    found, ideal = (gains[np.argsort(-by, kind="stable")] for by in (candidate, references))
    order = found @ discounts / (ideal @ discounts)

    ours, theirs = (each - np.logaddexp.reduce(each) for each in (candidate, references))
    norms = np.linalg.norm([references, candidate], axis=1).clip(min=1e-12)
    distance = np.exp(theirs) @ (theirs - ours) + np.log(norms[0] / norms[1])
    return float(order + 1 / (1 + np.exp(_SHARPNESS * distance))) / 2


@metric("tiger", version=1, slow=True, table="quality", gives={"tiger_like": "TIGEr-like"})
def tiger(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    if evaluation.matcher is None:
        raise Unavailable("it needs the matcher that a study trains. Run it in a study.")
    name, ground = evaluation.matcher
    signature = evaluation.signature(tok=evaluation.tokenizer, model=name)
    ids = [example.id for example in evaluation.examples for _ in example.tokenized]
    grounded = iter(ground(ids, [each for one in evaluation.examples for each in one.tokenized]))
    references = [
        np.mean([next(grounded) for _ in example.tokenized], axis=0)
        for example in evaluation.examples
    ]
    for system in systems:
        scores = list(map(grounding_similarity, ground(evaluation.ids, system.words), references))
        yield {"tiger_like": Column.mean(scores, signature)}
