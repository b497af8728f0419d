"""Write the part of WordNet 3.0 that the metric `hypernyms` reads, from WordNet's dict folder."""

import json
import lzma
import sys
from collections import Counter
from pathlib import Path

from capswitch.metrics.hypernyms import NOUNS


def main(folder: Path) -> None:
    def lines(name: str) -> list[list[str]]:
        text = (folder / name).read_text("utf-8")
        return [line.partition("|")[0].split() for line in text.splitlines() if line[0] != " "]

    synsets = lines("data.noun")
    numbers = {fields[0]: number for number, fields in enumerate(synsets)}
    parents = [[numbers[own[n + 1]] for n in range(len(own)) if own[n] == "@"] for own in synsets]
    senses, lead = {}, Counter()
    for key, synset, rank, uses in lines("index.sense"):
        word, _, kind = key.partition("%")
        is_noun = kind.startswith("1")
        lead[word] += int(uses) if is_noun else -int(uses)
        if is_noun and rank == "1" and "_" not in word:
            senses[word] = numbers[synset]
    extract = {
        "parents": parents,
        "senses": senses,
        "noun_lead": {word: lead[word] for word in senses if lead[word]},
        "singulars": {plural: singular for plural, singular, *_ in lines("noun.exc")},
    }
    NOUNS.write_bytes(lzma.compress(json.dumps(extract, separators=(",", ":")).encode()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
