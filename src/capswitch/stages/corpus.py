"""Stage `corpus`: read and check the data, and build the vocabulary."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from capswitch.config import schema
from capswitch.config.job_params import Data
from capswitch.config.locations import content_digest, find_source
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import write_document
from capswitch.core.progress import say
from capswitch.data.assembly import assemble
from capswitch.data.corpus import Corpus
from capswitch.data.images import is_rescaled
from capswitch.data.readers.reading import Reading
from capswitch.data.readers.source import Source
from capswitch.data.splitting import Shares
from capswitch.data.tokens import lacks_spaces
from capswitch.data.training_pictures import TRAINING_PICTURES, TrainingPictures
from capswitch.data.vocabulary import Vocabulary
from capswitch.stages.shared.task import Task

_FEW_IMAGES = 1000


class Inspection(NamedTuple):
    reading: Reading
    corpus: Corpus
    files: dict[str, str]
    vocabulary: Vocabulary | None
    pictures: TrainingPictures


def run(task: Task) -> None:
    digests, context = Digests(), task.context
    if context.data_path:
        source = find_source(context.data_path, context.image_root)
        if (
            content_digest(source, digests, source.image_files())
            != task.job.lineage["data.content"]
        ):
            raise CapswitchError(f"{context.data_path} changed during the run. Run again.")
        if source.pictures_inside():
            source = replace(source, image_root=task.folder("data") / "files")
    else:
        source = Source.find(task.folder("data") / "files")
    listed = task.params.base_pictures
    base = TrainingPictures.load(Path(context.place(listed))) if listed else None
    reading, corpus, files, vocabulary, pictures = inspect(
        source, task.params.data, task.params.vocabulary, digests.of, base
    )
    for used in reading.used[:3]:
        say(f"Read {used}")
    for warning in reading.warnings:
        say(f"Warning: {warning}")
    if reading.faults or vocabulary is None:
        raise CapswitchError("\n".join(reading.faults))
    # Features read these two files alone, so a changed caption or split extracts nothing again.
    images = {image: _described(source, files[image], digests) for image in sorted(files)}
    write_document(task.out / "images.json", "images", {"images": images}, indent=None)
    names = dict(sorted((example.id, example.file) for example in corpus.examples))
    write_document(task.out / "names.json", "names", {"files": names}, indent=None)
    corpus.save(task.out / "corpus.json")
    vocabulary.save(task.out / "vocabulary.json")
    pictures.save(task.out / TRAINING_PICTURES)
    findings = [_without_paths(warning, source) for warning in reading.warnings]
    write_document(task.out / "findings.json", "findings", {"findings": findings})
    digests.save()


def _described(source: Source, file: str, digests: Digests) -> dict[str, str]:
    """Return all that a picture's features depend on."""
    path = source.image_root / file
    description = {"file": file, "digest": digests.of(path)}
    if is_rescaled(path):
        description["levels"] = "by range"
    return description


def _without_paths(warning: str, source: Source) -> str:
    """Return it without the user's folders, as it goes into the report and the model card."""
    folders = {str(path.parent) for path in source.annotations} | {str(source.image_root)}
    for folder in sorted(folders, key=len):
        warning = warning.replace(f"{folder}/", "").replace(f"{folder} ", "The data folder ")
    return warning


def inspect(
    source: Source,
    data: Data,
    words: schema.Vocabulary,
    digest: Callable[[Path], str],
    base: TrainingPictures | None = None,
) -> Inspection:
    """This is all of `capswitch check`, too."""
    tokenizer, needs_images = words.tokenizer, data.needs_images
    shares = Shares(data.split.val, data.split.test, data.split.seed)
    choices = data.pick(["encoding", "separator", "sheet", "skip_faulty"])
    reading = Reading(data.columns.model_dump(), **choices)
    corpus, files, pictures = assemble(
        source,
        reading,
        tokenizer=tokenizer,
        shares=shares,
        needs_images=needs_images,
        known_faulty=list(map(str, data.known_faulty)),
        sizes=data.subset.model_dump(exclude={"seed"}, exclude_none=True),
        subset_seed=data.subset.seed,
        digest=digest,
        base=base,
    )
    captions = [caption for example in corpus.examples for caption in example.tokenized]
    if tokenizer == "words" and lacks_spaces(captions[:: len(captions) // 1000 + 1]):
        reading.faults.append(
            "The captions have no spaces between their words, so every score would be near 0. "
            "Set vocabulary.tokenizer to characters."
        )
    if single := [each.file for each in corpus.examples if len(each.captions) == 1]:
        reading.warnings.append(
            f"Only one caption for {some(single, 3)}. CIDEr and RL's reward are noisier there, and "
            "the Human row needs two."
        )
    if (training := len(corpus.split("train"))) < _FEW_IMAGES:
        reading.warnings.append(
            f"{training} training images are too few to learn from. A captioner needs several "
            "thousand."
        )
    vocabulary = None
    try:
        vocabulary = Vocabulary.build(corpus, words.min_count, words.rule) if captions else None
    except CapswitchError as error:
        reading.faults.append(str(error))
    return Inspection(reading, corpus, files, vocabulary, pictures)
