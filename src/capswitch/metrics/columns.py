"""A score is a function of statistics summed over images, which makes resampling cheap."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.float64]
BLEU_COUNTS = 10
_NOISE = 1e-9  # a variance below this share of the squares is rounding


def _divide(above: Values, below: Values) -> Values:
    return above / np.where(below == 0, 1, below)


def _bleu(sums: Values, order: int = 4) -> Values:
    """Of the length, the nearest reference's length, four counts of n-grams, and their hits."""
    length, wanted, counts, hits = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:]
    precision = _divide(hits, counts)[..., :order].prod(-1) ** (1 / order)
    score: Values = 100 * precision * np.exp(np.minimum(0, 1 - _divide(wanted, length)))
    return score


def _mutual_bleu(sums: Values) -> Values:
    """Of BLEU's counts for each place in the sets. A place that no set fills is left out."""
    places = sums.reshape(*sums.shape[:-1], -1, BLEU_COUNTS)
    return _divide(_bleu(places).sum(-1), places.any(-1).sum(-1))


def _distance(sums: Values) -> Values:
    """Of a total and a count for x and for y: of a point, and then of each corner of a line."""
    places = _divide(sums[..., 0::2], sums[..., 1::2]).reshape(*sums.shape[:-1], -1, 2)
    offsets, legs = places[..., :1, :] - places[..., 1:-1, :], np.diff(places[..., 1:, :], axis=-2)
    along = _divide((offsets * legs).sum(-1), (legs * legs).sum(-1)).clip(0, 1)
    nearest: Values = np.linalg.norm(offsets - along[..., None] * legs, axis=-1).min(-1)
    return nearest


def _rho(sums: Values) -> Values:
    """Of a count, and then x, y, x², y² and xy for each measure. y is people's."""
    means = _divide(sums[..., 1:], sums[..., :1]).reshape(*sums.shape[:-1], -1, 5)
    x, y, xx, yy, xy = np.moveaxis(means, -1, 0)
    ours, theirs = (np.where(s - m * m > _NOISE * s, s - m * m, 0) for s, m in ((xx, x), (yy, y)))
    shared = _divide((xy - x * y) * (ours * theirs > 0), theirs).sum(-1)
    spreads = _divide(ours * (theirs > 0), theirs).sum(-1) * (theirs > 0).sum(-1)
    return 100 * _divide(shared, np.sqrt(spreads))


def _meteor(sums: Values) -> Values:
    """Of the 23 counts of METEOR 1.5, with its weights for English."""
    lengths, function_words = sums[..., 0:2], sums[..., 2:4]
    # By kind of match, by content or function word, and by candidate or reference.
    matches = sums[..., 4:20].reshape(*sums.shape[:-1], 4, 2, 2)
    weighted = np.einsum("...kws,k,w->...s", matches, [1, 0.6, 0.8, 0.6], [0.75, 0.25])
    shares = _divide(weighted, 0.75 * lengths - 0.5 * function_words)
    precision, recall = shares[..., 0], shares[..., 1]
    mean = _divide(precision * recall, 0.85 * precision + 0.15 * recall)
    fragmentation = _divide(sums[..., 20], sums[..., 21:].mean(-1))
    return 100 * mean * (1 - 0.6 * fragmentation**0.2)


# Each takes [..., statistics].
FORMULAS: dict[str, Callable[[Values], Values]] = {
    "sum": lambda sums: sums[..., 0],
    "ratio": lambda sums: _divide(sums[..., 0], sums[..., 1]),
    "bleu": _bleu,
    **{f"bleu_{order}": partial(_bleu, order=order) for order in (1, 2, 3)},
    "meteor": _meteor,
    "mbleu": _mutual_bleu,
    "distance": _distance,
    "rho": _rho,
}


@dataclass(frozen=True)
class Column:
    value: float
    signature: str
    formula: str | None = None  # none for counts of distinct things, which are no sum
    statistics: Values | None = None  # [images, statistics]
    marks: list[list[int]] | None = None  # for each caption, the places of the words that it counts

    @classmethod
    def of(cls, formula: str, statistics: ArrayLike, signature: str) -> "Column":
        rows = np.asarray(statistics, dtype=np.float64)
        return cls(float(FORMULAS[formula](rows.sum(0))), signature, formula, rows)

    @classmethod
    def mean(cls, values: ArrayLike, signature: str, times: float = 100) -> "Column":
        scaled = times * np.asarray(values, dtype=np.float64)
        return cls.of("ratio", np.stack([scaled, np.ones_like(scaled)], axis=1), signature)

    def per_image(self) -> Values:
        assert self.formula and self.statistics is not None
        return FORMULAS[self.formula](self.statistics)

    def to_dict(self) -> dict[str, Any]:
        rows = None if self.statistics is None else self.statistics.round(6).tolist()
        stored = {**vars(self), "statistics": rows}
        return {key: stored[key] for key in stored if key != "marks" or self.marks}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Column":
        rows = stored["statistics"]
        return cls(**{**stored, "statistics": None if rows is None else np.array(rows)})


Columns = dict[str, Column]
