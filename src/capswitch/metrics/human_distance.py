"""How like people a system is, in the plane of accuracy and diversity."""

from collections.abc import Sequence

import numpy as np

from capswitch.metrics.columns import Column, Columns, Values

_AXES = ("set_cider", "self_cider")


def human_distance(system: Columns, points: Sequence[Columns]) -> Column:
    """To the nearest place on the human curve, in points of CIDEr and self-CIDEr alike."""
    parts = [np.asarray(each[axis].statistics) for each in (system, *points) for axis in _AXES]
    return Column.of("distance", np.hstack(parts), system["set_cider"].signature)


def per_image(columns: Columns, name: str) -> Values:
    """More is more accurate, or more diverse. 'exp_mbleu_4' is our reading of the paper's."""
    if not name.endswith("mbleu_4"):
        return columns[name].per_image()
    unlike = 100 - columns["mbleu_4"].per_image()
    return np.exp(unlike / 100) if name.startswith("exp") else unlike


def correlation(system: Columns, human: Columns, *measures: str) -> Column:
    """Pearson's rho over images, times 100. Several measures count in units of people's spread."""
    known = np.asarray(human["self_cider"].statistics)[:, 1]
    parts = [np.ones_like(known)]
    for name in measures:
        ours, theirs = per_image(system, name), per_image(human, name)
        parts += [ours, theirs, ours * ours, theirs * theirs, ours * theirs]
    return Column.of("rho", (np.array(parts) * known).T, system["set_cider"].signature)
