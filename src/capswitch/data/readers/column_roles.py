"""Find what each column of a table is for: by its name, or else by what it holds."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers.captions import (
    caption_fields,
    is_caption_header,
    is_prompt_header,
    is_sentence,
    plain,
)
from capswitch.data.readers.cells import CaptionReader, cell_text
from capswitch.data.readers.failures import is_failure
from capswitch.data.readers.reading import Reading, Used, shown
from capswitch.data.readers.split_column import (
    NO_SPLIT,
    distinct_texts,
    may_be_split,
    split_columns,
    split_of_cell,
)
from capswitch.data.readers.tables import (
    IMAGE_HEADERS,
    SAMPLE_ROWS,
    Table,
    image_name,
    is_address,
    names_an_image,
)

_NUMBERS = r"([-+\d.e]+[\s,]+){2,}[-+\d.e]+"
_ID = re.compile(r"\S*\d\S*")
# Up to three words without an article, in a script that has spaces: 'No finding'.
_LABEL = re.compile(r"(?!(an?|the) )[^\s\u0e00-\uffff]+( \S+){0,2}", re.IGNORECASE)
_FEW_LABELS, _FEWEST_LABELLED = 5, 4


def _are_labels(texts: Collection[str], header: str) -> bool:
    """Return whether the distinct texts of a column, in which they repeat, are labels."""
    if any(map(is_failure, texts)):  # these have their own error
        return False
    may_be_captions = not header or is_caption_header(header)
    if may_be_captions and len(texts) == 1:  # a model may say one word for every image
        return False
    if not any(map(is_sentence, texts)):
        return True
    if may_be_captions and len(texts) > _FEW_LABELS:
        return False
    return len(texts) > 1 and all(map(_LABEL.fullmatch, texts))


class ColumnRoles:
    """A table's columns of images, ids, splits, captions and prompts, by their places."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self.table, self.reading = table, reading
        self.names = [*table.header, *[""] * table.width][: table.width]
        sample = [cells + [""] * table.width for _, cells in table.rows[:SAMPLE_ROWS]]
        self.cells = [[cells[n] for cells in sample] for n in range(table.width)]
        self.texts = [list(map(cell_text, column)) for column in self.cells]
        self.reader = CaptionReader(reading.of_system)
        self.addresses = self._mostly(is_address, range(table.width))
        captions = self._chosen("caption")
        self.image = self._only("image", self._chosen("image") or self._image(captions))
        self.id = self.names.index(table.id) if table.id and not self._chosen("image") else None
        self.split = self._split(captions)
        if table.captions in self.names and not (captions or reading.of_system):
            captions = [self.names.index(str(table.captions))]
        self.captions = captions or self._captions()
        others = [n for n in range(table.width) if n not in self.captions]
        self.prompts = [n for n in others if is_prompt_header(self.names[n])]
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
        """Return the candidates. A bare 'id' may count the rows, beside the image's id."""
        others = [n for n in known if re.search("^im(g|age)|id$", self._leaf(n)) and n not in named]
        others = [n for n in others if self._leaf(n) != "docid"]
        if others and not set(named) & set(known):
            return others
        return named + others if self._leaf(named[0]) == "id" else named

    def _holds_names(self, column: int) -> bool:
        return not any(text.startswith(("[", "{")) for text in self.texts[column])

    def _named(self, among: list[int]) -> list[int]:
        best = next((name for name in IMAGE_HEADERS if name in map(self._leaf, among)), None)
        return [n for n in among if self._leaf(n) == best]

    def _split(self, captions: list[int]) -> int | None:
        if self.reading.columns.get("split") == NO_SPLIT and NO_SPLIT not in self.names:
            return None
        if chosen := self._chosen("split"):
            return chosen[0]
        others = [n for n in range(self.table.width) if n not in (self.image, *captions)]
        headers = {n: self._leaf(n) for n in others}
        # Beside COCO's fixed keys, a key 'split' gets no trust for its name alone.
        is_strict = self.reading.needs_splits and self.id is None
        if is_strict or self.table.captions == "sentences":
            for column in others:
                if headers[column] == "split" and any(self._values(column)):
                    return column
        found = split_columns(headers, self.texts)
        if len(found) > 1 and self.reading.needs_splits:
            return self._only("split", found)
        if not found and self.reading.needs_splits and not self.table.split:
            self._ask_about_splits(headers)
        return found[0] if found else None

    def _values(self, column: int) -> list[str]:
        """Return distinct cells from all rows: a file that is sorted by split starts with one."""
        rows = (cells for _, cells in self.table.rows)
        return distinct_texts(cells[column] if column < len(cells) else "" for cells in rows)

    def _ask_about_splits(self, headers: dict[int, str]) -> None:
        """Add a fault, which skip_faulty does not excuse, for each column that may be a split."""
        for column, header in headers.items():
            values = self._values(column)
            if not may_be_split(header, values):
                continue
            remedy = "write train, val or test in a column 'split'."
            if all(split_of_cell(header, value) is not None for value in values):
                remedy = f"name it. {self.advice_to_name('split', column)}"
            self.reading.faults.append(
                f"{self.table.file}: {self.label(column)} may be your split, but has "
                f"{some(repr(value[:40]) for value in values)}. If it is, {remedy} "
                f"{self.advice_for_no_split()}"
            )

    def advice_to_name(self, role: str, column: int) -> str:
        return self.reading.advice(f"columns.{role}", repr(self.names[column] or column + 1))

    def advice_for_no_split(self) -> str:
        return f"If it is no split: {self.reading.advice('columns.split', NO_SPLIT)}"

    def split_of(self, cells: Sequence[Any]) -> str | None:
        """Return a row's split: empty if it is left open, and None if the cell cannot be used."""
        if self.split is None:
            return ""
        split = split_of_cell(self._leaf(self.split), cell_text(cells[self.split]))
        return split if self.reading.needs_splits else split or ""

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
        """Stop at a column that holds no text. One odd caption is the user's affair."""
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

    def refuse_labels(self, captions: Iterable[str]) -> None:
        """Stop if the captions are a few labels, unless the user has named their column."""
        counts = Counter(caption.strip() for caption in captions if caption.strip())
        if self._chosen("caption") or counts.total() < max(_FEWEST_LABELLED, 2 * len(counts)):
            return
        if not _are_labels(counts, self.names[self.captions[0]]):
            return
        labels = some(f"{label!r} ({count:,})" for label, count in counts.most_common())
        advice = self.advice_to_name("caption", self.captions[0])
        raise CapswitchError(
            f"{self.table.file}: {self.label(*self.captions)} holds labels, and no captions: "
            f"{labels}. Give a file that has a caption beside each image's name. To take these "
            f"for captions all the same, name their column. {advice}"
        )

    def used(self) -> Used:
        taken = (self.image, self.id, self.split, *self.captions)
        left = self._headers(n for n in range(self.table.width) if n not in taken)
        image, *split = self._headers(n for n in (self.image, self.split) if n is not None)
        captions = self._headers(self.captions)
        return Used(self.table.file, image, captions, split[0] if split else None, left)
