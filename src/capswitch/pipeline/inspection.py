"""The check of a data set: the first thing that a study does, and all of `capswitch check`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.data.assembly import assemble
from capswitch.data.corpus import Corpus
from capswitch.data.reading import Reading
from capswitch.data.source import Source
from capswitch.data.splitting import Shares
from capswitch.data.vocabulary import Vocabulary
from capswitch.errors import CapswitchError, some

_FEW_IMAGES = 1000


class Inspection(NamedTuple):
    reading: Reading
    corpus: Corpus
    files: dict[str, str]
    vocabulary: Vocabulary | None


def inspect(source: Source, params: Mapping[str, Any], digest: Callable[[Path], str]) -> Inspection:
    """`params` are those of the corpus job."""
    data, words = dict(params["data"]), dict(params["vocabulary"])
    shares, needs_images = Shares(**data.pop("split")), data.pop("needs_images")
    reading, tokenizer = Reading(**data), words.pop("tokenizer")
    corpus, files = assemble(
        source,
        reading,
        tokenizer=tokenizer,
        shares=shares,
        needs_images=needs_images,
        digest=digest,
    )
    captions = [caption for example in corpus.examples for caption in example.tokenized]
    unspaced = sum(" " not in each and len(each) > 3 and not each.isascii() for each in captions)
    if tokenizer == "words" and 2 * unspaced > len(captions):
        reading.warnings.append(
            "Most captions are one word. For a script without spaces, set "
            "vocabulary.tokenizer to characters."
        )
    if single := [each.file for each in corpus.examples if len(each.captions) == 1]:
        reading.warnings.append(
            f"Only one caption for {some(single, 3)}. CIDEr and RL's reward are noisier there, and "
            "the Human row needs two."
        )
    if (training := len(corpus.split("train"))) < _FEW_IMAGES:
        reading.warnings.append(
            f"{training} training images are too few to learn from. A captioner needs several "
            "thousand."
        )
    vocabulary = None
    try:
        vocabulary = Vocabulary.build(corpus, **words) if captions else None
    except CapswitchError as error:
        reading.faults.append(str(error))
    return Inspection(reading, corpus, files, vocabulary)
