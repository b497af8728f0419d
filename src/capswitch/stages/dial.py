"""Stage `dial`: on validation, turn the switch by degrees, and try each setting of `reranked`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from capswitch.config.job_params import (
    Decode,
    Evaluate,
    Rerank,
    SetSize,
    SwitchBounds,
    absent_if_false,
    part_of,
)
from capswitch.config.schema import Section
from capswitch.core.progress import progress_bar
from capswitch.core.run_id import RunId
from capswitch.metrics.evaluation import System
from capswitch.stages.shared.components import (
    Components,
    chat_versions,
    decoder,
    metrics,
    tuned_model,
)
from capswitch.stages.shared.outputs import (
    Description,
    read_captions,
    write_captions,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task
from capswitch.switch.selection import RERANKED

if TYPE_CHECKING:
    from capswitch.stages.shared.generate import CaptionMaker
    from capswitch.stages.shared.variants import Variant

VERSION = 1


class Dial(Section):
    detail: list[float]
    no_stutter: bool = absent_if_false()


class Params(Section):
    model: str
    seed: int
    decode: Decode
    diversity: SetSize | None = None
    select: SwitchBounds
    evaluate: Evaluate
    curve_metrics: list[str] | None = None
    precision: str | None = None
    rerank: Rerank | None = None
    dial: Dial


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        decode=study.decode,
        diversity=study.diversity,
        select=study.switch_bounds,
        evaluate=study.evaluate("val"),
        curve_metrics=study.curve_metrics("val"),
        precision=study.scoring_precision("val"),
        rerank=study.rerank,
        dial=part_of(study.params.dial, Dial, no_stutter=study.no_stutter),
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage)


def components(params: Params, lineage: Lineage) -> Components:
    return (
        tuned_model(params.model, lineage)
        | decoder(params.decode.decoder)
        | metrics(params.evaluate, params.curve_metrics)
    )


class _Cell(NamedTuple):
    method: str
    settings: dict[str, Any]
    system: System


def run(params: Params, task: Task) -> None:
    """Caption and score the validation split at each setting of the dial and of reranking."""
    from capswitch.stages.shared.generate import CaptionMaker
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.scoring import evaluation_of, score_captions, write_scores
    from capswitch.stages.shared.variants import chosen_switch

    inputs = Inputs(task)
    switch = chosen_switch(inputs, params.select)
    evaluation = evaluation_of(inputs, params, "val")
    rl_captions = read_captions(task.folder("captions"), "rl", evaluation.ids)
    search_count = len(params.dial.detail) + (len(params.rerank.detail) if params.rerank else 0)
    systems, descriptions = {}, {}
    with progress_bar(task.job.id, search_count, unit="search") as bar:
        for cells in _searches(params, CaptionMaker(inputs, params), switch):
            for method, settings, system in cells:
                name = "-".join([method, *(f"{key}{value}" for key, value in settings.items())])
                write_captions(task.out, name, evaluation.ids, system)
                systems[name] = replace(system, base=rl_captions)
                descriptions[name] = Description(
                    method=method,
                    base="rl",
                    settings=switch.description["settings"] | settings,
                    decoder=params.decode.decoder if method == "dial" else "beam",
                )
            bar.update()
    scored = score_captions(params, evaluation, systems)
    write_scores(task, evaluation, systems, descriptions, scored)


def _searches(params: Params, maker: CaptionMaker, switch: Variant) -> Iterator[list[_Cell]]:
    """Yield the cells of each pass over the validation images. One serves every weighting."""
    from capswitch.switch.bundle import dial

    rl_classifier = switch.model.classifier
    for detail in params.dial.detail:
        is_mix = 0 < detail < 1  # the ends are the papers' methods
        turned = switch._replace(
            model=switch.model.without_stutters(is_mix and params.dial.no_stutter),
            classifier=dial(rl_classifier, switch.classifier, detail),
        )
        yield [_Cell("dial", {"detail": detail}, maker.generate(turned, "val"))]
        del turned  # a large model has room for few classifiers
    rerank = params.rerank
    if rerank is None:
        return
    weightings = [
        {"length_weight": length_weight, "listener_weight": listener_weight}
        for length_weight, listener_weight in product(rerank.length_weight, rerank.listener_weight)
    ]
    for detail in rerank.detail:
        classifier = dial(rl_classifier, switch.classifier, detail)
        systems = maker.rerank(switch.model, classifier, "val", rerank, weightings)
        yield [
            _Cell(RERANKED, {"detail": detail, **weights}, system)
            for weights, system in zip(weightings, systems, strict=True)
        ]
