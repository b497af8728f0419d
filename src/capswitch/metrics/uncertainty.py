"""Bootstrap intervals and a paired test, both over images.

A system is given as one column for each of its seeds. Its score is their mean, and an image is
drawn, or swapped, for all the seeds at once.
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
    difference: float
    interval: Interval
    p: float


@lru_cache(maxsize=1)
def _weights(images: int) -> tuple[Counts, Counts]:
    """How often each resample draws each image, and which images each shuffle swaps."""
    random = np.random.default_rng(0)
    drawn = (random.integers(images, size=images) for _ in range(RESAMPLES))
    counts = np.array([np.bincount(each, minlength=images).astype(np.int8) for each in drawn])
    return counts, random.integers(2, size=counts.shape, dtype=np.int8)


def _weighted_sums(weights: Counts, rows: Values) -> Values:
    """In parts, as the weights for a large split would take a gigabyte as floats."""
    return np.concatenate([part.astype(np.float64) @ rows for part in np.split(weights, 20)], 1)


def _statistics(seeds: Sequence[Column]) -> Values:
    return np.array([column.statistics for column in seeds])


def _score(seeds: Sequence[Column], sums: Values) -> Values:
    """[seeds, resamples, statistics] -> [resamples]."""
    score: Values = FORMULAS[str(seeds[0].formula)](sums).mean(0)
    return score


def resampled(seeds: Sequence[Column]) -> Values:
    rows = _statistics(seeds)
    return _score(seeds, _weighted_sums(_weights(rows.shape[1])[0], rows))


def middle(values: Values) -> Interval:
    return Interval(*np.percentile(values, _PERCENTILES).tolist())


def interval(seeds: Sequence[Column]) -> Interval:
    """The 95% percentile interval."""
    return middle(resampled(seeds))


def ratio_interval(seeds: Sequence[Column], base: Sequence[Column]) -> Interval:
    return middle(resampled(seeds) / resampled(base).clip(min=_ROUNDING))


def comparable(ours: Column, theirs: Column) -> bool:
    """mBLEU has statistics for each place in a set, so sets of two sizes cannot be swapped."""
    return _statistics([ours]).shape == _statistics([theirs]).shape


def compare(seeds: Sequence[Column], base: Sequence[Column]) -> Comparison:
    """p is two-sided, by approximate randomisation: each image's pair is swapped or not."""
    ours, theirs = _statistics(seeds), _statistics(base)
    our_sums, their_sums = ours.sum(1, keepdims=True), theirs.sum(1, keepdims=True)
    moved = _weighted_sums(_weights(ours.shape[1])[1], ours - theirs)
    # Rounding could leave a sum of counts just below 0, where a root has no value.
    floor = -np.inf if seeds[0].formula in ("sum", "ratio") else 0
    shuffled = _score(seeds, (our_sums - moved).clip(min=floor))
    shuffled -= _score(base, (their_sums + moved).clip(min=floor))
    (observed,) = _score(seeds, our_sums) - _score(base, their_sums)
    as_large = int((np.abs(shuffled) >= abs(observed) - _ROUNDING).sum())
    spread = middle(resampled(seeds) - resampled(base))
    return Comparison(float(observed), spread, (1 + as_large) / (1 + RESAMPLES))
