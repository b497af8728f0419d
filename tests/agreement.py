"""Whether a job gave on one device what it gave on another, as far as two devices can agree."""

import json
import math
from typing import NamedTuple

import h5py
import torch
from safetensors.torch import load_file


class Disagreement(Exception):
    pass


class Limits(NamedTuple):
    tensors: float  # the norm of a file's difference, over that of its tensors
    values: float  # the share of a JSON file's numbers and texts that may differ


TRANSFORMS = Limits(1e-4, 0)
SCORES = Limits(1e-4, 0.01)  # rounding can swap two ranks
DECODES = Limits(1e-4, 0.1)  # or two words, and with them a caption and its scores
TRAINS = Limits(2e-2, 0.2)  # Adam takes a whole step along a gradient that is only rounding
SAMPLES = None  # each device draws other random numbers, so only the start can agree
_LOSS_LIMIT = 0.15  # of bfloat16 with dropout, against float32 without


def compare(expected, found, limits):
    """Return a line on how far two folders of a job's outputs differ, or raise `Disagreement`."""
    names = _outputs(expected)
    if names != _outputs(found):
        raise Disagreement(f"only one device wrote {min(names ^ _outputs(found))}")
    finite(found)
    if limits is SAMPLES:
        starts = [_curve(folder)[:1] for folder in (expected, found)]
        if _share_that_differs(*starts):
            raise Disagreement(f"it starts from {starts[1]}, and the CPU from {starts[0]}")
        return "samples; finite" + (", and from the same start" if starts[0] else "")
    tensors = values = 0.0
    for name in sorted(names):
        if name.suffix == ".json":
            share = _share_that_differs(_json(expected / name), _json(found / name))
            if share > limits.values:
                raise Disagreement(f"{share:.0%} of the values in {name} differ")
            values = max(values, share)
        elif (theirs := _tensors(expected / name)) is not None:
            ours = _tensors(found / name)
            if ours.shape != theirs.shape:
                raise Disagreement(f"{name} has another size")
            distance = float((ours - theirs).norm() / theirs.norm().clamp(min=1e-12))
            if distance > limits.tensors:
                raise Disagreement(f"{name} differs by {distance:.1e}, over {limits.tensors:.0e}")
            tensors = max(tensors, distance)
    return f"tensors differ by {tensors:.0e}, and {values:.0%} of other values"


def finite(folder, loss_as_in=None):
    """Raise unless all tensors are finite, and the last loss is near that of another folder."""
    for name in _outputs(folder):
        tensors = _tensors(folder / name)
        if tensors is not None and not tensors.isfinite().all():
            raise Disagreement(f"{name} is not finite")
    if loss_as_in is None:
        return "finite"
    ours, theirs = _curve(folder)[-1]["loss"], _curve(loss_as_in)[-1]["loss"]
    losses = f"the loss ends at {ours:.3f}, and on the CPU at {theirs:.3f}"
    if not math.isclose(ours, theirs, rel_tol=_LOSS_LIMIT):
        raise Disagreement(losses)
    return losses


def _outputs(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {path for path in paths if path.name not in ("record.json", "checkpoint.safetensors")}


def _json(path):
    return json.loads(path.read_text())


def _curve(folder):
    return _json(folder / "curve.json")["points"] if (folder / "curve.json").exists() else []


def _tensors(path):
    """Return all of a file's tensors as one vector, or None for a file of another kind."""
    if path.suffix == ".h5":
        with h5py.File(path) as store:
            return torch.from_numpy(store["features"][:]).flatten().double()
    if path.suffix == ".safetensors":
        return torch.cat([each.flatten().double() for _, each in sorted(load_file(path).items())])
    return None


def _leaves(value, place=()):
    """Yield each number and text of a JSON value, after its place."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*place, key))
    else:
        yield place, value


def _share_that_differs(first, second):
    first, second = dict(_leaves(first)), dict(_leaves(second))

    def agree(place):
        pair = first.get(place), second.get(place)
        if all(isinstance(value, float) for value in pair):
            return math.isclose(*pair, rel_tol=1e-3, abs_tol=1e-4)
        return pair[0] == pair[1]

    places = first.keys() | second.keys()
    return sum(not agree(place) for place in places) / max(1, len(places))
