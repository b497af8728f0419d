"""Stage `ce`: train a new captioner with cross-entropy. For RL on a chat model, copy that."""

from capswitch.config.job_params import CrossEntropy, Settings, WordLimit
from capswitch.config.schema import Section
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import Components, body
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

VERSION = 1
COSTLY = True


class Params(Section):
    model: str
    seed: int
    precision: str
    vocabulary: WordLimit
    # To train:
    architectures: dict[str, Settings] | None = None
    ce: CrossEntropy | None = None
    # To copy:
    base: str | None = None
    prompt: str | None = None


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        precision=study.params.precision,
        vocabulary=study.word_limit,
        architectures=study.sizes(run.model) if study.is_from_scratch else None,
        ce=study.ce(run.model) if study.is_from_scratch else None,
        base=study.by_content(study.params.single_base),
        prompt=study.params.prompt if study.sources.is_chat else None,
    )


def components(params: Params, lineage: Lineage) -> Components:
    return body(params.model)


def run(params: Params, task: Task) -> None:
    from capswitch.stages.shared.base_model import copy_base
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.train import ce_options, new_captioner, train_captioner
    from capswitch.training.objectives import cross_entropy

    if params.base:
        copy_base(task, params.base, params.model, params.prompt, params.precision)
        return
    assert params.architectures and params.ce
    inputs = Inputs(task)
    model = new_captioner(inputs, params.architectures, params.ce, params.seed)
    objective = cross_entropy.CrossEntropy(**ce_options(params.ce))
    train_captioner(inputs, params, model, objective, params.ce, "ce")
