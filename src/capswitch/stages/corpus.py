"""Stage `corpus`: read and check the data, and build the vocabulary."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from capswitch.config import schema
from capswitch.config.job_params import Data, part_of
from capswitch.config.locations import base_pictures, content_digest, find_source
from capswitch.config.schema import Section
from capswitch.config.used_pictures import reading_of, used_pictures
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
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

VERSION = 2
# The version of how a user's own files are read. Generated and downloaded data do not follow it.
READERS_VERSION = 3
ISOLATED = True
_FEW_IMAGES = 1000


class VocabularyRules(Section):
    min_count: int
    rule: Literal["train", "toolkit"]
    tokenizer: Literal["words", "characters"]


class Params(Section):
    data: Data
    vocabulary: VocabularyRules
    base_pictures: str | None = None  # digests of the lists that `base` trained on, with spaces


def select(study: Study) -> Params:
    lists = {study.sources.digests[path] for path in base_pictures(study.params.bases)}
    return Params(
        data=part_of(study.params.data, Data, needs_images=not study.params.features.path),
        vocabulary=part_of(study.params.vocabulary, VocabularyRules),
        base_pictures=" ".join(sorted(lists)) or None,
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    """Return the readers' version, if the data is a user's files."""
    return {"the readers": READERS_VERSION} if "data.content" in lineage else {}


class Inspection(NamedTuple):
    """All that reading the data gives. Its faults and warnings are in `reading`."""

    reading: Reading
    corpus: Corpus
    files: dict[str, str]  # each picture's file, by image id
    vocabulary: Vocabulary | None  # None after a fault
    pictures: TrainingPictures


def run(params: Params, task: Task) -> None:
    digests = Digests()
    source = _source(task, params.data, digests)
    lists = (params.base_pictures or "").split()
    base = TrainingPictures.of_all(Path(task.context.place(digest)) for digest in lists)
    reading, corpus, files, vocabulary, pictures = inspect(
        source, params.data, params.vocabulary, digests.of, base
    )
    for used in reading.used[:3]:
        say(f"Read {used}")
    for warning in reading.warnings:
        say(f"Warning: {warning}")
    if reading.faults or vocabulary is None:
        raise CapswitchError("\n".join(reading.faults))
    # Features read these two files alone, so a changed caption or split extracts nothing again.
    images = {image: _describe_picture(source, files[image], digests) for image in sorted(files)}
    write_document(task.out / "images.json", "images", {"images": images}, indent=None)
    names = dict(sorted((example.id, example.file) for example in corpus.examples))
    write_document(task.out / "names.json", "names", {"files": names}, indent=None)
    corpus.save(task.out / "corpus.json")
    vocabulary.save(task.out / "vocabulary.json")
    pictures.save(task.out / TRAINING_PICTURES)
    findings = [_without_paths(warning, source) for warning in reading.warnings]
    write_document(task.out / "findings.json", "findings", {"findings": findings})
    digests.save()


def _source(task: Task, data: Data, digests: Digests) -> Source:
    """Return where the data is. Raise if the user's own has changed since the job was planned."""
    data_files = task.folder("data") / "files"
    data_path = task.context.data_path
    if not data_path:
        return Source.find(data_files)
    source = find_source(data_path, task.context.image_root)
    files = used_pictures(source, data, digests).files
    if content_digest(source, digests, files) != task.job.lineage["data.content"]:
        raise CapswitchError(f"{data_path} changed during the run. Run again.")
    if source.pictures_inside():  # the stage `data` has unpacked them
        return replace(source, image_root=data_files)
    return source


def _describe_picture(source: Source, file: str, digests: Digests) -> dict[str, str]:
    """Return all that a picture's features depend on."""
    path = source.image_root / file
    description = {"file": file, "digest": digests.of(path)}
    if is_rescaled(path):
        description["levels"] = "by range"
    return description


def _without_paths(warning: str, source: Source) -> str:
    """Return the warning without the user's folders, for the report and the model card."""
    folders = {str(path.parent) for path in source.annotations} | {str(source.image_root)}
    for folder in sorted(folders, key=len):
        warning = warning.replace(f"{folder}/", "").replace(f"{folder} ", "The data folder ")
    return warning


def inspect(
    source: Source,
    data: Data,
    rules: VocabularyRules | schema.Vocabulary,
    digest: Callable[[Path], str],
    base: TrainingPictures | None = None,
) -> Inspection:
    """Read and split the data, and gather its faults. `capswitch check` calls this too."""
    shares = Shares(data.split.val, data.split.test, data.split.seed)
    reading = reading_of(data)
    corpus, files, pictures = assemble(
        source,
        reading,
        tokenizer=rules.tokenizer,
        shares=shares,
        needs_images=data.needs_images,
        training_pictures=data.training_pictures,
        known_faulty=list(map(str, data.known_faulty)),
        sizes=data.subset.model_dump(exclude={"seed"}, exclude_none=True),
        subset_seed=data.subset.seed,
        digest=digest,
        base=base,
    )
    captions = [caption for example in corpus.examples for caption in example.tokenized]
    if rules.tokenizer == "words" and lacks_spaces(captions[:: len(captions) // 1000 + 1]):
        reading.faults.append(
            "The captions have no spaces between their words, so every score would be near 0. "
            "Set vocabulary.tokenizer to characters."
        )
    with_one_caption = [example.file for example in corpus.examples if len(example.captions) == 1]
    if with_one_caption:
        reading.warnings.append(
            f"Only one caption for {some(with_one_caption, 3)}. CIDEr and RL's reward are "
            "noisier there, and the Human row needs two."
        )
    if (training := len(corpus.split("train"))) < _FEW_IMAGES:
        reading.warnings.append(
            f"{training} training images are too few to learn from. A captioner needs several "
            "thousand."
        )
    vocabulary = None
    try:
        vocabulary = Vocabulary.build(corpus, rules.min_count, rules.rule) if captions else None
    except CapswitchError as error:
        reading.faults.append(str(error))
    return Inspection(reading, corpus, files, vocabulary, pictures)
