"""From a reader's entries to a corpus, with every fault found on the way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from capswitch.core.digests import digest_of, file_digest
from capswitch.core.errors import CapswitchError, some
from capswitch.data.copies import Fingerprints, copy_groups, fingerprints
from capswitch.data.corpus import Corpus, Example
from capswitch.data.image_files import MOST_LISTED, locate, report_unreadable, unreadable_files
from capswitch.data.leaks import leaks
from capswitch.data.limits import MAX_CAPTION_CHARACTERS
from capswitch.data.names import Names, stem, without_suffix
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named
from capswitch.data.readers.source import Source
from capswitch.data.splitting import Shares, Ties, complete_splits, subset
from capswitch.data.tokens import TOKENIZERS
from capswitch.data.training_pictures import TrainingPictures


class Assembled(NamedTuple):
    """A data set that is read and split."""

    corpus: Corpus
    files: dict[str, str]  # by id: the image's path below the root, for those that are there
    pictures: TrainingPictures


def assemble(
    source: Source,
    reading: Reading,
    *,
    tokenizer: str = "words",
    shares: Shares = Shares(),  # noqa: B008
    needs_images: bool = True,
    training_pictures: bool = True,
    known_faulty: Iterable[str] = (),
    sizes: Mapping[str, int | None] | None = None,
    subset_seed: int = 0,
    digest: Callable[[Path], str] = file_digest,
    base: TrainingPictures | None = None,
) -> Assembled:
    """Read, check and split a data set. Faults and warnings go into `reading`.

    Without `training_pictures`, the pictures that the data puts into training are never looked
    for, and all others must be there.
    """
    root = source.image_root
    names = Names(source.image_files())
    reading.is_image = lambda cell: bool(names.find(cell))
    entries = source.entries(reading)

    def is_pictured(entry: Entry) -> bool:
        return training_pictures or entry.split != "train"

    needs_images = needs_images or not training_pictures
    located = locate(list(filter(is_pictured, entries)), names, root, reading, needs_images)
    entries = with_words(merged(entries, reading), tokenizer, reading)

    if needs_images and reading.skip_faulty:
        entries = [entry for entry in entries if entry.file in located or not is_pictured(entry)]
    unreadable = unreadable_files(located.values(), root)
    left_out = report_unreadable(unreadable, root, reading, needs_images, known_faulty)
    entries = [entry for entry in entries if located.get(entry.file) not in left_out]
    readable = {name: file for name, file in located.items() if file not in unreadable}

    _take_splits_from_folders(entries, located)
    paths = [root / readable[entry.file] if entry.file in readable else None for entry in entries]
    prints = _fingerprints(entries, paths, digest)
    ids = [entry.id for entry in entries]
    groups = dict(zip(ids, copy_groups(prints, paths), strict=True))
    trained = {ids[row] for row in base.find(prints)} if base else set()
    complete_splits(entries, shares, reading, Ties(groups, trained))
    if sizes:
        entries = subset(entries, sizes, subset_seed)

    corpus = Corpus(examples_of(entries))
    try:
        corpus.check(source.annotations[0])
    except CapswitchError as error:
        reading.faults += str(error).splitlines()
    if training_pictures and (unused := sorted(names.exact - set(located.values()))):
        reading.warnings.append(f"Among the image files, but not used: {some(unused, 3)}.")
    reading.warnings += leaks(corpus, groups)
    files = {image.id: readable[image.file] for image in corpus.examples if image.file in readable}
    pictures = _training_pictures(corpus, ids, prints)
    return Assembled(corpus, files, pictures.after(base) if base else pictures)


def _fingerprints(
    entries: list[Entry], pictures: list[Path | None], digest: Callable[[Path], str]
) -> Fingerprints:
    """Return the pictures' fingerprints. One without a file goes by its name and captions."""
    digests = [
        digest(path) if path else digest_of([entry.id, stem(entry.file), sorted(entry.captions)])
        for entry, path in zip(entries, pictures, strict=True)
    ]
    return fingerprints(pictures, digests)


def _training_pictures(
    corpus: Corpus, ids: list[str | None], prints: Fingerprints
) -> TrainingPictures:
    """Return the fingerprints of the training images, with the digests of all the others."""
    row_of = {image: row for row, image in enumerate(ids)}
    trained = [row_of[example.id] for example in corpus.examples if example.split == "train"]
    held_out = [row_of[example.id] for example in corpus.examples if example.split != "train"]
    return TrainingPictures(prints.take(trained), prints.take(held_out).digests)


def merged(entries: Iterable[Entry], reading: Reading) -> list[Entry]:
    """Return one entry for each image. Without an id, it takes its shortest unique name as one."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.file if entry.id is None else entry.id].append(entry)
    stems = Counter(stem(group[0].file) for group in groups.values())
    paths = Counter(without_suffix(group[0].file) for group in groups.values())

    def shortest_unique_name(file: str) -> str:
        if stems[stem(file)] == 1:
            return stem(file)
        return without_suffix(file) if paths[without_suffix(file)] == 1 else file

    images, in_two_splits, repeated = [], [], []
    for key, group in groups.items():
        first = group[0]
        splits = sorted({entry.split for entry in group} - {""})
        if len(splits) > 1:
            in_two_splits.append(f"{first.file} ({' and '.join(splits)})")
            if reading.skip_faulty:
                continue
        elif first.id is not None and len(group) > 1:
            repeated.append(key)
        if first.id is None:
            first = replace(
                first,
                id=shortest_unique_name(first.file),
                split=splits[0] if splits else "",
                captions=[caption for entry in group for caption in entry.captions],
                tokenized=dict(pair for entry in group for pair in entry.tokenized.items()),
            )
        images.append(first)
    if in_two_splits:
        reading.add_skippable_fault(
            f"in two splits: {some(in_two_splits, MOST_LISTED)}", "Keep each image in one"
        )
    if repeated:
        reading.add_skippable_fault(
            f"a second entry for the id {some(repeated, MOST_LISTED)}", "Keep one each"
        )
    return images


def with_words(entries: Iterable[Entry], tokenizer: str, reading: Reading) -> list[Entry]:
    """Return the entries with tokenized captions, less the captions and images without words."""
    kept = []
    files_by_fault = defaultdict(list)
    too_long = f"a caption past the limit of {MAX_CAPTION_CHARACTERS:,} characters"
    for entry in entries:
        supplied = entry.tokenized if tokenizer == "words" else {}
        captions, tokenized = [], {}
        for caption in entry.captions:
            if len(caption) > MAX_CAPTION_CHARACTERS:
                files_by_fault[too_long].append(entry.file)
                continue
            if (words := supplied.get(caption)) is None:
                words = " ".join(TOKENIZERS[tokenizer](caption))
            if words:
                captions.append(caption)
                tokenized[caption] = words
            else:
                files_by_fault["a caption without words"].append(entry.file)
        if not entry.captions:
            files_by_fault["no caption"].append(entry.file)
        if captions:
            kept.append(replace(entry, captions=captions, tokenized=tokenized))
    for fault, files in files_by_fault.items():
        reading.add_skippable_fault(
            f"{fault} for {some(dict.fromkeys(files), MOST_LISTED)}", "Correct it"
        )
    return kept


def examples_of(entries: Iterable[Entry]) -> list[Example]:
    """Return a corpus's examples from entries that are merged and tokenized."""
    examples = []
    for entry in entries:
        tokenized = [entry.tokenized[caption] for caption in entry.captions]
        examples.append(Example(str(entry.id), entry.file, entry.split, entry.captions, tokenized))
    return examples


def _take_splits_from_folders(entries: list[Entry], located: dict[str, str]) -> None:
    """Give an image without a split its folder's, unless that split was listed apart."""
    listed = {entry.split for entry in entries}
    by_folder = _splits_by_folder([located.get(entry.file, "") for entry in entries])
    for entry, split in zip(entries, by_folder, strict=True):
        if not entry.split and split not in listed:
            entry.split = split


def _splits_by_folder(files: list[str]) -> list[str]:
    """Return the split that each file's folders name, or an empty string.

    'seg_train' counts only beside such as 'seg_test', as 'train_station' may be a class.
    """
    paths = [[name.rstrip("0123456789") for name in file.split("/")[:-1]] for file in files]

    def outermost_splits(split_of: Callable[[str], str]) -> list[str]:
        return [next(filter(None, map(split_of, folders)), "") for folders in paths]

    exact = outermost_splits(cache(split_named))
    if any(exact):
        return exact
    loose = outermost_splits(cache(split_in))
    return loose if all(loose) and len(set(loose)) > 1 else exact
