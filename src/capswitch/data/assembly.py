"""From a reader's entries to a corpus, with every fault found on the way."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from capswitch.core.digests import digest_of, file_digest
from capswitch.core.errors import CapswitchError, some
from capswitch.data.copies import Fingerprints, copy_groups, fingerprints
from capswitch.data.corpus import Corpus, Example
from capswitch.data.images import image_fault
from capswitch.data.leaks import leaks
from capswitch.data.limits import MAX_CAPTION_CHARACTERS
from capswitch.data.names import Names, is_image_name, parent, stem, without_suffix
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named
from capswitch.data.readers.source import Source, files_below
from capswitch.data.readers.tables import is_address
from capswitch.data.splitting import Shares, Ties, complete_splits, subset
from capswitch.data.tokens import TOKENIZERS
from capswitch.data.training_pictures import TrainingPictures

_NAMED = 20


class Assembled(NamedTuple):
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
    known_faulty: Iterable[str] = (),
    sizes: Mapping[str, int | None] | None = None,
    subset_seed: int = 0,
    digest: Callable[[Path], str] = file_digest,
    base: TrainingPictures | None = None,
) -> Assembled:
    """Read, check and split a data set. Faults and warnings go into `reading`."""
    names, root = Names(source.image_files()), source.image_root
    reading.is_image = lambda cell: bool(names.find(cell))
    entries = source.entries(reading)
    located = _locate(entries, names, root, reading, needs_images)
    entries = with_words(merged(entries, reading), tokenizer, reading)
    if needs_images:
        entries = [n for n in entries if n.file in located or not reading.skip_faulty]
    broken = _broken(located, root)
    entries = _without(broken, entries, located, reading, needs_images, known_faulty, root)
    _take_splits_from_folders(entries, located)
    readable = {name: file for name, file in located.items() if file not in broken}
    pictures = [root / readable[n.file] if n.file in readable else None for n in entries]
    prints = _fingerprints(entries, pictures, digest)
    ids = [entry.id for entry in entries]
    groups = dict(zip(ids, copy_groups(prints, pictures), strict=True))
    trained = {ids[row] for row in base.find(prints)} if base else set()
    complete_splits(entries, shares, reading, Ties(groups, trained))
    corpus = Corpus(examples_of(subset(entries, sizes, subset_seed) if sizes else entries))
    try:
        corpus.check(source.annotations[0])
    except CapswitchError as error:
        reading.faults += str(error).splitlines()
    if unused := sorted(names.exact - set(located.values())):
        reading.warnings.append(f"Among the image files, but not used: {some(unused, 3)}.")
    files = {each.id: readable[each.file] for each in corpus.examples if each.file in readable}
    reading.warnings += leaks(corpus, groups)
    listed = _training_pictures(corpus, ids, prints)
    return Assembled(corpus, files, listed.after(base) if base else listed)


def _fingerprints(
    entries: list[Entry], pictures: list[Path | None], digest: Callable[[Path], str]
) -> Fingerprints:
    """An image of which there are only features is known by its name and its captions."""
    digests = [
        digest(path) if path else digest_of([entry.id, stem(entry.file), sorted(entry.captions)])
        for entry, path in zip(entries, pictures, strict=True)
    ]
    return fingerprints(pictures, digests)


def _training_pictures(
    corpus: Corpus, ids: list[str | None], prints: Fingerprints
) -> TrainingPictures:
    row_of = {image: row for row, image in enumerate(ids)}
    trained = [row_of[each.id] for each in corpus.examples if each.split == "train"]
    held_out = [row_of[each.id] for each in corpus.examples if each.split != "train"]
    return TrainingPictures(prints.take(trained), prints.take(held_out).digests)


def _locate(
    entries: list[Entry], names: Names, root: Path, reading: Reading, needs_images: bool
) -> dict[str, str]:
    """Each entry's file, by the entry's name for it. Entries without an id take the file's name."""
    located: dict[str, str] = {}
    missing, ambiguous = [], []
    matches = [names.find(entry.file, entry.folder) for entry in entries]
    claims = defaultdict(set)
    for entry, found in zip(entries, matches, strict=True):
        claims[tuple(found)].add(_stated_folder(entry, names))
    for entry, found in zip(entries, matches, strict=True):
        stated = _stated_folder(entry, names)
        # One file cannot be the image of two folders.
        if found and stated not in ("", parent(found[0])) and claims[tuple(found)] - {stated, ""}:
            found = []
        # Kaggle's Flickr30k holds each image twice.
        if found and all(_are_copies(root / found[0], root / n) for n in found[1:]):
            if entry.id is None or located.get(entry.file, found[0]) != found[0]:
                entry.file = found[0]
            located[entry.file] = found[0]
        elif found:
            ambiguous.append(" or ".join(found[:2]))
        else:
            missing.append(entry.file)
    if missing and needs_images:
        _report_missing(missing, root, reading, has_any=bool(located))
    if ambiguous:
        fault = f"{root} has one name twice: {some(dict.fromkeys(ambiguous), _NAMED)}"
        reading.faulty(fault, "Put the folder into the image's name")
    return located


def _are_copies(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and filecmp.cmp(first, second, shallow=False)


def _report_missing(missing: list[str], root: Path, reading: Reading, has_any: bool) -> None:
    if reading.has_addresses and not has_any:
        raise CapswitchError(
            f"{reading.used[0].file} has web addresses, and {root} has none of their pictures. "
            "capswitch fetches none: download them first, such as with img2dataset, and give that "
            "folder, or name it in data.images."
        )
    fault = f"{root} lacks {some(dict.fromkeys(missing), _NAMED)}"
    links = (n for n in files_below(root) if not is_image_name(n) and not (root / n).exists())
    if dangling := some(links):
        fault += f", and has dangling links: {dangling}"
    verb = "Download" if any(map(is_address, missing)) else "Add"
    reading.faulty(fault, f"{verb} them, name their folder in data.images")


def _stated_folder(entry: Entry, names: Names) -> str:
    beside = parent(f"{entry.folder}/")
    return parent(entry.file) or (beside if beside in names.folders else "")


def merged(entries: Iterable[Entry], reading: Reading) -> list[Entry]:
    """One entry for each image, with an id."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.file if entry.id is None else entry.id].append(entry)
    stems = Counter(stem(group[0].file) for group in groups.values())
    paths = Counter(without_suffix(group[0].file) for group in groups.values())
    images, torn, repeated = [], [], []
    for key, group in groups.items():
        first, splits = group[0], sorted({entry.split for entry in group} - {""})
        if len(splits) > 1:
            torn.append(f"{first.file} ({' and '.join(splits)})")
        elif first.id is not None and len(group) > 1:
            repeated.append(key)
        short, longer = stem(first.file), without_suffix(first.file)
        name = short if stems[short] == 1 else longer if paths[longer] == 1 else first.file
        if len(splits) < 2 or not reading.skip_faulty:
            captions = [caption for entry in group for caption in entry.captions]
            supplied = {text: n.tokenized[text] for n in group for text in n.tokenized}
            joined = replace(first, captions=captions, tokenized=supplied, id=name)
            joined.split = "".join(splits[:1])
            images.append(joined if first.id is None else first)
    if torn:
        reading.faulty(f"in two splits: {some(torn, _NAMED)}", "Keep each image in one")
    if repeated:
        reading.faulty(f"a second entry for the id {some(repeated, _NAMED)}", "Keep one each")
    return images


def with_words(entries: Iterable[Entry], tokenizer: str, reading: Reading) -> list[Entry]:
    """Tokenize, and drop the captions and images that have no words."""
    kept, faults = [], defaultdict(list)
    too_long = f"a caption past the limit of {MAX_CAPTION_CHARACTERS:,} characters"
    for entry in entries:
        supplied = entry.tokenized if tokenizer == "words" else {}
        captions, tokenized = [], {}
        for caption in entry.captions:
            if len(caption) > MAX_CAPTION_CHARACTERS:
                faults[too_long].append(entry.file)
                continue
            if (words := supplied.get(caption)) is None:
                words = " ".join(TOKENIZERS[tokenizer](caption))
            if words:
                captions.append(caption)
                tokenized[caption] = words
            else:
                faults["a caption without words"].append(entry.file)
        if not entry.captions:
            faults["no caption"].append(entry.file)
        if captions:
            kept.append(replace(entry, captions=captions, tokenized=tokenized))
    for fault, files in faults.items():
        reading.faulty(f"{fault} for {some(dict.fromkeys(files), _NAMED)}", "Correct it")
    return kept


def examples_of(entries: Iterable[Entry]) -> list[Example]:
    return [
        Example(str(n.id), n.file, n.split, n.captions, [n.tokenized[text] for text in n.captions])
        for n in entries
    ]


def _broken(located: dict[str, str], root: Path) -> dict[str, str]:
    """The cause, by file."""
    files = sorted(set(located.values()))
    with ThreadPoolExecutor(4) as pool:
        causes = pool.map(image_fault, (root / file for file in files))
        return {file: cause for file, cause in zip(files, causes, strict=True) if cause}


def _without(
    broken: dict[str, str],
    entries: list[Entry],
    located: dict[str, str],
    reading: Reading,
    needs_images: bool,
    known_faulty: Iterable[str],
    root: Path,
) -> list[Entry]:
    """The entries that stay. One with features of its own needs no picture."""

    def fault(files: Iterable[str]) -> str:
        listed = some((f"{file} ({broken[file]})" for file in files), _NAMED)
        return f"{root} has images that cannot be read: {listed}"

    if broken and not (needs_images or reading.skip_faulty):
        reading.warnings.append(f"{fault(broken)}. Their features are used all the same.")
        return entries
    files = Names(broken)
    excused = sorted({file for name in known_faulty for file in files.find(name)})
    if excused:
        reading.warnings.append(f"Left out, as data.known_faulty allows: {fault(excused)}.")
    if others := [file for file in broken if file not in excused]:
        reading.faulty(fault(others), "Replace them")
    gone = broken if reading.skip_faulty else excused
    return [entry for entry in entries if located.get(entry.file) not in gone]


def _take_splits_from_folders(entries: list[Entry], located: dict[str, str]) -> None:
    """Give an image without a split its folder's, unless that split was listed apart."""
    listed = {entry.split for entry in entries}
    by_folder = _splits_by_folder([located.get(entry.file, "") for entry in entries])
    for entry, split in zip(entries, by_folder, strict=True):
        if not entry.split and split not in listed:
            entry.split = split


def _splits_by_folder(files: list[str]) -> list[str]:
    """'seg_train' counts only beside such as 'seg_test', as 'train_station' may be a class."""
    paths = [[name.rstrip("0123456789") for name in file.split("/")[:-1]] for file in files]
    sure, loose = (
        [next(filter(None, map(split, folders)), "") for folders in paths]
        for split in (cache(split_named), cache(split_in))
    )
    return loose if not any(sure) and all(loose) and len(set(loose)) > 1 else sure
