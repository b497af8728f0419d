"""Stage `corpus`: read and check the data, and build the vocabulary."""

from capswitch.data.source import Source
from capswitch.data.vocabulary import Vocabulary
from capswitch.errors import CapswitchError
from capswitch.files import write_document
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.job import Task
from capswitch.pipeline.locations import content_digest, find_source, user_images


def prepare(task: Task) -> None:
    digests, context = Digests(), task.context
    if context.data_path:
        source = find_source(context.data_path, context.image_root)
        files = user_images(source)
        if content_digest(source, digests) != task.job.lineage["data.content"]:
            raise CapswitchError(f"{context.data_path} changed during the run. Run again.")
    else:
        source = Source.find(task.input("data") / "files")
        files = source.image_files()
    corpus = source.read()
    matched = zip(corpus.examples, source.match_images(corpus, files), strict=True)
    # Features read this file alone, so a changed caption or split extracts nothing again.
    images = {
        example.id: {"file": file, "digest": digests.of(source.image_root / file)}
        for example, file in sorted(matched, key=lambda pair: pair[0].id)
    }
    write_document(task.out / "images.json", "images", {"images": images}, indent=None)
    corpus.save(task.out / "corpus.json")
    Vocabulary.build(corpus, **task.params["vocabulary"]).save(task.out / "vocabulary.json")
    digests.save()
