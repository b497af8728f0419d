"""Stage `score_val`: the quick metrics, for every cell."""

from capswitch.config.job_params import Evaluate
from capswitch.config.schema import Section
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import Components, metrics
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

VERSION = 1


class Params(Section):
    model: str
    seed: int
    evaluate: Evaluate
    curve_metrics: list[str] | None = None
    precision: str | None = None


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        evaluate=study.evaluate("val"),
        curve_metrics=study.curve_metrics("val"),
        precision=study.scoring_precision("val"),
    )


def components(params: Params, lineage: Lineage) -> Components:
    return metrics(params.evaluate, params.curve_metrics)


def run(params: Params, task: Task) -> None:
    from capswitch.stages.shared.scoring import score_decoded

    score_decoded(task, params)
