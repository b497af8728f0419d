"""TIGEr's formula (Jiang et al. 2019), on a matcher that the study has trained itself."""

from collections.abc import Iterator, Sequence

import numpy as np

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns, Values
from capswitch.metrics.evaluation import Evaluation, System, Unavailable

_SHARPNESS = 1.5


def grounding_similarity(candidate: Values, references: Values) -> float:
    """Return how alike two grounding vectors are, both [regions]. Equal ones give 0.75."""
    rank_similarity = _rank_similarity(candidate, references)
    return float(rank_similarity + _distribution_similarity(candidate, references)) / 2


def _rank_similarity(candidate: Values, references: Values) -> float:
    """Return the NDCG of the candidate's ranking of the regions, with the references' as gains."""
    spread = np.ptp(references)
    gains = (references - references.min()) / spread if spread else np.ones_like(references)
    discounts = 1 / np.log2(np.arange(len(gains)) + 2)
    dcg = gains[np.argsort(-candidate, kind="stable")] @ discounts
    ideal_dcg = gains[np.argsort(-references, kind="stable")] @ discounts
    return float(dcg / ideal_dcg)


def _distribution_similarity(candidate: Values, references: Values) -> float:
    """Return a falling sigmoid of the softmaxes' KL divergence plus the log ratio of the norms."""
    log_p = references - np.logaddexp.reduce(references)
    log_q = candidate - np.logaddexp.reduce(candidate)
    reference_norm, candidate_norm = np.linalg.norm([references, candidate], axis=1).clip(min=1e-12)
    distance = np.exp(log_p) @ (log_p - log_q) + np.log(reference_norm / candidate_norm)
    return float(1 / (1 + np.exp(_SHARPNESS * distance)))


@metric("tiger", version=1, slow=True, table="quality", gives={"tiger_like": "TIGEr-like"})
def tiger(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield how alike a caption and its references are in the regions that they describe."""
    if evaluation.matcher is None:
        raise Unavailable("it needs the matcher that a study trains. Run it in a study.")
    name, ground = evaluation.matcher
    signature = evaluation.signature(tok=evaluation.tokenizer, model=name)
    ids = [example.id for example in evaluation.examples for _ in example.tokenized]
    references = [reference for example in evaluation.examples for reference in example.tokenized]
    groundings = iter(ground(ids, references))
    mean_groundings = []
    for example in evaluation.examples:
        mean_groundings.append(np.mean([next(groundings) for _ in example.tokenized], axis=0))
    for system in systems:
        candidates = ground(evaluation.ids, system.words)
        scores = list(map(grounding_similarity, candidates, mean_groundings))
        yield {"tiger_like": Column.mean(scores, signature)}
