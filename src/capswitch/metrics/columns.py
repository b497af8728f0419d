"""A score is a function of statistics summed over images, which makes resampling cheap."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.float64]
BLEU_COUNTS = 10  # the number of statistics that `_bleu` takes
_VARIANCE_NOISE = 1e-9  # a variance below this share of the mean square is rounding


def _divide(numerator: Values, denominator: Values) -> Values:
    """Return the quotient, with a denominator of 0 taken as 1."""
    return numerator / np.where(denominator == 0, 1, denominator)


def _bleu(sums: Values, order: int = 4) -> Values:
    """Return BLEU from the length, the nearest reference's, four n-gram counts, and their hits."""
    length, reference_length = sums[..., 0], sums[..., 1]
    counts, hits = sums[..., 2:6], sums[..., 6:]
    precision = _divide(hits, counts)[..., :order].prod(-1) ** (1 / order)
    brevity_penalty = np.exp(np.minimum(0, 1 - _divide(reference_length, length)))
    score: Values = 100 * precision * brevity_penalty
    return score


def _mutual_bleu(sums: Values) -> Values:
    """Return the mean BLEU of the sets' first captions, their second ones, and so on.

    `sums` has BLEU's statistics for each such position. One that no set fills is left out.
    """
    by_position = sums.reshape(*sums.shape[:-1], -1, BLEU_COUNTS)
    return _divide(_bleu(by_position).sum(-1), by_position.any(-1).sum(-1))


def _distance(sums: Values) -> Values:
    """Return the distance from a point to a polyline.

    `sums` has a total and a count for x and for y: of the point, and then of each corner.
    """
    means = _divide(sums[..., 0::2], sums[..., 1::2]).reshape(*sums.shape[:-1], -1, 2)
    point, corners = means[..., :1, :], means[..., 1:, :]
    offsets = point - corners[..., :-1, :]
    segments = np.diff(corners, axis=-2)
    # How far along each segment its nearest place lies.
    along = _divide((offsets * segments).sum(-1), (segments * segments).sum(-1)).clip(0, 1)
    nearest: Values = np.linalg.norm(offsets - along[..., None] * segments, axis=-1).min(-1)
    return nearest


def _variance(mean_square: Values, mean: Values) -> Values:
    """Return the variance, or 0 where it is only rounding."""
    variance = mean_square - mean * mean
    return np.where(variance > _VARIANCE_NOISE * mean_square, variance, 0)


def _rho(sums: Values) -> Values:
    """Return Pearson's rho of a system (x) and people (y), times 100, pooled over measures.

    `sums` has a count, and then x, y, x², y² and xy for each measure. Each measure is scaled by
    people's variance in it, and left out if that is 0.
    """
    means = _divide(sums[..., 1:], sums[..., :1]).reshape(*sums.shape[:-1], -1, 5)
    x, y, xx, yy, xy = np.moveaxis(means, -1, 0)
    var_x, var_y = _variance(xx, x), _variance(yy, y)
    covariance = _divide((xy - x * y) * (var_x * var_y > 0), var_y).sum(-1)
    pooled_var_x = _divide(var_x * (var_y > 0), var_y).sum(-1)
    pooled_var_y = (var_y > 0).sum(-1)
    return 100 * _divide(covariance, np.sqrt(pooled_var_x * pooled_var_y))


def _meteor(sums: Values) -> Values:
    """Return METEOR 1.5 from its 23 counts, with its weights for English."""
    lengths, function_words = sums[..., 0:2], sums[..., 2:4]
    # By kind of match, by content or function word, and by candidate or reference.
    matches = sums[..., 4:20].reshape(*sums.shape[:-1], 4, 2, 2)
    weighted = np.einsum("...kws,k,w->...s", matches, [1, 0.6, 0.8, 0.6], [0.75, 0.25])
    shares = _divide(weighted, 0.75 * lengths - 0.5 * function_words)
    precision, recall = shares[..., 0], shares[..., 1]
    f_mean = _divide(precision * recall, 0.85 * precision + 0.15 * recall)
    chunks, matched_words = sums[..., 20], sums[..., 21:]
    fragmentation = _divide(chunks, matched_words.mean(-1))
    return 100 * f_mean * (1 - 0.6 * fragmentation**0.2)


# Each maps statistics summed over images, [..., statistics], to scores, [...].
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
    """One score of one system, with the statistics of each image from which it is computed."""

    value: float
    signature: str
    formula: str | None = None  # a key of FORMULAS; None for counts of distinct things
    statistics: Values | None = None  # [images, statistics]
    marks: list[list[int]] | None = None  # for each caption, the positions of the words counted

    @classmethod
    def of(cls, formula: str, statistics: ArrayLike, signature: str) -> "Column":
        """Return the column whose value is the formula of the statistics, summed over images."""
        rows = np.asarray(statistics, dtype=np.float64)
        return cls(float(FORMULAS[formula](rows.sum(0))), signature, formula, rows)

    @classmethod
    def mean(cls, values: ArrayLike, signature: str, scale: float = 100) -> "Column":
        """Return the column whose value is the mean of a value for each image, times `scale`."""
        scaled = scale * np.asarray(values, dtype=np.float64)
        return cls.of("ratio", np.stack([scaled, np.ones_like(scaled)], axis=1), signature)

    def per_image(self) -> Values:
        """Return the score of each image alone."""
        assert self.formula and self.statistics is not None
        return FORMULAS[self.formula](self.statistics)

    def to_dict(self) -> dict[str, Any]:
        """Return the form that is stored as JSON."""
        rows = None if self.statistics is None else self.statistics.round(6).tolist()
        stored = {**vars(self), "statistics": rows}
        if not self.marks:
            del stored["marks"]
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Column":
        rows = stored["statistics"]
        return cls(**{**stored, "statistics": None if rows is None else np.array(rows)})


Columns = dict[str, Column]  # a system's scores, by name
