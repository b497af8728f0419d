"""Stage `decode_test`: choose each method's cell on validation, and decode only those."""

from capswitch.config import schema
from capswitch.config.job_params import Decode, Rerank, SetSize, SwitchBounds
from capswitch.config.schema import Section
from capswitch.core.files import read_document, write_document
from capswitch.core.run_id import RunId
from capswitch.stages.shared.choosing import choose, switch_bounds
from capswitch.stages.shared.components import Components, chat_versions, decoder, tuned_model
from capswitch.stages.shared.outputs import (
    list_systems,
    read_captions,
    read_scores,
    read_selection,
    write_captions,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task
from capswitch.switch.selection import RERANKED, main_switch

VERSION = 1


class Params(Section):
    model: str
    seed: int
    decode: Decode
    rival_prompt: str | None = None
    diversity: SetSize | None = None
    select: SwitchBounds | schema.Select  # the whole section only with `rerank`
    rerank: Rerank | None = None


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        decode=study.decode,
        rival_prompt=study.rival_prompt,
        diversity=study.diversity,
        select=study.params.select if study.rerank else study.switch_bounds,
        rerank=study.rerank,
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage)


def components(params: Params, lineage: Lineage) -> Components:
    return tuned_model(params.model, lineage) | decoder(params.decode.decoder)


def run(params: Params, task: Task) -> None:
    """Write each method's test captions, and its chosen settings in selection.json."""
    from capswitch.stages.shared.generate import CaptionMaker
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.variants import all_variants, chosen_reranked, variant_named

    entries = read_scores(task.folder("scores"))
    bounds = switch_bounds(entries["rl"]["scores"], params.select)
    chosen, warnings = choose(task, entries, bounds)
    inputs = Inputs(task)
    maker = CaptionMaker(inputs, params)
    ids = inputs.ids("test")
    variants = all_variants(inputs, params.rival_prompt, only=chosen.values())
    written = maker.write_all(variants, "test", task.out)
    descriptions = {name: written[name] for name in chosen.values()}

    if params.rerank:
        assert isinstance(params.select, schema.Select)
        switch = variant_named(inputs, chosen[main_switch(list(chosen))])
        reranked, rerank_warnings = chosen_reranked(task, switch, params.select)
        weightings = [reranked.description["settings"]]
        with maker.timed("test", reranked.name):
            (system,) = maker.rerank(
                reranked.model, reranked.classifier, "test", params.rerank, weightings
            )
        write_captions(task.out, reranked.name, ids, system)
        descriptions[reranked.name] = reranked.description
        chosen[RERANKED] = reranked.name
        warnings += rerank_warnings

    # These jobs have captioned the test images themselves, while they had their models loaded.
    for folder in (*task.folders("distilled").values(), *task.folders("compared").values()):
        tested = read_document(folder / "test" / "systems.json", "systems")["systems"]
        for name in tested:
            write_captions(task.out, name, ids, read_captions(folder / "test", name, ids))
        descriptions |= tested
        selection = read_selection(folder)
        chosen |= selection["chosen"]
        warnings += selection["warnings"]

    list_systems(task.out, "test", descriptions)
    selection = {"cider_floor": bounds.cider, "chosen": chosen, "warnings": warnings}
    write_document(task.out / "selection.json", "selection", selection)
