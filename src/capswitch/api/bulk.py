"""`capswitch caption`: caption any number of files, and print or save the captions as they come."""

import json
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from capswitch.api.batches import Captioning, Shard, caption_batches, plan_batches
from capswitch.api.caption_sidecars import Sidecars, check_sidecars, sidecar_journal
from capswitch.api.caption_tables import CaptionTable
from capswitch.api.captioning import load
from capswitch.api.grouping import group_inputs
from capswitch.api.input_files import (
    expand_inputs,
    file_stamp,
    image_ids,
    is_feature_file,
    without_originals,
)
from capswitch.api.inputs import ChatReader
from capswitch.api.journal import Entry, Journal
from capswitch.core.errors import CapswitchError, some
from capswitch.core.progress import progress_bar, say


def run_caption(arguments: Namespace) -> None:
    """Caption what can be read, and then raise if anything could not, unless that is allowed."""
    _check_options(arguments)
    files = without_originals(list(expand_inputs(arguments.inputs, with_unreadable=True)))
    table = CaptionTable(arguments.out, arguments.overwrite) if arguments.out else None
    captioning = _captioning(arguments)
    if isinstance(captioning.readers[0], ChatReader):
        # Those who train image models keep .npz files of their own beside the pictures.
        files = [file for file in files if not is_feature_file(file)] or files
    if arguments.sidecars:
        check_sidecars(files)
    run = _Run(captioning, Shard(*arguments.shard or ()), arguments.prefix.strip())
    if table or arguments.sidecars:
        _save(run, files, table, arguments)
    elif arguments.json:
        _print_json(run, files)
    else:
        _print_lines(run, files)
    run.report(arguments.skip_faulty)


def _check_options(arguments: Namespace) -> None:
    saves = arguments.out or arguments.sidecars
    for option in ("shard", "overwrite", "mix"):
        if getattr(arguments, option) and not saves:
            raise CapswitchError(f"--{option} is for saved captions. Add --out or --sidecars.")
    if arguments.json and saves:
        raise CapswitchError("--json prints the captions. To save them, give --out FILE.json.")
    if arguments.overwrite and arguments.mix:
        raise CapswitchError("--overwrite replaces captions, and --mix keeps them. Give one.")
    if arguments.beam_size and _wants_sets(arguments):
        raise CapswitchError("--beam-size is for one caption from a beam search. Leave it out.")


def _wants_sets(arguments: Namespace) -> bool:
    return (arguments.count or 1) > 1 or arguments.temperature is not None


def _captioning(arguments: Namespace) -> Captioning:
    """Load the model, and settle its options."""
    names = ("device", "plugins", "prompt", "image_size", "max_tokens", "batch_size")
    model = load(arguments.model, **{name: getattr(arguments, name) for name in names})
    detail, method = arguments.detail, arguments.method
    if detail and not method and not model.methods:
        say(
            f"Warning: {arguments.model} has no switch, so --detail changes nothing without "
            "--method contrastive."
        )
    if _wants_sets(arguments):
        count = arguments.count or 1
        return model.several_captions(count, detail, method, arguments.temperature, arguments.seed)
    return model.one_caption(detail, method, arguments.beam_size, arguments.seed)


class _Run:
    """Captions this shard's part of the files, and keeps count of what the user must be told."""

    def __init__(self, captioning: Captioning, shard: Shard, prefix: str) -> None:
        self.captioning = captioning
        self.shard = shard
        self.prefix = prefix
        self.shows_progress = True
        self.captioned = 0
        self._files = 0
        self._faulty: list[Path] = []
        self._empty: list[Path] = []
        self._too_few: list[Path] = []

    def batches(
        self, files: Sequence[Path], wanted: Collection[int], cache_folder: Path | None = None
    ) -> Iterator[dict[int, list[str]]]:
        """Yield each batch's captions, by place in `files`. A faulty file has an empty list."""
        self._files = len(files)
        if not wanted:
            return
        groups = group_inputs(self.captioning, files, self.shard, cache_folder)
        batches = plan_batches(groups, self.captioning.batch_size, self.shard, wanted)
        total = sum(index in wanted for batch in batches for index in batch.members)
        is_hidden = len(batches) < 2 or not self.shows_progress
        with progress_bar("captions", total, unit="picture", hidden=is_hidden) as bar:
            for captions, faults in caption_batches(self.captioning, files, batches):
                outcomes: dict[int, list[str]] = {}
                for index in sorted(filter(wanted.__contains__, [*captions, *faults])):
                    if index in faults:
                        say(f"Warning: {faults[index]}")
                        self._faulty.append(files[index])
                        outcomes[index] = []
                    else:
                        outcomes[index] = self._finished(files[index], captions[index])
                yield outcomes
                bar.update(len(outcomes))

    def _finished(self, file: Path, captions: list[str]) -> list[str]:
        """Return a file's captions, at least one, with the prefix."""
        self.captioned += 1
        if not any(captions):
            self._empty.append(file)
        elif len(captions) < self.captioning.settings["count"]:
            self._too_few.append(file)
        return [f"{self.prefix} {caption}".strip() for caption in captions or [""]]

    def report(self, skip_faulty: bool) -> None:
        """Warn of poor captions, and raise if files were left out without the user's leave."""
        if self._too_few:
            count = self.captioning.settings["count"]
            say(
                f"Warning: The model has fewer than {count} different captions for "
                f"{some(self._too_few)}."
            )
        if self._empty:
            say(
                f"Warning: The caption of {some(self._empty)} is empty. The model needs more "
                "training, or more data."
            )
        if len(self._faulty) == self._files:
            raise CapswitchError("None of the inputs can be read. Check them.")
        if self._faulty and not skip_faulty:
            raise CapswitchError(
                f"Of {self._files:,} inputs, {len(self._faulty):,} could not be read: "
                f"{some(self._faulty)}. Mend them and run again, or accept that with --skip-faulty."
            )


def _print_lines(run: _Run, files: Sequence[Path]) -> None:
    """Print each file's captions, as soon as those of all files before it are known."""
    run.shows_progress = not sys.stdout.isatty()  # a bar would break up the lines
    waiting: dict[int, list[str]] = {}
    printed = 0
    for outcomes in run.batches(files, range(len(files))):
        waiting |= outcomes
        while printed in waiting:
            for caption in waiting.pop(printed):
                print(f"{files[printed]}\t{caption}")
            printed += 1
        sys.stdout.flush()


def _print_json(run: _Run, files: Sequence[Path]) -> None:
    """Print COCO's list of results."""
    captions: dict[int, list[str]] = {}
    for outcomes in run.batches(files, range(len(files))):
        captions |= outcomes
    if readable := [index for index in sorted(captions) if captions[index]]:
        ids = image_ids([str(files[index]) for index in readable])
        results = [
            {"image_id": image_id, "caption": caption}
            for image_id, index in zip(ids, readable, strict=True)
            for caption in captions[index]
        ]
        print(json.dumps(results, indent=1))


def _save(
    run: _Run, files: Sequence[Path], table: CaptionTable | None, arguments: Namespace
) -> None:
    """Caption the files that the journal lacks, and bring each output up to date."""
    journal = table.journal if table else sidecar_journal(arguments.inputs[0])
    # Sorted, so that the batches are the same however the inputs were listed.
    file_of = {journal.name_of(file): file for file in files}
    names = sorted(file_of)
    files = [file_of[name] for name in names]
    stamps = {name: file_stamp(file_of[name]) for name in names}
    sidecars = Sidecars(journal, arguments.overwrite) if arguments.sidecars else None
    outputs = [output for output in (sidecars, table) if output]
    settings = {"model": run.captioning.source.identity(), "prefix": run.prefix}
    settings |= run.captioning.settings
    with journal.adding(settings, run.shard):
        if not arguments.mix:
            _drop_other_settings(journal, settings, outputs, arguments.overwrite)
        done = journal.captioned(stamps)
        if done:
            say(f"{len(done):,} of {len(names):,} pictures have their captions from before.")
        kept = sidecars.catch_up(stamps) if sidecars else set()
        needless = done if table else done | kept
        wanted = {index for index, name in enumerate(names) if name not in needless}
        try:
            for outcomes in run.batches(files, wanted, journal.folder / "embeddings"):
                entries = [
                    Entry(names[index], stamps[names[index]], captions)
                    for index, captions in outcomes.items()
                    if captions
                ]
                journal.add(entries)
                for output in outputs:
                    output.add(entries)
        finally:
            for output in outputs:
                output.finish()
    say(f"Captioned {run.captioned:,} of {len(names):,} pictures, for {some(outputs)}.")
    if run.shard.total > 1:
        lacking = stamps.keys() - needless - journal.captioned(stamps)
        say(f"With the work of all shards so far, {len(lacking):,} pictures have no caption.")


def _drop_other_settings(
    journal: Journal,
    settings: Mapping[str, Any],
    outputs: Sequence[Sidecars | CaptionTable],
    overwrite: bool,
) -> None:
    """Forget captions of other settings. Raise if the user has them, and has not asked for that."""
    with journal.locked():
        for digest, former in journal.other_settings(settings).items():
            holders = [output for output in outputs if output.holds_any(journal.entries(digest))]
            if holders and not overwrite:
                changes = "; ".join(
                    f"{key} was {_shown(former.get(key))}, and is now {_shown(value)}"
                    for key, value in settings.items()
                    if former.get(key) != value
                )
                raise CapswitchError(
                    f"The captions in {some(holders)} were made with other settings: {changes}. "
                    "Add --overwrite to replace all captions, edited ones too, or --mix to keep "
                    "them and caption only the other pictures. To keep both, give another --out."
                )
            journal.forget(digest)


def _shown(setting: object) -> str:
    return "not set" if setting is None else repr(setting)
