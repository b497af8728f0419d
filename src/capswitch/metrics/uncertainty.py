"""Bootstrap intervals and a paired test, both over images.

A system is given as one column for each of its seeds. Its score is their mean, and an image is
drawn, or swapped, for all the seeds at once. Where a column has a row for each bag of images, whole
bags are drawn and swapped.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from capswitch.metrics.columns import FORMULAS, Column, Values

Counts = NDArray[np.int8]
RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)
_ROUNDING = 1e-9


class Interval(NamedTuple):
    low: float
    high: float


class Comparison(NamedTuple):
    """A system's score minus its base's, with the 95% interval and the p-value of that."""

    difference: float
    interval: Interval
    p: float


@lru_cache(maxsize=2)  # the number of images, and that of bags
def _draws_and_swaps(num_images: int) -> tuple[Counts, Counts]:
    """Return how often each resample draws each image, and which images each shuffle swaps.

    Both are [resamples, images], and the same for every score.
    """
    rng = np.random.default_rng(0)
    draws = np.empty((RESAMPLES, num_images), dtype=np.int8)
    for resample in range(RESAMPLES):
        drawn = rng.integers(num_images, size=num_images)
        draws[resample] = np.bincount(drawn, minlength=num_images)
    return draws, rng.integers(2, size=draws.shape, dtype=np.int8)


def _weighted_sums(weights: Counts, statistics: Values) -> Values:
    """Return the statistics summed over images by each row of weights: [seeds, resamples, ...]."""
    # In chunks, as the weights for a large split would take a gigabyte as floats.
    sums = [chunk.astype(np.float64) @ statistics for chunk in np.split(weights, 20)]
    return np.concatenate(sums, 1)


def _statistics(seeds: Sequence[Column]) -> Values:
    """Return the columns' statistics, [seeds, images, statistics]."""
    return np.array([column.statistics for column in seeds])


def _score(seeds: Sequence[Column], sums: Values) -> Values:
    """Return the mean score over seeds, [resamples], of sums [seeds, resamples, statistics]."""
    score: Values = FORMULAS[str(seeds[0].formula)](sums).mean(0)
    return score


def bootstrap_scores(seeds: Sequence[Column]) -> Values:
    """Return the score in each resample of the images, [resamples]."""
    statistics = _statistics(seeds)
    draws, _ = _draws_and_swaps(statistics.shape[1])
    return _score(seeds, _weighted_sums(draws, statistics))


def percentile_interval(values: Values) -> Interval:
    """Return the interval that holds the middle 95% of the values."""
    return Interval(*np.percentile(values, _PERCENTILES).tolist())


def interval(seeds: Sequence[Column]) -> Interval:
    """Return the 95% bootstrap interval of the score."""
    return percentile_interval(bootstrap_scores(seeds))


def ratio_interval(seeds: Sequence[Column], base: Sequence[Column]) -> Interval:
    """Return the 95% bootstrap interval of the score divided by the base's."""
    return percentile_interval(bootstrap_scores(seeds) / bootstrap_scores(base).clip(min=_ROUNDING))


def comparable(column: Column, base: Column) -> bool:
    """Return whether two columns allow a paired test.

    mBLEU has statistics for each position in a set, so sets of two sizes cannot be swapped.
    """
    return _statistics([column]).shape == _statistics([base]).shape


def compare(seeds: Sequence[Column], base: Sequence[Column]) -> Comparison:
    """Return the difference from the base, with its interval and p-value.

    p is two-sided, by approximate randomisation: each image's pair is swapped or not.
    """
    statistics, base_statistics = _statistics(seeds), _statistics(base)
    sums = statistics.sum(1, keepdims=True)
    base_sums = base_statistics.sum(1, keepdims=True)
    (observed,) = _score(seeds, sums) - _score(base, base_sums)

    _, swaps = _draws_and_swaps(statistics.shape[1])
    swapped = _weighted_sums(swaps, statistics - base_statistics)
    # Rounding could leave a sum of counts just below 0, where a root has no value.
    floor = -np.inf if seeds[0].formula in ("sum", "ratio") else 0
    shuffled = _score(seeds, (sums - swapped).clip(min=floor))
    shuffled -= _score(base, (base_sums + swapped).clip(min=floor))
    num_as_large = int((np.abs(shuffled) >= abs(observed) - _ROUNDING).sum())
    p = (1 + num_as_large) / (1 + RESAMPLES)

    differences = bootstrap_scores(seeds) - bootstrap_scores(base)
    return Comparison(float(observed), percentile_interval(differences), p)
