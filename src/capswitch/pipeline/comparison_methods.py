"""What each comparison declares of itself, read from its source."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from capswitch.decoding import SAMPLERS, SINGLE_SAMPLERS
from capswitch.pipeline.source_code import class_constants, keyword_defaults
from capswitch.training import RETRAININGS

COMPARISONS = RETRAININGS | SAMPLERS | SINGLE_SAMPLERS
_SET_BY_THE_STUDY = ("classifier", "max_steps")


def own_keys(method: str) -> dict[str, Any]:
    """With their defaults."""
    keys = keyword_defaults(COMPARISONS[method])
    return {key: keys[key] for key in keys if key not in _SET_BY_THE_STUDY}


def traits(method: str) -> dict[str, Any]:
    usual = {"SELECT": "human_curve" if method in SAMPLERS else "r_at_1", "NEEDS": ()}
    declared = class_constants(COMPARISONS[method]) if method in RETRAININGS else {}
    return {"PRETRAINING": None, **usual, **declared}


def cells_of(grids: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of every grid, under the ending of its name, such as '-epsilon0.1'."""
    cells = {}
    for grid in grids:
        axes = {key: values for key, values in grid.items() if values is not None}
        for values in product(*axes.values()):
            cell = dict(zip(axes, values, strict=True))
            words = (each if isinstance(each, str) else f"{k}{each}" for k, each in cell.items())
            cells["".join(f"-{word}" for word in words)] = cell
    return cells
