"""What a corpus repeats, and so flatters or caps its scores."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from capswitch.core.errors import some
from capswitch.data.corpus import SPLITS, Corpus


def leaks(corpus: Corpus, files: Mapping[str, str], content: Callable[[str], str]) -> Iterator[str]:
    """Warnings. `files` are the pictures by id, and `content` gives a digest of one."""
    copies: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for example in corpus.examples:
        if example.id in files:
            copies[content(files[example.id])][example.split] = files[example.id]
    if shared := [group for group in copies.values() if len(group) > 1]:
        pairs = (
            " = ".join(f"{g[split]} ({split})" for split in SPLITS if split in g) for g in shared
        )
        yield f"The same picture is in two splits, which flatters the scores: {some(pairs)}."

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
        if groups := [group for group in alike.values() if len(group) > 1]:
            yield (
                f"{sum(map(len, groups)):,} {split} images have the same references as another, "
                f"which caps their R@1: the split's references reach at most "
                f"{100 * len(alike) / len(examples):.1f}%. Such are {some(groups[0], 3)}."
            )
