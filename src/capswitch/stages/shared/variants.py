"""A run's variants: each a body with one classifier, whose captions are scored as a system."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from capswitch.config import schema
from capswitch.config.job_params import SwitchBounds
from capswitch.core.files import read_document
from capswitch.core.registry import CLASSIFIER_LOSSES
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.stages.shared.choosing import choose, reranking_bounds, switch_bounds
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import Description, read_scores, read_selection
from capswitch.stages.shared.task import Task
from capswitch.switch.bundle import dial
from capswitch.switch.selection import PROMPTED, RERANKED, choose_cells, main_switch


class Variant(NamedTuple):
    name: str  # such as 'wft_bp-lr0.001-beta_prime1.0'
    description: Description
    model: Captioner
    classifier: Classifier


def untuned(method: str, base: str | None, model: Captioner) -> Variant:
    """Return the model with the classifier that it has, named after the method."""
    return Variant(
        method, Description(method=method, base=base, settings={}), model, model.classifier
    )


def all_variants(inputs: Inputs, rival_prompt: str | None = None) -> Iterator[Variant]:
    """Yield CE, RL, a chat model under the rival prompt, and every cell of the grid."""
    rl = inputs.model(Captioner, "rl")
    if inputs.task.has("ce"):
        before_rl = inputs.model(Captioner, "ce")
        yield untuned("ce", None, before_rl)
        yield untuned("rl", "ce", rl)
    else:  # the study has a base, and `rl` is that model as it came
        before_rl = rl
        yield untuned("rl", None, rl)
    if rival_prompt:
        description = Description(method=PROMPTED, base="rl", settings={})
        yield Variant(
            PROMPTED, description, before_rl.with_prompt(rival_prompt), before_rl.classifier
        )
    yield from grid_variants(inputs.task.folder("classifiers"), rl, "rl")


def grid_variants(folder: Path, model: Captioner, base: str) -> Iterator[Variant]:
    """Yield those of a fine-tuned grid. On any base but RL, they are named after it too."""
    frozen = model.classifier.copy()
    prefix = "" if base == "rl" else f"{base}+"
    for name, cell in read_document(folder / "grid.json", "grid")["cells"].items():
        tuning = CLASSIFIER_LOSSES.load(cell["tuning"])(**cell["settings"])
        tuned = Classifier.load(folder / f"{name}.safetensors", frozen.weight.device)
        ending = name.removeprefix(cell["tuning"])
        for method, classifier in tuning.methods(tuned, frozen).items():
            description = Description(method=prefix + method, base=base, settings=cell["settings"])
            yield Variant(prefix + method + ending, description, model, classifier)


def chosen_switch(inputs: Inputs, select: SwitchBounds | schema.Select) -> Variant:
    """Return the variant that the dial turns, chosen by the validation scores."""
    entries = read_scores(inputs.task.folder("scores"))
    chosen = choose_cells(entries, switch_bounds(entries["rl"]["scores"], select))
    name = chosen[main_switch(list(chosen))]
    return next(variant for variant in all_variants(inputs) if variant.name == name)


def chosen_variants(inputs: Inputs) -> dict[str, Variant]:
    """Return the variant that `decode_test` chose for each method of `all_variants`."""
    chosen = read_selection(inputs.task.folder("selection"))["chosen"]
    by_name = {
        variant.name: variant for variant in all_variants(inputs) if variant.name in chosen.values()
    }
    return {method: by_name[name] for method, name in chosen.items() if name in by_name}


def chosen_reranked(
    task: Task, switch: Variant, select: schema.Select
) -> tuple[Variant, list[str]]:
    """Return the best cell of `reranked`, with the classifier that proposes, and warnings."""
    entries = read_scores(task.folder("dial"), RERANKED)
    remedy = "Add lower values to rerank.detail, or raise select.reranked_cider_loss."
    chosen, warnings = choose(task, entries, reranking_bounds(task, select), remedy=remedy)
    description = entries[chosen[RERANKED]]["system"]
    classifier = dial(switch.model.classifier, switch.classifier, description["settings"]["detail"])
    return Variant(chosen[RERANKED], description, switch.model, classifier), warnings
