"""A run's systems, a system being a body with one classifier."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.core.files import read_document
from capswitch.core.registry import CLASSIFIER_LOSSES
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import read_scores, read_selection
from capswitch.switch.selection import PROMPTED, Bounds, choose_cells, main_switch


class System(NamedTuple):
    name: str
    description: dict[str, Any]
    model: Captioner
    classifier: Classifier


def all_systems(inputs: Inputs) -> Iterator[System]:
    rl, base = inputs.model(Captioner, "rl"), None
    ce = rl  # the model as it came, in a study with a base
    if inputs.task.has("ce"):
        ce, base = inputs.model(Captioner, "ce"), "ce"
        yield System("ce", {"method": "ce", "base": None, "settings": {}}, ce, ce.classifier)
    yield System("rl", {"method": "rl", "base": base, "settings": {}}, rl, rl.classifier)
    if prompt := inputs.params.rival_prompt:
        rival = {"method": PROMPTED, "base": "rl", "settings": {}}
        yield System(PROMPTED, rival, ce.asked(prompt), ce.classifier)
    yield from switched(inputs.task.folder("classifiers"), rl, "rl")


def switched(folder: Path, model: Captioner, base: str) -> Iterator[System]:
    """Those of a fine-tuned grid. On any base but RL, they are named after it too."""
    frozen, prefix = model.classifier.copy(), "" if base == "rl" else f"{base}+"
    for name, cell in read_document(folder / "grid.json", "grid")["cells"].items():
        tuning = CLASSIFIER_LOSSES.load(cell["tuning"])(**cell["settings"])
        tuned = Classifier.load(folder / f"{name}.safetensors", frozen.weight.device)
        for method, classifier in tuning.methods(tuned, frozen).items():
            description = {"method": prefix + method, "base": base, "settings": cell["settings"]}
            ending = name.removeprefix(cell["tuning"])
            yield System(prefix + method + ending, description, model, classifier)


def chosen_switch(inputs: Inputs) -> System:
    """The one that the dial turns, from the validation scores."""
    scored, rule = read_scores(inputs.task.folder("scores")), inputs.params.select
    bounds = Bounds.of(scored["rl"]["scores"], rule.min_cider_share, rule.max_chair_rise)
    chosen = choose_cells(scored, bounds)
    name = chosen[main_switch(list(chosen))]
    return next(each for each in all_systems(inputs) if each.name == name)


def chosen_systems(inputs: Inputs) -> dict[str, System]:
    """By method."""
    chosen = read_selection(inputs.task.folder("selection"))["chosen"]
    by_name = {each.name: each for each in all_systems(inputs) if each.name in chosen.values()}
    return {method: by_name[name] for method, name in chosen.items() if name in by_name}
