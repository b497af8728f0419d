"""Stage `corpus`: read and check the data, and build the vocabulary."""

from capswitch.data.source import Source
from capswitch.errors import CapswitchError
from capswitch.files import write_document
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.inspection import inspect
from capswitch.pipeline.job import Task
from capswitch.pipeline.locations import content_digest, find_source
from capswitch.progress import say


def prepare(task: Task) -> None:
    digests, context = Digests(), task.context
    if context.data_path:
        source = find_source(context.data_path, context.image_root)
        if content_digest(source, digests) != task.job.lineage["data.content"]:
            raise CapswitchError(f"{context.data_path} changed during the run. Run again.")
    else:
        source = Source.find(task.input("data") / "files")
    reading, corpus, files, vocabulary = inspect(source, task.params, digests.of)
    for warning in reading.warnings:
        say(f"Warning: {warning}")
    if reading.faults or vocabulary is None:
        raise CapswitchError("\n".join(reading.faults))
    # Features read these two files alone, so a changed caption or split extracts nothing again.
    images = {
        image: {"file": files[image], "digest": digests.of(source.image_root / files[image])}
        for image in sorted(files)
    }
    write_document(task.out / "images.json", "images", {"images": images}, indent=None)
    names = dict(sorted((example.id, example.file) for example in corpus.examples))
    write_document(task.out / "names.json", "names", {"files": names}, indent=None)
    corpus.save(task.out / "corpus.json")
    vocabulary.save(task.out / "vocabulary.json")
    digests.save()
