"""How often a word gives way to a vaguer one, as 'sheep' does to 'animal'."""

from collections.abc import Iterator, Sequence
from functools import cache

from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.wordnet import WordNet


def hypernyms(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    wordnet, signature = WordNet(), evaluation.signature(tok=evaluation.tokenizer, wordnet="3.0")
    sense = cache(wordnet.sense)

    def nouns(caption: str) -> set[str]:
        return {synset for word in caption.split() if (synset := sense(word))}

    def vaguer(captions: Sequence[str], others: Sequence[str]) -> Column:
        """The share of captions that lack a noun of the other text, and add its hypernym."""
        pairs = zip(map(nouns, captions), map(nouns, others), strict=True)
        found = [
            any(wordnet.ancestors(lost) & (ours - theirs) for lost in theirs - ours)
            for ours, theirs in pairs
        ]
        return Column.mean(found, signature)

    references = [" ".join(example.tokenized) for example in evaluation.examples]
    for system in systems:
        columns = {"vaguer_than_references": vaguer(system.words, references)}
        if system.base:
            columns["vaguer_than_base"] = vaguer(system.words, system.base.words)
            columns["sharper_than_base"] = vaguer(system.base.words, system.words)
        yield columns
