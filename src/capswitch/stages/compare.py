"""Stage `compare`: try one method's settings on validation, and caption test with the chosen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from capswitch.config import schema
from capswitch.config.job_params import (
    Contrastive,
    Decode,
    Evaluate,
    SetSize,
    SwitchBounds,
    WordLimit,
    absent_if_none,
    part_of,
)
from capswitch.config.schema import Section
from capswitch.core.registry import (
    ARCHITECTURES,
    CLASSIFIER_LOSSES,
    OBJECTIVES,
    SAMPLERS,
    comparisons,
)
from capswitch.core.run_id import RunId
from capswitch.stages import finetune
from capswitch.stages.shared.comparisons import SWITCH_ON_CE
from capswitch.stages.shared.components import (
    Components,
    body,
    chat_versions,
    decoder,
    metrics,
    named,
    tuned_model,
)
from capswitch.stages.shared.outputs import (
    GRID,
    Description,
    read_captions,
    retrained_folder,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import RESULTS, Lineage, Task
from capswitch.switch.selection import CONTRASTIVE

if TYPE_CHECKING:
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.trial import Trial
    from capswitch.stages.shared.variants import Variant

VERSION = 1
CONTRASTIVE_VERSION = 1  # of that decoder and its groups, which only one job of a run uses


class Compare(Section):
    method: str | None = absent_if_none()  # an objective
    sampler: str | None = absent_if_none()
    cells: list[list[Any]] | None = absent_if_none()  # each the ending of a name, and its settings
    switch_on: str | None = absent_if_none()  # the method whose model also gets the switch
    rule: Literal["r_at_1", "human_curve"]  # what chooses a cell


class Params(Section):
    model: str
    seed: int
    decode: Decode
    diversity: SetSize | None = None
    select: SwitchBounds
    evaluate: Evaluate
    curve_metrics: list[str] | None = None
    precision: str | None = None
    # For the switch:
    vocabulary: WordLimit | None = None
    finetune: schema.Finetune | None = None
    contrastive: Contrastive | None = None
    compare: Compare


def select(study: Study, run: RunId, method: str) -> Params:
    switch = finetune.select(study, run) if study.comparisons.has_switch(method) else None
    is_contrastive = method == CONTRASTIVE
    return Params(
        model=run.model,
        seed=run.seed,
        decode=study.decode,
        diversity=study.diversity,
        select=study.switch_bounds,
        evaluate=study.evaluate("val"),
        curve_metrics=study.curve_metrics("val"),
        precision=switch.precision if switch else study.scoring_precision("val"),
        vocabulary=switch.vocabulary if switch else None,
        finetune=switch.finetune if switch else None,
        contrastive=part_of(study.params.contrastive, Contrastive) if is_contrastive else None,
        compare=_select_method(study, method),
    )


def _select_method(study: Study, method: str) -> Compare:
    """Return one method's parameters: what it trains or samples, its grid, and how to choose."""
    if method == SWITCH_ON_CE:
        return Compare(switch_on="ce", rule="r_at_1")
    if method == CONTRASTIVE:
        return Compare(rule="r_at_1")
    section, declared = study.params.comparisons, comparisons()[method]
    # A cell's settings also name the models that it was trained with.
    listener_key = "listener_model" if "reward_model" in declared.needs else "reward_model"
    setting_of_aid = {
        "listener": (listener_key, "listener"),
        "similar_images": ("similarity_model", "listener"),
        "entailment": ("nli_model", study.by_content(section.nli_model)),
        "reward_model": ("reward_model", study.by_content(section.reward_model)),
    }
    aid_models = dict(setting_of_aid[aid] for aid in declared.needs)
    cells = study.comparisons.cells(method)
    return Compare(
        method=method if method in OBJECTIVES else None,
        sampler=None if method in OBJECTIVES else method,
        cells=[[ending, settings | aid_models] for ending, settings in cells.items()],
        switch_on=method if study.comparisons.has_switch(method) else None,
        rule=declared.select,
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    versions = chat_versions(lineage)
    if "contrastive.detail" in lineage:
        versions[CONTRASTIVE] = CONTRASTIVE_VERSION
    return versions


def components(params: Params, lineage: Lineage) -> Components:
    objective = OBJECTIVES[params.compare.method] if params.compare.method else None
    used = tuned_model(params.model, lineage) if params.contrastive else body(params.model)
    if objective and objective.architecture in ARCHITECTURES.plugged:
        used |= named(ARCHITECTURES, objective.architecture)
    if params.finetune:
        used |= named(CLASSIFIER_LOSSES, *params.finetune.methods)
    used |= decoder(params.decode.decoder)
    if objective and objective.sampling:
        used |= named(OBJECTIVES, objective.name)
    if params.compare.sampler:
        used |= named(SAMPLERS, params.compare.sampler)
    return used | metrics(params.evaluate, params.curve_metrics)


def run(params: Params, task: Task) -> None:
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.trial import Trial

    inputs = Inputs(task)
    trial = Trial(inputs, params, params.compare.rule)
    if params.compare.cells:
        cells = _objective_cells if params.compare.method else _sampler_cells
        rl_captions = read_captions(task.folder("captions"), "rl", trial.evaluation.ids)
        trial.validate(cells(params, inputs), rl_captions)
        trial.test(cells(params, inputs))
    if params.compare.switch_on:
        _try_switch(params, inputs, trial)
    if params.contrastive:
        _try_contrastive(params, inputs, trial)
    trial.write()


def _try_contrastive(params: Params, inputs: Inputs, trial: Trial) -> None:
    """Try each strength of `contrastive` on the RL model, and then on its chosen switch."""
    from capswitch.stages.shared.variants import chosen_switch, contrastive_variants, untuned

    assert params.contrastive
    switch = chosen_switch(inputs, params.select)
    for base in (untuned("rl", None, switch.model), switch):
        cells = contrastive_variants(base, params.contrastive.detail)
        base_captions = read_captions(inputs.task.folder("captions"), base.name, inputs.ids("val"))
        trial.validate(cells, base_captions)
        trial.test(cells)


def _objective_cells(params: Params, inputs: Inputs) -> Iterator[Variant]:
    """Yield a variant for each setting of the objective, loading one model at a time."""
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.variants import Variant

    method, run = str(params.compare.method), RunId(params.model, params.seed)
    for ending, settings in params.compare.cells or ():
        model = inputs.model(Captioner, retrained_folder(inputs.task, run, method + ending))
        description = Description(method=method, base="rl", settings=settings)
        yield Variant(method + ending, description, model, model.classifier)


def _sampler_cells(params: Params, inputs: Inputs) -> Iterator[Variant]:
    """Yield a variant for each setting of the sampler, on the CE and the RL model."""
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.variants import Variant

    sampler = str(params.compare.sampler)
    for base in filter(inputs.task.has, ("ce", "rl")):
        model = inputs.model(Captioner, base)
        method = sampler if SAMPLERS[sampler].single else f"{base}+{sampler}"
        for ending, settings in params.compare.cells or ():
            description = Description(method=method, base=base, settings=settings, decoder=sampler)
            yield Variant(method + ending, description, model, model.classifier)


def _try_switch(params: Params, inputs: Inputs, trial: Trial) -> None:
    """Fine-tune the grid on the objective's chosen model, or else on CE's, and try its cells."""
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.variants import untuned

    task, method = inputs.task, params.compare.method
    if method:
        folder = retrained_folder(task, RunId(params.model, params.seed), trial.chosen[method])
        model = inputs.model(Captioner, folder)
        base_captions = trial.systems[trial.chosen[method]]
    else:
        folder = task.folder("ce")
        model = inputs.model(Captioner, folder)
        base_captions = trial.maker.generate(untuned("ce", None, model), "val")
    grid_params = part_of(params, finetune.Params)
    base_job = folder.relative_to(RESULTS).as_posix()
    finetune.tune_grid(grid_params, inputs, model, base_job, task.out / GRID)
    trial.validate(_switch_cells(params.compare, task, model), base_captions)
    trial.test(_switch_cells(params.compare, task, model))


def _switch_cells(compare: Compare, task: Task, model: Captioner) -> Iterator[Variant]:
    """Yield the grid's variants. Each also names the models that its base was trained with."""
    from capswitch.stages.shared.variants import grid_variants

    aid_models: dict[str, str] = {}
    for _, settings in compare.cells or ():
        aid_models |= {key: value for key, value in settings.items() if key.endswith("_model")}
    for variant in grid_variants(task.out / GRID, model, str(compare.switch_on)):
        description = variant.description.copy()
        description["settings"] = description["settings"] | aid_models
        yield variant._replace(description=description)
