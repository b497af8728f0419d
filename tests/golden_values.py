"""Reduce results to a few numbers, and hold those against golden.json."""

import json
import zlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from helpers import CHECKOUT, batches_of, tiny_model

GOLDEN = CHECKOUT / "tests" / "fixtures" / "golden.json"
# These vary with the installation, and no result with them.
INCIDENTAL = ("signature", "signatures")


def check_golden(name, version, values, *, renew):
    """Compare with the stored values. Only those of a new name or version can be renewed."""
    stored = json.loads(GOLDEN.read_text())
    values = [float(f"{each:.6g}") for each in values]
    before = stored.get(name, {"version": None})
    if before["version"] == version:
        hint = f"The results of {name} have changed. Undo that, or raise its version."
        assert values == pytest.approx(before["values"], rel=1e-3, abs=1e-4), hint
    else:
        assert renew, f"{name} is new: run with --renew-golden."
        stored[name] = {"version": version, "values": values}
        lines = (f"{json.dumps(key)}: {json.dumps(stored[key])}" for key in sorted(stored))
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def moments(values):
    """Two numbers that move with any of the values, and with their order."""
    flat = np.nan_to_num(np.ravel(np.asarray(values, dtype=np.float64)), posinf=0, neginf=0)
    return [np.abs(flat).mean(), np.abs(flat) @ np.cos(np.arange(len(flat))) ** 2 / len(flat)]


def step_of(objective, split, model=None):
    model, batches = model or tiny_model(split), batches_of(split, batch_size=8)
    torch.manual_seed(0)
    weights = [*model.parameters(), *objective.trained_with(model)]
    objective.prepare(model, batches)
    loss, logged, _ = objective(model, replace(batches[0], epoch=10))
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    gradients = torch.cat([each.flatten() for each in gradients])
    totals = [each.item() for each in without_terms(logged).values()]
    return [loss.item(), 1000 * gradients.abs().mean(), *totals]


def without_terms(logged):
    """The terms of a weighted sum count through their total."""
    return {name: value for name, value in logged.items() if not name.startswith("reward_")}


def moments_of_change(before, after):
    """Return the moments of an update, which those of the far larger weights would hide."""
    change = 100 * (after - before).detach()
    return [*moments(change.clamp(min=0)), *moments(change.clamp(max=0))]


def numbers_in(value):
    if isinstance(value, dict):
        return numbers_in([value[key] for key in sorted(value) if key not in INCIDENTAL])
    if isinstance(value, list):
        return [number for each in value for number in numbers_in(each)]
    return [zlib.crc32(value.encode()) % 100 if isinstance(value, str) else value or 0]


def values_of(path):
    if path.suffix == ".md":  # a model card's wording is no result
        return []
    if path.name == "curve.json":
        return numbers_in(list(map(without_terms, json.loads(path.read_text())["points"])))
    if path.suffix == ".json":
        return moments(numbers_in(json.loads(path.read_text())) or [0])
    if path.suffix == ".png":
        return moments(Image.open(path))
    if path.suffix == ".h5":
        with h5py.File(path) as store:
            return [*moments(store["features"]), *moments(store["boxes"])]
    return moments(torch.cat([each.flatten().double() for each in load_file(path).values()]))
