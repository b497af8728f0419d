"""Write the part of WordNet 3.0 that the metric `hypernyms` reads, from WordNet's dict folder."""

import json
import lzma
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

from capswitch.metrics.hypernyms import NOUNS


def read_rows(path: Path) -> list[list[str]]:
    """Return the fields of each line of a WordNet file, without glosses and the licence."""
    lines = path.read_text("utf-8").splitlines()
    return [line.partition("|")[0].split() for line in lines if not line.startswith(" ")]


def main(folder: Path) -> None:
    synsets = read_rows(folder / "data.noun")
    index_by_offset = {fields[0]: index for index, fields in enumerate(synsets)}
    parents = []
    for fields in synsets:
        # The field after each "@" is the offset of a hypernym.
        offsets = [offset for pointer, offset in pairwise(fields) if pointer == "@"]
        parents.append([index_by_offset[offset] for offset in offsets])
    senses = {}  # the commonest noun sense of each single word
    noun_lead = Counter()  # a word's uses as a noun, less its other uses
    for sense_key, offset, rank, uses in read_rows(folder / "index.sense"):
        word, _, part_of_speech = sense_key.partition("%")
        is_noun = part_of_speech.startswith("1")
        noun_lead[word] += int(uses) if is_noun else -int(uses)
        if is_noun and rank == "1" and "_" not in word:
            senses[word] = index_by_offset[offset]
    extract = {
        "parents": parents,
        "senses": senses,
        "noun_lead": {word: noun_lead[word] for word in senses if noun_lead[word]},
        "singulars": {plural: singular for plural, singular, *_ in read_rows(folder / "noun.exc")},
    }
    NOUNS.write_bytes(lzma.compress(json.dumps(extract, separators=(",", ":")).encode()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
