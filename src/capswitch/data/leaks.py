"""What a corpus repeats, and so flatters or caps its scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from capswitch.core.errors import some
from capswitch.data.corpus import SPLITS, Corpus, Example


def leaks(corpus: Corpus, groups: Mapping[str | None, int]) -> Iterator[str]:
    """Yield a warning for each kind of repeat. Copies share a number in `groups`, by their ids."""
    yield from _copied_pictures(corpus, groups)
    yield from _test_captions_in_training(corpus)
    yield from _same_references(corpus)


def _copied_pictures(corpus: Corpus, groups: Mapping[str | None, int]) -> Iterator[str]:
    members: defaultdict[int, list[Example]] = defaultdict(list)
    for example in corpus.examples:
        members[groups[example.id]].append(example)
    within_split, leaked = [], []
    for copies in members.values():
        files = {example.split: example.file for example in copies}
        if len(files) > 1:
            leaked.append(" = ".join(f"{files[name]} ({name})" for name in SPLITS if name in files))
        elif len(copies) > 1:
            within_split.append(copies)
    if leaked:
        count = "one picture" if len(leaked) == 1 else f"{len(leaked):,} pictures"
        yield f"Your split has {count} in two splits, which flatters the scores: {some(leaked, 3)}."
    if within_split:
        extra = Counter(example.split for copies in within_split for example in copies[1:])
        example_pair = " = ".join(example.file for example in within_split[0][:2])
        capped = f" The {extra['test']:,} in test cap its R@1." if extra["test"] else ""
        if extra.total() == 1:
            yield f"One picture is a copy of another, and shares its split: {example_pair}.{capped}"
        else:
            yield (
                f"{extra.total():,} pictures are copies of another, and share its split, such as "
                f"{example_pair}.{capped}"
            )


def _test_captions_in_training(corpus: Corpus) -> Iterator[str]:
    trained = {caption for example in corpus.split("train") for caption in example.tokenized}
    tested = [(image.file, text) for image in corpus.split("test") for text in image.tokenized]
    if repeated := [(file, caption) for file, caption in tested if caption in trained]:
        file, caption = repeated[0]
        yield (
            f"{len(repeated):,} of {len(tested):,} test captions stand verbatim in training too, "
            f"so a model can score by recalling them. One is {caption[:80]!r}, of {file}."
        )


def _same_references(corpus: Corpus) -> Iterator[str]:
    for split in ("val", "test"):
        examples = corpus.split(split)
        by_references = defaultdict(list)
        for example in examples:
            by_references[frozenset(example.tokenized)].append(example.file)
        if twins := [files for files in by_references.values() if len(files) > 1]:
            yield (
                f"{sum(map(len, twins)):,} {split} images have the same references as another, "
                f"which caps their R@1: the split's references reach at most "
                f"{100 * len(by_references) / len(examples):.1f}%. Such are {some(twins[0], 3)}."
            )
