"""Stage `decode_val`: captions from every system, a system being a body with one classifier."""

from collections.abc import Container, Iterator
from functools import partial
from typing import Any, NamedTuple

from capswitch.decoding import DECODERS
from capswitch.decoding.captions import caption_split
from capswitch.files import read_document, write_document, write_json
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.progress import progress_bar
from capswitch.switch import TUNINGS
from capswitch.tables import resolve
from capswitch.training.seeding import seed_step


class System(NamedTuple):
    name: str
    description: dict[str, Any]
    model: Captioner
    classifier: Classifier


def decode(task: Task, split_name: str = "val", only: Container[str] | None = None) -> None:
    """Write each system's captions as COCO results, and `systems.json` to say what each one is."""
    inputs, options = Inputs(task), dict(task.params["decode"])
    decoder, batch_size = options.pop("decoder"), options.pop("batch_size")
    search = resolve(DECODERS, decoder)
    systems = [system for system in _systems(inputs) if only is None or system.name in only]
    with progress_bar(task.job.id, len(systems), unit="system") as bar:
        for name, _, model, classifier in systems:
            seed_step(inputs.device, task.params["seed"], 0)
            split = inputs.split(split_name, model)
            run = partial(search, classifier=classifier, **options)
            captions = caption_split(model, split, run, batch_size)
            ids = _coco_ids([example.id for example in split.examples])
            pairs = zip(ids, captions, strict=True)
            write_json(task.out / f"{name}.json", [{"image_id": n, "caption": c} for n, c in pairs])
            bar.update()
    described = {each.name: each.description | {"decoder": decoder} for each in systems}
    write_document(
        task.out / "systems.json", "systems", {"split": split_name, "systems": described}
    )


def _systems(inputs: Inputs) -> Iterator[System]:
    ce, rl = inputs.model(Captioner, "ce"), inputs.model(Captioner, "rl")
    yield System("ce", {"method": "ce", "base": None, "settings": {}}, ce, ce.classifier)
    yield System("rl", {"method": "rl", "base": "ce", "settings": {}}, rl, rl.classifier)
    folder, frozen = inputs.task.input("finetune"), rl.classifier.copy()
    for name, cell in read_document(folder / "grid.json", "grid")["cells"].items():
        tuning = resolve(TUNINGS, cell["tuning"])(**cell["settings"])
        tuned = Classifier.load(folder / f"{name}.safetensors", inputs.device)
        for method, classifier in tuning.methods(tuned, frozen).items():
            description = {"method": method, "base": "rl", "settings": cell["settings"]}
            yield System(method + name.removeprefix(cell["tuning"]), description, rl, classifier)


def _coco_ids(ids: list[str]) -> list[int] | list[str]:
    """COCO's tools want numbers. Ids such as '007' stay text."""
    numeric = all(each.isascii() and each.isdigit() and str(int(each)) == each for each in ids)
    return [int(each) for each in ids] if numeric else ids
