"""How often a word gives way to a vaguer one, as 'sheep' does to 'animal'."""

import json
import lzma
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System

NOUNS = Path(__file__).with_name("wordnet") / "nouns.json.xz"  # from tools/extract_wordnet.py
_PLURALS = (("s", ""), ("es", ""), ("ies", "y"), ("men", "man"))


class WordNet:
    """Which nouns are kinds of which, by WordNet 3.0. A word is taken in its commonest sense."""

    def __init__(self) -> None:
        nouns = json.loads(lzma.decompress(NOUNS.read_bytes()))
        self.parents: list[list[int]] = nouns["parents"]  # by synset
        self.singulars: dict[str, str] = nouns["singulars"]
        self.first_senses: dict[str, int] = nouns["senses"]
        self.noun_lead = Counter(nouns["noun_lead"])  # tagged uses as a noun, less all others
        self.ancestors = cache(self._ancestors)

    def sense(self, word: str) -> int | None:
        """None for a word that is mostly no noun, such as 'red', and for 'a' or 'in'."""
        regular = (word.removesuffix(end) + stem for end, stem in _PLURALS if word.endswith(end))
        forms = [n for n in (word, self.singulars.get(word), *regular) if n in self.first_senses]
        # 'men' and 'legs' are entries too, but rarer ones than 'man' and 'leg'.
        form = str(max(forms, key=lambda form: abs(self.noun_lead[str(form)]), default=""))
        return self.first_senses[form] if len(form) > 2 and self.noun_lead[form] >= 0 else None

    def _ancestors(self, synset: int) -> frozenset[int]:
        parents = self.parents[synset]
        return frozenset(parents).union(*map(self.ancestors, parents))


@metric(
    "hypernyms",
    version=1,
    slow=True,
    table="new_words",
    gives={
        "vaguer_than_references": "Vaguer than references %",
        "vaguer_than_base": "Vaguer than base %",
        "sharper_than_base": "Sharper than base %",
    },
)
def hypernyms(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    wordnet, signature = WordNet(), evaluation.signature(tok=evaluation.tokenizer, wordnet="3.0")
    sense = cache(wordnet.sense)

    def nouns(caption: str) -> set[int]:
        return {synset for word in caption.split() if (synset := sense(word)) is not None}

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
