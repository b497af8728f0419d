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
_SINGULAR_ENDINGS = {"s": "", "es": "", "ies": "y", "men": "man"}  # by plural ending


class WordNet:
    """Which nouns are kinds of which, by WordNet 3.0. A word is taken in its commonest sense."""

    def __init__(self) -> None:
        nouns = json.loads(lzma.decompress(NOUNS.read_bytes()))
        self.parents: list[list[int]] = nouns["parents"]  # by synset
        self.singulars: dict[str, str] = nouns["singulars"]  # of irregular plurals
        self.first_senses: dict[str, int] = nouns["senses"]
        self.noun_lead = Counter(nouns["noun_lead"])  # tagged uses as a noun, less all others
        self.ancestors = cache(self._ancestors)

    def sense(self, word: str) -> int | None:
        """Return the word's commonest synset as a noun.

        Return None for a word that is mostly no noun, such as 'red', and for 'a' or 'in'.
        """
        forms = [word, self.singulars.get(word, word)]
        for plural, singular in _SINGULAR_ENDINGS.items():
            if word.endswith(plural):
                forms.append(word.removesuffix(plural) + singular)
        entries = [form for form in forms if form in self.first_senses]
        # 'men' and 'legs' are entries too, but rarer ones than 'man' and 'leg'.
        entry = max(entries, key=lambda form: abs(self.noun_lead[form]), default="")
        if len(entry) <= 2 or self.noun_lead[entry] < 0:
            return None
        return self.first_senses[entry]

    def _ancestors(self, synset: int) -> frozenset[int]:
        """Return all hypernyms of the synset, direct or not."""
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
    """Yield the shares of captions that are vaguer or sharper than the references or the base."""
    wordnet = WordNet()
    signature = evaluation.signature(tok=evaluation.tokenizer, wordnet="3.0")
    sense = cache(wordnet.sense)

    def noun_synsets(caption: str) -> set[int]:
        return {synset for synset in map(sense, caption.split()) if synset is not None}

    def vaguer(captions: Sequence[str], others: Sequence[str]) -> Column:
        """Return the share of captions that lack a noun of the other text, and add its hypernym."""
        is_vaguer = []
        for caption, other in zip(captions, others, strict=True):
            nouns, other_nouns = noun_synsets(caption), noun_synsets(other)
            added, lost = nouns - other_nouns, other_nouns - nouns
            is_vaguer.append(any(wordnet.ancestors(synset) & added for synset in lost))
        return Column.mean(is_vaguer, signature)

    references = [" ".join(example.tokenized) for example in evaluation.examples]
    for system in systems:
        columns = {"vaguer_than_references": vaguer(system.words, references)}
        if system.base:
            columns["vaguer_than_base"] = vaguer(system.words, system.base.words)
            columns["sharper_than_base"] = vaguer(system.base.words, system.words)
        yield columns
