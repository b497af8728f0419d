"""Stage `score_test`: all metrics, for a run's chosen cells or for one reference of each image."""

from capswitch.config.job_params import Evaluate
from capswitch.config.schema import Section
from capswitch.core.files import write_document
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import Components, metrics
from capswitch.stages.shared.outputs import SCORES, STATISTICS, Description
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import HUMAN, Lineage, Task

VERSION = 1


class Params(Section):
    model: str | None = None
    seed: int | None = None
    evaluate: Evaluate
    curve_metrics: list[str] | None = None
    precision: str | None = None


def select(study: Study, run: RunId | None) -> Params:
    """Return one job's parameters. `run` is None for the job that gives the Human row."""
    return Params(
        model=run.model if run else None,
        seed=run.seed if run else None,
        evaluate=study.evaluate("test"),
        curve_metrics=study.curve_metrics("test"),
        precision=study.scoring_precision("test"),
    )


def components(params: Params, lineage: Lineage) -> Components:
    return metrics(params.evaluate, params.curve_metrics)


def run(params: Params, task: Task) -> None:
    from capswitch.stages.shared.scoring import score_decoded

    if task.has("captions"):
        score_decoded(task, params)
    else:
        _score_human(params, task)


def _score_human(params: Params, task: Task) -> None:
    """Score one reference of each test image against the others."""
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.scoring import evaluation_of, score_and_leave_gpu, write_scores

    held_out = evaluation_of(Inputs(task), params, "test").hold_out_human()
    if held_out is None:
        unavailable = {HUMAN: "it needs images with two or more references."}
        write_document(task.out / SCORES, "scores", {"systems": {}, "unavailable": unavailable})
        write_document(task.out / STATISTICS, "statistics", {"ids": [], "systems": {}})
        return
    evaluation, references = held_out
    systems = {HUMAN: references}
    descriptions = {HUMAN: Description(method=HUMAN, base=None, settings={})}
    scored = score_and_leave_gpu(params, evaluation, systems)
    write_scores(task, evaluation, systems, descriptions, scored)
