"""Stage `decode_val`: captions of the validation images, from every variant."""

from capswitch.config.job_params import Decode, SetSize
from capswitch.config.schema import Section
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import Components, chat_versions, decoder, tuned_model
from capswitch.stages.shared.outputs import list_systems
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

VERSION = 1


class Params(Section):
    model: str
    seed: int
    decode: Decode
    rival_prompt: str | None = None
    diversity: SetSize | None = None


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        decode=study.decode,
        rival_prompt=study.rival_prompt,
        diversity=study.diversity,
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage)


def components(params: Params, lineage: Lineage) -> Components:
    return tuned_model(params.model, lineage) | decoder(params.decode.decoder)


def run(params: Params, task: Task) -> None:
    from capswitch.stages.shared.generate import CaptionMaker
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.variants import all_variants

    inputs = Inputs(task)
    variants = all_variants(inputs, params.rival_prompt)
    descriptions = CaptionMaker(inputs, params).write_all(variants, "val", task.out)
    list_systems(task.out, "val", descriptions)
