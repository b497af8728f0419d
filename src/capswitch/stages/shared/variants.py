"""A run's variants: each a body with one classifier, whose captions are scored as a system."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from capswitch.config import schema
from capswitch.config.job_params import SwitchBounds
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.core.registry import CLASSIFIER_LOSSES
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.stages.shared.choosing import choose, reranking_bounds, switch_bounds
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import Description, read_scores, read_selection
from capswitch.stages.shared.task import Task
from capswitch.switch.bundle import dial
from capswitch.switch.selection import CONTRASTIVE, PROMPTED, RERANKED, choose_cells, main_switch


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


def all_variants(
    inputs: Inputs, rival_prompt: str | None = None, only: Container[str] | None = None
) -> Iterator[Variant]:
    """Yield CE, RL, a chat model under the rival prompt, and every cell of the grid.

    `only` has the names of those to keep. A classifier is loaded when its turn comes: a large
    model has room for few, so do not collect them.
    """
    rl = inputs.model(Captioner, "rl")
    grid = grid_variants(inputs.task.folder("classifiers"), rl, "rl", only)
    variants = chain(_untuned_variants(inputs, rl, rival_prompt), grid)
    return filter(lambda variant: only is None or variant.name in only, variants)


def _untuned_variants(inputs: Inputs, rl: Captioner, rival_prompt: str | None) -> Iterator[Variant]:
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


def grid_variants(
    folder: Path, model: Captioner, base: str, only: Container[str] | None = None
) -> Iterator[Variant]:
    """Yield those of a fine-tuned grid. On any base but RL, they are named after it too.

    Classifiers get the precision of the model's own. A cell with no name in `only` is not read.
    """
    frozen = model.classifier.detached()
    device, dtype = frozen.weight.device, frozen.weight.dtype
    prefix = "" if base == "rl" else f"{base}+"
    for name, cell in read_document(folder / "grid.json", "grid")["cells"].items():
        loss = CLASSIFIER_LOSSES[cell["tuning"]]
        ending = name.removeprefix(cell["tuning"])
        names = (prefix + method + ending for method in loss.labels)
        if only is not None and not any(name in only for name in names):
            continue
        tuning = loss.load()(**cell["settings"])
        path = folder / f"{name}.safetensors"
        classifiers = tuning.methods(Classifier.load(path, device, dtype), frozen)
        if not isinstance(classifiers, dict) or classifiers.keys() != loss.labels.keys():
            raise CapswitchError(
                f'{loss.declared_at}: let methods return {{"{loss.name}": classifier}}.'
            )
        for method in list(classifiers):  # each leaves the dictionary, so that it can be freed
            description = Description(method=prefix + method, base=base, settings=cell["settings"])
            yield Variant(prefix + method + ending, description, model, classifiers.pop(method))


def contrastive_variants(base: Variant, details: Iterable[float]) -> list[Variant]:
    """Return a variant for each strength of `contrastive`, with the base's model and classifier."""
    base_method = base.description["method"]
    method = CONTRASTIVE if base_method == "rl" else f"{CONTRASTIVE}+{base_method}"
    variants = []
    for detail in details:
        settings = base.description["settings"] | {"detail": detail}
        description = Description(
            method=method, base=base_method, settings=settings, decoder=CONTRASTIVE
        )
        variants.append(base._replace(name=f"{method}-detail{detail}", description=description))
    return variants


def variant_named(inputs: Inputs, name: str) -> Variant:
    """Return one of `all_variants`."""
    return next(all_variants(inputs, only={name}))


def chosen_switch(inputs: Inputs, select: SwitchBounds | schema.Select) -> Variant:
    """Return the variant that the dial turns, chosen by the validation scores."""
    entries = read_scores(inputs.task.folder("scores"))
    chosen = choose_cells(entries, switch_bounds(entries["rl"]["scores"], select))
    return variant_named(inputs, chosen[main_switch(list(chosen))])


def chosen_variants(inputs: Inputs) -> Iterator[Variant]:
    """Yield those of `all_variants` that `decode_test` chose, one for each method."""
    chosen = read_selection(inputs.task.folder("selection"))["chosen"]
    return all_variants(inputs, only=chosen.values())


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
