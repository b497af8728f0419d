"""The words that a system says and the references, or its base, do not."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System


def _frequency_ranker(counts: Counter[str]) -> Callable[[str], int]:
    """Return a function from a word to the number of more frequent ones. Unseen words come last."""
    ascending = sorted(counts.values())

    def num_above(count: int) -> int:
        return len(ascending) - bisect_right(ascending, count)

    def rank(word: str) -> int:
        return num_above(counts[word]) if counts[word] else num_above(ascending[0]) + 1

    return rank


@metric("oor", version=1, table="words", gives={"oor_number": "OOR number", "oor_rank": "OOR rank"})
def out_of_references(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield how many words are in no reference of their image, and their mean training rank."""
    signature = evaluation.signature(tok=evaluation.tokenizer)
    reference_words = [set(" ".join(example.tokenized).split()) for example in evaluation.examples]
    rank = _frequency_ranker(evaluation.training_counts) if evaluation.training_counts else None
    for system in systems:
        oor_words = []
        for caption, known in zip(system.words, reference_words, strict=True):
            oor_words.append([word for word in caption.split() if word not in known])
        counts = [[len(words)] for words in oor_words]
        columns = {"oor_number": Column.of("sum", counts, signature)}
        if rank and any(oor_words):
            ranks = [[sum(map(rank, words)), len(words)] for words in oor_words]
            columns["oor_rank"] = Column.of("ratio", ranks, f"ranks:train|{signature}")
        yield columns


def recovered_words(captions: Sequence[str], base_captions: Sequence[str]) -> list[set[str]]:
    """Return for each caption its words that the base uses for no image of the split."""
    base_words = set(" ".join(base_captions).split())
    return [set(caption.split()) - base_words for caption in captions]


@metric(
    "coverage",
    version=1,
    table="new_words",
    gives={
        "recovered": "With a recovered word %",
        "recovered_supported": "Recovered words supported %",
        "reference_coverage": "Reference coverage %",
    },
)
def coverage(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield how often a system has words that its base lacks, and how far references share them."""
    signature = evaluation.signature(tok=evaluation.tokenizer)
    for system in systems:
        if system.base is None:
            yield {}
            continue
        recovered = recovered_words(system.words, system.base.words)
        columns = {"recovered": Column.mean([bool(words) for words in recovered], signature)}
        if any(recovered):
            covered, supported = [], []
            for words, example in zip(recovered, evaluation.examples, strict=True):
                references = [set(reference.split()) for reference in example.tokenized]
                num_covering = sum(bool(words & reference) for reference in references)
                covered.append([100 * num_covering / len(references), bool(words)])
                supported.append([100 * len(words & set().union(*references)), len(words)])
            columns["reference_coverage"] = Column.of("ratio", covered, signature)
            columns["recovered_supported"] = Column.of("ratio", supported, signature)
        yield columns
