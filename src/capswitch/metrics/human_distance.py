"""How like people a system is, in the plane of accuracy and diversity."""

from collections.abc import Sequence

import numpy as np

from capswitch.metrics.columns import Column, Columns, Values

_AXES = ("set_cider", "self_cider")


def human_distance(system: Columns, human_points: Sequence[Columns]) -> Column:
    """Return the distance to the human curve, in points of CIDEr and of self-CIDEr alike."""
    statistics = []
    for columns in (system, *human_points):
        statistics += [np.asarray(columns[axis].statistics) for axis in _AXES]
    return Column.of("distance", np.hstack(statistics), system["set_cider"].signature)


def _per_image(columns: Columns, measure: str) -> Values:
    """Return a measure for each image, such that more is more accurate or more diverse.

    'exp_mbleu_4' is our reading of the exponential mBLEU of Shi et al.
    """
    if not measure.endswith("mbleu_4"):
        return columns[measure].per_image()
    diversity = 100 - columns["mbleu_4"].per_image()
    return np.exp(diversity / 100) if measure.startswith("exp") else diversity


def correlation(system: Columns, human: Columns, *measures: str) -> Column:
    """Return Pearson's rho of the system and people over images, times 100.

    Several measures are pooled, each in units of people's spread.
    """
    # 1 for an image with several references, and 0 for any other.
    weights = np.asarray(human["self_cider"].statistics)[:, 1]
    statistics = [np.ones_like(weights)]
    for measure in measures:
        x, y = _per_image(system, measure), _per_image(human, measure)
        statistics += [x, y, x * x, y * y, x * y]
    return Column.of("rho", (np.array(statistics) * weights).T, system["set_cider"].signature)
