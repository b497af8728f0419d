"""CIDEr, BLEU and ROUGE-L, from pycocoevalcap's own scorers."""

from collections.abc import Sequence
from functools import partial

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from capswitch.metrics.evaluation import Evaluation, Scorer


def coco_scores(references: Sequence[list[str]], captions: Sequence[str]) -> dict[str, float]:
    """Both sides are tokenized already. Document frequencies come from these references."""
    truths = dict(enumerate(references))
    outputs = {number: [caption] for number, caption in enumerate(captions)}
    return {
        "cider": 100 * float(Cider().compute_score(truths, outputs)[0]),
        "bleu_4": 100 * float(Bleu(4).compute_score(truths, outputs, verbose=0)[0][3]),
        "rouge_l": 100 * float(Rouge().compute_score(truths, outputs)[0]),
    }


def coco_scorer(evaluation: Evaluation) -> Scorer:
    return partial(coco_scores, [example.tokenized for example in evaluation.split.examples])
