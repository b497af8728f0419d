"""Stage `rl`: self-critical training from the best CE weights, or else take the study's base."""

from capswitch.config.job_params import Reinforcement, WordLimit
from capswitch.config.schema import Section
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import Components, body, chat_versions
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

VERSION = 1
COSTLY = True


class Params(Section):
    model: str
    seed: int
    precision: str | None = None
    prompt: str | None = None  # of a chat model that is copied
    # To train:
    vocabulary: WordLimit | None = None
    rl: Reinforcement | None = None
    # To copy:
    base: str | None = None


def select(study: Study, run: RunId) -> Params:
    if study.trains:
        return Params(
            model=run.model,
            seed=run.seed,
            precision=study.params.precision,
            vocabulary=study.word_limit,
            rl=study.rl(run.model),
        )
    is_chat = study.sources.is_chat
    return Params(
        model=run.model,
        seed=run.seed,
        precision=study.params.precision if is_chat else None,
        prompt=study.params.prompt if is_chat else None,
        base=study.by_content(study.params.single_base),
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage) if "rl.lr" in lineage else {}  # a copy of `base` decodes nothing


def components(params: Params, lineage: Lineage) -> Components:
    return body(params.model)


def run(params: Params, task: Task) -> None:
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.base_model import copy_base
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.train import rl_options, train_captioner
    from capswitch.training.objectives.self_critical import SelfCritical

    if params.base:
        copy_base(task, params.base, params.model, params.prompt, params.precision)
        return
    assert params.rl
    inputs = Inputs(task)
    model = inputs.model(Captioner, "start")
    objective = SelfCritical(**rl_options(params.rl))
    train_captioner(inputs, params, model, objective, params.rl, "rl")
