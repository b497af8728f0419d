"""From a table to entries. Columns are found by their names, or else by what they hold."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers.captions import (
    CaptionReader,
    Unreadable,
    caption_fields,
    is_rejected,
    is_true,
    parsed,
    plain,
)
from capswitch.data.readers.reading import Entry, Reading, Used, shown, split_in, split_named
from capswitch.data.readers.tables import (
    IMAGE_HEADERS,
    SAMPLE_ROWS,
    Table,
    image_name,
    is_address,
    names_an_image,
)

_SPLIT_HEADER = re.compile(r"(\w*split|subset|(data)?set|partition|phase|fold)(name|type)?")
_FLAG_HEADER = re.compile(r"(?:is|in)?(.*?)(?:set|image|img)?")
_NUMBERS = r"([-+\d.e]+[\s,]+){2,}[-+\d.e]+"
_ID = re.compile(r"\S*\d\S*")
# Kaggle's Flickr30k has one row whose number and caption lack the bar between them.
_NUMBER_AND_CAPTION = re.compile(r"(\d+)\s{2,}(.+)")


def _text(cell: Any) -> str:
    """Of a cell that should hold a name. It may stand alone in a list."""
    cell = parsed(cell)
    if isinstance(cell, list | tuple) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or cell != cell else json.dumps(cell, default=str, skipkeys=True)


def flagged_split(header: str, cell: str) -> str:
    """From a column such as is_train. Empty for any other."""
    found = _FLAG_HEADER.fullmatch(plain(header))
    split = split_named(found[1]) if found else ""
    return split and (split if is_true(cell) else "test" if split == "train" else "train")


class _Layout:
    def __init__(self, table: Table, reading: Reading) -> None:
        self.table, self.reading = table, reading
        self.names = [*table.header, *[""] * table.width][: table.width]
        sample = [cells + [""] * table.width for _, cells in table.rows[:SAMPLE_ROWS]]
        self.cells = [[cells[n] for cells in sample] for n in range(table.width)]
        self.texts = [list(map(_text, column)) for column in self.cells]
        self.reader = CaptionReader(reading.of_system)
        self.addresses = self._mostly(is_address, range(table.width))
        captions = self._chosen("caption")
        self.image = self._only("image", self._chosen("image") or self._image(captions))
        self.id = self.names.index(table.id) if table.id and not self._chosen("image") else None
        self.split = next(iter(self._chosen("split") or self._split(captions)), None)
        if table.captions in self.names and not (captions or reading.of_system):
            captions = [self.names.index(str(table.captions))]
        self.captions = captions or self._captions()
        self._refuse_tokens()

    def label(self, *columns: int) -> str:
        return shown(self._headers(columns))

    def _headers(self, columns: Iterable[int]) -> list[str | int]:
        return [self.names[column] or column + 1 for column in columns]

    def _mostly(self, test: Callable[[str], object], among: Iterable[int]) -> list[int]:
        hits = {n: sum(bool(text and test(text)) for text in self.texts[n]) for n in among}
        return [n for n in hits if 2 * hits[n] > len(self.texts[n])]

    def _leaf(self, column: int) -> str:
        return plain(self.names[column].rpartition(".")[2])

    def _chosen(self, role: str) -> list[int]:
        given = self.reading.columns.get(role)
        if given is None:
            return []
        if isinstance(given, int) and given <= self.table.width:
            return [given - 1]
        outer, _, inner = str(given).rpartition(".")
        if role == "caption" and given not in self.names and outer and outer in self.names:
            given, self.reader.key = outer, inner
        if str(given) in self.names:
            return [self.names.index(str(given))]
        listed = some(self.table.header, 12) or f"1 to {self.table.width}"
        advice = self.reading.advice(f"columns.{role}", f"one of: {listed}")
        raise CapswitchError(f"{self.table.file} has no column {given!r}. {advice}")

    def _only(self, role: str, columns: Sequence[int]) -> int:
        if len({tuple(self.texts[n]) for n in columns}) == 1:
            return columns[0]
        raise self._doubt(role, columns)

    def _doubt(self, role: str, columns: Sequence[int]) -> CapswitchError:
        cause = f"{self.label(*columns)} could each be" if columns else "no column looks like"
        advice = self.reading.advice(f"columns.{role}", "its header or its number")
        return CapswitchError(f"{self.table.file}: {cause} the {role}. {advice}")

    def _image(self, captions: list[int]) -> list[int]:
        if self.table.image:
            return [self.names.index(self.table.image)]
        every = [n for n in range(self.table.width) if n not in captions]
        outer = [n for n in every if "." not in self.names[n]]
        known = self._mostly(lambda cell: self.reading.is_image(image_name(cell)), every)
        for among in (outer, every):
            files = self._mostly(names_an_image, among)
            local = [n for n in files if n not in self.addresses]
            files = [n for n in files if n in known] or local
            if found := self._named(files or [n for n in among if self._holds_names(n)]) or files:
                return found if files else self._among_ids(found, known)
        # A column without a header, beside those with one, is pandas's row number.
        ids = [n for n in known or self._mostly(_ID.fullmatch, every) if n not in self.addresses]
        ids = [n for n in ids if not self.table.header or self._leaf(n) not in ("", "docid")]
        return ids or self.addresses

    def _among_ids(self, named: list[int], known: list[int]) -> list[int]:
        """A bare 'id' may count the rows, beside another id that is the image's."""
        others = [n for n in known if re.search("^im(g|age)|id$", self._leaf(n)) and n not in named]
        others = [n for n in others if self._leaf(n) != "docid"]
        if others and not set(named) & set(known):
            return others
        return named + others * (self._leaf(named[0]) == "id")

    def _holds_names(self, column: int) -> bool:
        return not any(text.startswith(("[", "{")) for text in self.texts[column])

    def _named(self, among: list[int]) -> list[int]:
        best = next((name for name in IMAGE_HEADERS if name in map(self._leaf, among)), None)
        return [n for n in among if self._leaf(n) == best]

    def _split(self, captions: list[int]) -> list[int]:
        others = [n for n in range(self.table.width) if n not in (self.image, *captions)]
        filled = {n: [text for text in self.texts[n] if text] for n in others}

        def mostly(test: Callable[[str], object], among: list[int]) -> list[int]:
            return [n for n in among if 2 * sum(bool(test(c)) for c in filled[n]) > len(filled[n])]

        headed = [n for n in others if _SPLIT_HEADER.fullmatch(self._leaf(n))]
        flags = [n for n in others if flagged_split(self._leaf(n), "")]
        flags = mostly(re.compile("(?i)true|false|[01](.0)?|yes|no").fullmatch, flags)
        # 'train' may be a class of objects, and is_valid a mark of quality.
        unsure = [n for n in flags if self._leaf(n) == "train" or self._leaf(n).endswith("valid")]
        unsure = [n for n in unsure if self._leaf(n) == "train" or self._mostly(is_true, [n])]
        is_strict = (
            self.reading.needs_splits and self.id is None
        ) or self.table.captions == "sentences"
        found = (
            [n for n in headed if self._leaf(n) == "split" and is_strict][:1]
            or mostly(split_in, headed)
            or self._mostly(split_named, others)
            or [n for n in flags if n not in unsure]
        )
        if len(found) > 1 and self.reading.needs_splits:
            self._only("split", found)
        if (headed or unsure) and not found and self.reading.needs_splits:
            self.reading.warnings.append(
                f"{self.table.file}: {self.label(*headed, *unsure)} may be your split, but is not "
                "used. If it is, give a column 'split' with train, val or test."
            )
        return found

    def split_of(self, cell: str) -> str | None:
        """None if the cell says something else. An empty one leaves the split open."""
        assert self.split is not None
        split = split_in(cell) or flagged_split(self._leaf(self.split), cell)
        return split or (None if cell and self.reading.needs_splits else "")

    def _captions(self) -> list[int]:
        others = [n for n in range(self.table.width) if n not in (self.image, self.id, self.split)]
        fields = {n: self.reader.field(self.names[n], self.cells[n]) for n in others}
        fit = [fields[n] for n in others if n not in self.addresses]
        found, is_clear = caption_fields(fit, self.reading.of_system)
        columns = [n for n in others if any(fields[n] is each for each in found)]
        if not is_clear:
            raise self._doubt("caption", columns)
        return columns

    def _refuse_tokens(self) -> None:
        """One odd caption is the user's own affair, but a column of them is no text."""
        column = self.captions[0]
        field = self.reader.field(self.names[column], self.cells[column])
        numbers = [text for text in field.texts if re.fullmatch(_NUMBERS, text)]
        if 2 * len(numbers) > len(field.texts) and not self._chosen("caption"):
            held = f"numbers, such as token ids or boxes: {numbers[0][:40]!r}"
        elif len(field.texts) > 2.5 * len(field.values) and not field.has_sentences:
            held = "lists of single words, which could be tokens or tags"
        elif field.has_lists and plain(field.name) in ("conversations", "messages"):
            held = "dialogues that do not say who speaks"
        else:
            return
        raise CapswitchError(
            f"{self.table.file}: {self.label(column)} holds {held}. Give the captions as text. Or: "
            + self.reading.advice("columns.caption", "another column")
        )

    def used(self) -> Used:
        taken = (self.image, self.id, self.split, *self.captions)
        left = self._headers(n for n in range(self.table.width) if n not in taken)
        image, *split = self._headers(n for n in (self.image, self.split) if n is not None)
        return Used(self.table.file, image, self._headers(self.captions), [*split, None][0], left)


def entries_of(table: Table, reading: Reading) -> list[Entry]:
    """One for each image and split, with the captions of all its rows."""
    if not table.rows:
        raise CapswitchError(f"{table.file} has no records. Give a file of images and captions.")
    layout, entries = _Layout(table, reading), dict[tuple[str, str | None, str], Entry]()
    reader, lists = layout.reader, set[tuple[str, ...]]()
    flags = {name: n for n, name in enumerate(layout.names) if is_rejected({name: True})}
    faulty: dict[tuple[str, str], list[int]] = {}
    blank = []
    for number, row in table.rows:
        cells = _mended(table, layout, number, row)
        if flags and not reading.of_system and is_rejected({k: cells[flags[k]] for k in flags}):
            reader.rejected += 1
            continue
        try:
            name, split, captions = _row(layout, cells)
        except _Faulty as fault:
            faulty.setdefault(fault.args, []).append(number)
            continue
        key = (name, None if layout.id is None else cells[layout.id], split or table.split)
        if key not in entries:
            entries[key] = Entry(name, [], key[2], key[1])
        if not captions and layout.id is None:
            blank.append(number)
        if reading.of_system:
            captions = captions or [""]
        elif len(captions) > 1:  # some files repeat an image's whole list in each of its rows
            captions = [] if (listed := (str(key), *captions)) in lists else captions
            lists.add(listed)
        entries[key].captions += captions
        entries[key].tokenized |= reader.tokenized
        reader.tokenized.clear()

    def where(numbers: list[int]) -> str:
        return f"{table.file}, {table.place.replace('{}', some(numbers))}"

    if unreadable := [each for each in faulty if each[0].startswith("the caption")]:
        # To leave these out would score a system, or train a model, on a part that nobody chose.
        cause, remedy = unreadable[0]
        raise CapswitchError(f"{where(faulty[cause, remedy])}: {cause}. {remedy}")
    for (cause, remedy), numbers in faulty.items():
        reading.faulty(f"{where(numbers)}: {cause}", remedy)
    if blank and not reading.of_system:
        reading.warnings.append(f"{where(blank)}: the caption is empty.")
    if reader.rejected:
        reading.warnings.append(
            f"{table.file}: {reader.rejected:,} captions are flagged as rejected or precanned, and "
            "are left out."
        )
    reading.used.append(layout.used())
    reading.has_addresses |= bool(layout.addresses)
    return list(entries.values())


class _Faulty(Exception):
    """A row's fault, and its remedy."""


def _mended(table: Table, layout: _Layout, number: int, cells: list[Any]) -> list[Any]:
    """A line of text as wide as its table, where that can be done."""
    width = table.width
    if table.rest_of is None:
        return (cells + [""] * width)[:width] if len(cells) != width else cells
    if len(cells) > width and layout.captions == [width - 1]:  # a caption without its quotes
        return [*cells[: width - 1], table.rest_of(number, width - 1)]
    if len(cells) == width - 1 > 1 and (pair := _NUMBER_AND_CAPTION.fullmatch(cells[-1])):
        return [*cells[:-1], *pair.groups()]
    return cells + [""] * (width - len(cells))


def _row(layout: _Layout, cells: list[Any]) -> tuple[str, str, list[str]]:
    if len(cells) > layout.table.width:
        raise _Faulty("more cells than the other rows", "Correct it there")
    name = cells[layout.image] if layout.id is not None else image_name(_text(cells[layout.image]))
    if not name or name.startswith('["'):
        raise _Faulty(f"{'several images are' if name else 'no image is'} named", "Name one there")
    stated = "" if layout.split is None else _text(cells[layout.split])
    if (split := "" if layout.split is None else layout.split_of(stated)) is None:
        raise _Faulty(f"the split is {stated[:40]!r}, not train, val or test", "Correct it there")
    captions = []
    for column in layout.captions:
        try:
            captions += layout.reader.read(cells[column])
        except Unreadable as held:
            advice = layout.reading.advice("columns.caption", "another column, or COLUMN.KEY")
            cause = f"the caption in {layout.label(column)} is {held}"
            raise _Faulty(cause, f"Put plain text there. Or: {advice}") from None
    return (
        name,
        split,
        captions if layout.id is not None else [*filter(None, map(str.strip, captions))],
    )
