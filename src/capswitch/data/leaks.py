"""What a corpus repeats, and so flatters or caps its scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from capswitch.core.errors import some
from capswitch.data.corpus import SPLITS, Corpus, Example


def leaks(corpus: Corpus, groups: Mapping[str | None, int]) -> Iterator[str]:
    """Yield a warning for each kind of repeat. Copies share a number in `groups`, by their ids."""
    members: defaultdict[int, list[Example]] = defaultdict(list)
    for example in corpus.examples:
        members[groups[example.id]].append(example)
    together, across = [], []
    for copies in members.values():
        files = {example.split: example.file for example in copies}
        if len(files) > 1:
            across.append(" = ".join(f"{files[n]} ({n})" for n in SPLITS if n in files))
        elif len(copies) > 1:
            together.append(copies)
    if across:
        yield (
            f"Your split has {len(across):,} pictures in two splits, which flatters the scores: "
            f"{some(across, 3)}."
        )
    if together:
        extra = Counter(example.split for copies in together for example in copies[1:])
        example_pair = " = ".join(example.file for example in together[0][:2])
        capped = f" The {extra['test']:,} in test cap its R@1." if extra["test"] else ""
        yield (
            f"{extra.total():,} pictures are copies of another, and share its split, such as "
            f"{example_pair}.{capped}"
        )

    learnt = {caption for example in corpus.split("train") for caption in example.tokenized}
    tested = [(n.file, caption) for n in corpus.split("test") for caption in n.tokenized]
    if seen := [(file, caption) for file, caption in tested if caption in learnt]:
        yield (
            f"{len(seen):,} of {len(tested):,} test captions stand verbatim in training too, so a "
            f"model can score by recalling them. One is {seen[0][1][:80]!r}, of {seen[0][0]}."
        )

    for split in ("val", "test"):
        alike, examples = defaultdict(list), corpus.split(split)
        for example in examples:
            alike[frozenset(example.tokenized)].append(example.file)
        if twins := [files for files in alike.values() if len(files) > 1]:
            yield (
                f"{sum(map(len, twins)):,} {split} images have the same references as another, "
                f"which caps their R@1: the split's references reach at most "
                f"{100 * len(alike) / len(examples):.1f}%. Such are {some(twins[0], 3)}."
            )
