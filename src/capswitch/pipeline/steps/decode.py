"""Stage `decode_val`: captions from every system."""

from collections.abc import Sequence
from functools import partial

from capswitch.decoding import DECODERS
from capswitch.decoding.captions import caption_split
from capswitch.files import write_document
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import write_captions
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.systems import all_systems
from capswitch.progress import progress_bar
from capswitch.tables import resolve
from capswitch.training.seeding import seed_step


def decode(
    task: Task,
    split_name: str = "val",
    only: Sequence[str] | None = None,
    inputs: Inputs | None = None,
) -> None:
    """Write each system's captions as COCO results, and `systems.json` to say what each one is."""
    inputs, options = inputs or Inputs(task), dict(task.params["decode"])
    decoder, batch_size = options.pop("decoder"), options.pop("batch_size")
    search = resolve(DECODERS, decoder)
    by_name = {system.name: system for system in all_systems(inputs)}
    systems = [by_name[name] for name in only or by_name]
    with progress_bar(task.job.id, len(systems), unit="system") as bar:
        for name, _, model, classifier in systems:
            seed_step(inputs.device, task.params["seed"], 0)
            split = inputs.split(split_name, model)
            run = partial(search, classifier=classifier, **options)
            captions = caption_split(model, split, run, batch_size)
            write_captions(task.out, name, [example.id for example in split.examples], captions)
            bar.update()
    described = {each.name: each.description | {"decoder": decoder} for each in systems}
    write_document(
        task.out / "systems.json", "systems", {"split": split_name, "systems": described}
    )
