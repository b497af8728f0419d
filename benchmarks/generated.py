"""Captions with COCO's statistics, and no meaning."""

import numpy as np

WORDS = 9487  # with the end token, Honda et al.'s 9,488 classes


def captions(count: int, random: np.random.Generator, words: int = WORDS) -> list[str]:
    """Zipf's law for the words, and lengths from 8 up with a mean of 10.5."""
    chances = 1 / np.arange(1, words + 1)
    lengths = 7 + random.geometric(1 / 3.5, count)
    drawn = random.choice(words, lengths.sum(), p=chances / chances.sum())
    return [" ".join(f"w{n}" for n in each) for each in np.split(drawn, lengths.cumsum()[:-1])]
