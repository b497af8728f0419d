"""CIDEr, BLEU and ROUGE-L, from pycocoevalcap's own scorers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from pycocoevalcap.bleu import bleu_scorer
from pycocoevalcap.cider import cider_scorer
from pycocoevalcap.rouge.rouge import Rouge

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable


def coco_signature(evaluation: Evaluation, **parts: str) -> str:
    """Return the signature of a score that pycocoevalcap computes."""
    return evaluation.signature(
        tok=evaluation.official_tokenizer, **parts, pycocoevalcap=version("pycocoevalcap")
    )


@metric("cider", label="CIDEr", version=2, table="quality")
def cider(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield CIDEr-D, with the idf of the references that are scored."""
    if len(evaluation.examples) < 2:
        raise Unavailable(
            "it needs a corpus: its weights come from the images scored, and for one image they "
            "are all 0. Score all your images together."
        )
    signature = coco_signature(evaluation, df="references")
    scorer = cider_scorer.CiderScorer()
    scorer.crefs = [cider_scorer.cook_refs(group) for group in evaluation.references]
    scorer.compute_doc_freq()
    for system in systems:
        captions = evaluation.tokenize_official(system.captions)
        scorer.ctest = [cider_scorer.cook_test(caption) for caption in captions]
        yield {"cider": Column.mean(scorer.compute_cider(), signature)}


def bleu_counts(cooked: Mapping[str, Any]) -> list[int]:
    """Return a caption's statistics for the formula 'bleu', from pycocoevalcap's `cook_test`."""
    length = cooked["testlen"]
    nearest_length = min(cooked["reflen"], key=lambda other: (abs(other - length), other))
    return [length, nearest_length, *cooked["guess"], *cooked["correct"]]


def _bleu(order: int, evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield corpus BLEU with n-grams of up to `order` words."""
    signature = coco_signature(evaluation)
    formula = "bleu" if order == 4 else f"bleu_{order}"
    references = [bleu_scorer.cook_refs(group) for group in evaluation.references]
    for system in systems:
        pairs = zip(evaluation.tokenize_official(system.captions), references, strict=True)
        scorer = bleu_scorer.BleuScorer()
        scorer.ctest = [bleu_scorer.cook_test(caption, cooked) for caption, cooked in pairs]
        rows = [bleu_counts(cooked) for cooked in scorer.ctest]
        corpus_scores, _ = scorer.compute_score(option="closest")
        column = Column.of(formula, rows, signature)
        # The value is pycocoevalcap's to the last digit. The formula serves resampling.
        yield {f"bleu_{order}": replace(column, value=100 * corpus_scores[order - 1])}


@metric("bleu_1", label="BLEU-1", version=2, table="quality")
def bleu_1(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    return _bleu(1, evaluation, systems)


@metric("bleu_2", label="BLEU-2", version=2, table="quality")
def bleu_2(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    return _bleu(2, evaluation, systems)


@metric("bleu_3", label="BLEU-3", version=2, table="quality")
def bleu_3(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    return _bleu(3, evaluation, systems)


@metric("bleu_4", label="BLEU-4", version=2, table="quality")
def bleu(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    return _bleu(4, evaluation, systems)


@metric("rouge_l", label="ROUGE-L", version=2, table="quality")
def rouge(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    signature = coco_signature(evaluation)
    scorer = Rouge()
    for system in systems:
        pairs = zip(
            evaluation.tokenize_official(system.captions), evaluation.references, strict=True
        )
        scores = [scorer.calc_score([caption], references) for caption, references in pairs]
        yield {"rouge_l": Column.mean(scores, signature)}
