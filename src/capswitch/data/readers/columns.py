"""Turn a table's rows into entries."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.corpus import SPLITS
from capswitch.data.readers.answers import keep_answers
from capswitch.data.readers.cells import Unreadable, cell_text, is_rejected
from capswitch.data.readers.column_roles import ColumnRoles
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.tables import Table, image_name

# Kaggle's Flickr30k has one row whose number and caption lack the bar between them.
_NUMBER_AND_CAPTION = re.compile(r"(\d+)\s{2,}(.+)")


class _RowFault(Exception):
    """A row's fault, and its remedy."""


class _UnreadableCaption(_RowFault):
    pass


class _UnknownSplit(_RowFault):
    pass


_Faults = dict[tuple[type[_RowFault], str, str], list[int]]  # rows, by kind, cause and remedy


def entries_of(table: Table, reading: Reading) -> list[Entry]:
    """Return an entry for each image and split, with the captions of all its rows."""
    if not table.rows:
        raise CapswitchError(f"{table.file} has no records. Give a file of images and captions.")
    roles = ColumnRoles(table, reading)
    reader = roles.reader
    flag_columns = {
        name: column for column, name in enumerate(roles.names) if is_rejected({name: True})
    }
    by_key: dict[tuple[str, str | None, str], Entry] = {}
    lists_read: set[tuple[str, ...]] = set()
    prompts: defaultdict[str, list[str]] = defaultdict(list)  # by caption
    faults: _Faults = defaultdict(list)
    blank = []
    for number, row in table.rows:
        cells = _mended(roles, number, row)
        if flag_columns and not reading.of_system:
            flags = {name: cells[column] for name, column in flag_columns.items()}
            if is_rejected(flags):
                reader.rejected += 1
                continue
        try:
            name, split, captions = _row(roles, cells)
        except _RowFault as fault:
            cause, remedy = fault.args
            faults[type(fault), cause, remedy].append(number)
            continue
        image_id = None if roles.id is None else cells[roles.id]
        split = split or table.split
        key = (name, image_id, split)
        if key not in by_key:
            by_key[key] = Entry(name, [], split, image_id)
        if not captions and roles.id is None:
            blank.append(number)
        if reading.of_system:
            captions = captions or [""]
        elif len(captions) > 1:  # some files repeat an image's whole list in each of its rows
            listed = (str(key), *captions)
            if listed in lists_read:
                captions = []
            lists_read.add(listed)
        for column in roles.prompts:
            for caption in captions:
                prompts[caption].append(cell_text(cells[column]))
        by_key[key].captions += captions
        by_key[key].tokenized |= reader.tokenized
        reader.tokenized.clear()
    entries = list(by_key.values())
    _report_rows(faults, entries, roles)
    if blank and not reading.of_system:
        reading.warnings.append(f"{_where(table, blank)}: the caption is empty.")
    if reader.rejected:
        reading.warnings.append(
            f"{table.file}: {reader.rejected:,} captions are flagged as rejected or precanned, and "
            "are left out."
        )
    reading.used.append(roles.used())
    reading.has_addresses |= bool(roles.addresses)
    keep_answers(entries, prompts, table.file, reading)
    roles.refuse_labels(caption for entry in entries for caption in entry.captions)
    return entries


def _where(table: Table, numbers: Sequence[int]) -> str:
    """Return the file and these rows of it, for a message."""
    return f"{table.file}, {table.place.replace('{}', some(numbers))}"


def _report_rows(faults: _Faults, entries: Sequence[Entry], roles: ColumnRoles) -> None:
    """Stop at the rows that cannot be read, or leave them out where the user allows that."""
    reading = roles.reading
    has_every_split = {entry.split for entry in entries} >= set(SPLITS)
    for (kind, cause, remedy), numbers in faults.items():
        fault = f"{_where(roles.table, numbers)}: {cause}"
        if kind is _UnreadableCaption:
            # Without these, we would score or train on a part that nobody chose.
            raise CapswitchError(f"{fault}. {remedy}")
        if not reading.needs_splits:  # scoring has no skip_faulty with which to choose a part
            raise CapswitchError(f"{fault}. {remedy}, or delete the row.")
        if kind is _UnknownSplit and not has_every_split:
            # These rows may be the split that is missing, which we would then make ourselves.
            reading.faults.append(f"{fault}. {remedy}. {roles.advice_for_no_split()}")
        else:
            reading.add_skippable_fault(fault, remedy)


def _mended(roles: ColumnRoles, number: int, cells: list[Any]) -> list[Any]:
    """Return a row as wide as its table, where that can be done."""
    table, width = roles.table, roles.table.width
    if table.rest_of is None:
        return (cells + [""] * width)[:width] if len(cells) != width else cells
    if len(cells) > width and roles.captions == [width - 1]:  # a caption without its quotes
        return [*cells[: width - 1], table.rest_of(number, width - 1)]
    if len(cells) == width - 1 > 1 and (pair := _NUMBER_AND_CAPTION.fullmatch(cells[-1])):
        return [*cells[:-1], *pair.groups()]
    return cells + [""] * (width - len(cells))


def _row(roles: ColumnRoles, cells: list[Any]) -> tuple[str, str, list[str]]:
    """Return a row's image, split and captions."""
    if len(cells) > roles.table.width:
        raise _RowFault("more cells than the other rows", "Correct it there")
    name = cells[roles.image] if roles.id is not None else image_name(cell_text(cells[roles.image]))
    if not name:
        raise _RowFault("no image is named", "Name one there")
    if name.startswith('["'):
        raise _RowFault("several images are named", "Name one there")
    split = roles.split_of(cells)
    if split is None:
        assert roles.split is not None
        stated = cell_text(cells[roles.split])[:40]
        raise _UnknownSplit(f"the split is {stated!r}, not train, val or test", "Correct it there")
    captions = []
    for column in roles.captions:
        try:
            captions += roles.reader.read(cells[column])
        except Unreadable as held:
            advice = roles.reading.advice("columns.caption", "another column, or COLUMN.KEY")
            cause = f"the caption in {roles.label(column)} is {held}"
            raise _UnreadableCaption(cause, f"Put plain text there. Or: {advice}") from None
    if roles.id is None:
        captions = [caption.strip() for caption in captions if caption.strip()]
    return name, split, captions
