"""The words that a system says and the references, or its base, do not."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System


def _ranking(counts: Counter[str]) -> Callable[[str], int]:
    """A word's rank is the number of words that are more frequent. Unseen words come last."""
    ascending = sorted(counts.values())

    def rank(count: int) -> int:
        return len(ascending) - bisect_right(ascending, count)

    return lambda word: rank(counts[word]) if counts[word] else rank(ascending[0]) + 1


@metric("oor", version=1, table="words", gives={"oor_number": "OOR number", "oor_rank": "OOR rank"})
def out_of_references(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    signature = evaluation.signature(tok=evaluation.tokenizer)
    known = [set(" ".join(example.tokenized).split()) for example in evaluation.examples]
    rank = _ranking(evaluation.training_counts) if evaluation.training_counts else None
    for system in systems:
        strays = [
            [word for word in caption.split() if word not in allowed]
            for caption, allowed in zip(system.words, known, strict=True)
        ]
        columns = {"oor_number": Column.of("sum", [[len(words)] for words in strays], signature)}
        if rank and any(strays):
            ranks = [[sum(map(rank, words)), len(words)] for words in strays]
            columns["oor_rank"] = Column.of("ratio", ranks, f"ranks:train|{signature}")
        yield columns


def recovered_words(captions: Sequence[str], base: Sequence[str]) -> list[set[str]]:
    """For each caption, its words that the base says for no image of the split."""
    said = set(" ".join(base).split())
    return [set(caption.split()) - said for caption in captions]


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
    signature = evaluation.signature(tok=evaluation.tokenizer)
    references = [[set(each.split()) for each in one.tokenized] for one in evaluation.examples]
    for system in systems:
        if system.base is None:
            yield {}
            continue
        recovered = recovered_words(system.words, system.base.words)
        columns = {"recovered": Column.mean([bool(words) for words in recovered], signature)}
        if any(recovered):
            covered, supported = [], []
            for words, truths in zip(recovered, references, strict=True):
                covering = sum(bool(words & truth) for truth in truths)
                covered.append([100 * covering / len(truths), bool(words)])
                supported.append([100 * len(words & set().union(*truths)), len(words)])
            columns["reference_coverage"] = Column.of("ratio", covered, signature)
            columns["recovered_supported"] = Column.of("ratio", supported, signature)
        yield columns
