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
    mostly,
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
        self.table = table
        self.reading = reading
        self.names = [*table.header, *[""] * table.width][: table.width]
        sample = [cells + [""] * table.width for _, cells in table.rows[:SAMPLE_ROWS]]
        # The first cells of each column, as they are and as text.
        self.cells = [[cells[column] for cells in sample] for column in range(table.width)]
        self.texts = [list(map(cell_text, column)) for column in self.cells]
        self.reader = CaptionReader(reading.of_system)
        self.addresses = self._mostly(is_address, range(table.width))
        captions = self._chosen("caption")
        self.image = self._only("image", self._chosen("image") or self._image_candidates(captions))
        self.id = self.names.index(table.id) if table.id and not self._chosen("image") else None
        self.split = self._split(captions)
        if table.captions in self.names and not (captions or reading.of_system):
            captions = [self.names.index(str(table.captions))]
        self.captions = captions or self._captions()
        others = self._all_but(*self.captions)
        self.prompts = [column for column in others if is_prompt_header(self.names[column])]
        self._refuse_tokens()

    def label(self, *columns: int) -> str:
        """Return the columns' headers or numbers as a message lists them."""
        return shown(self._headers(columns))

    def _headers(self, columns: Iterable[int]) -> list[str | int]:
        return [self.names[column] or column + 1 for column in columns]

    def _all_but(self, *taken: int | None) -> list[int]:
        return [column for column in range(self.table.width) if column not in taken]

    def _mostly(self, test: Callable[[str], object], among: Iterable[int]) -> list[int]:
        """Return the columns in which more than half of the cells pass the test."""
        return [column for column in among if mostly(test, self.texts[column])]

    def _leaf(self, column: int) -> str:
        """Return a nested header's last part, in plain letters: 'imageid' of 'doc.image_id'."""
        return plain(self.names[column].rpartition(".")[2])

    def _chosen(self, role: str) -> list[int]:
        """Return the column that the user has chosen for a role, as a list of one or none."""
        given = self.reading.columns.get(role)
        if given is None:
            return []
        if isinstance(given, int) and given <= self.table.width:
            return [given - 1]
        outer, _, inner = str(given).rpartition(".")
        if role == "caption" and given not in self.names and outer and outer in self.names:
            given = outer
            self.reader.key = inner
        if str(given) in self.names:
            return [self.names.index(str(given))]
        listed = some(self.table.header, 12) or f"1 to {self.table.width}"
        advice = self.reading.advice(f"columns.{role}", f"one of: {listed}")
        raise CapswitchError(f"{self.table.file} has no column {given!r}. {advice}")

    def _only(self, role: str, columns: Sequence[int]) -> int:
        """Return the first candidate for a role. Raise if there is none, or if they differ."""
        if len({tuple(self.texts[column]) for column in columns}) == 1:
            return columns[0]
        raise self._unclear_role(role, columns)

    def _unclear_role(self, role: str, columns: Sequence[int]) -> CapswitchError:
        cause = f"{self.label(*columns)} could each be" if columns else "no column looks like"
        advice = self.reading.advice(f"columns.{role}", "its header or its number")
        return CapswitchError(f"{self.table.file}: {cause} the {role}. {advice}")

    def _image_candidates(self, captions: list[int]) -> list[int]:
        """Return the columns that could name the image: by file, by header, by id, or by URL."""
        if self.table.image:
            return [self.names.index(self.table.image)]
        columns = self._all_but(*captions)
        outer = [column for column in columns if "." not in self.names[column]]
        known = self._mostly(lambda cell: self.reading.is_image(image_name(cell)), columns)
        for among in (outer, columns):
            files = self._mostly(names_an_image, among)
            local = [column for column in files if column not in self.addresses]
            files = [column for column in files if column in known] or local
            if files:
                return self._with_best_header(files) or files
            if named := self._with_best_header(list(filter(self._holds_names, among))):
                return self._among_ids(named, known)
        ids = known or self._mostly(_ID.fullmatch, columns)
        ids = [column for column in ids if column not in self.addresses]
        if self.table.header:  # a column without one is then pandas's row number
            ids = [column for column in ids if self._leaf(column) not in ("", "docid")]
        return ids or self.addresses

    def _among_ids(self, named: list[int], known: list[int]) -> list[int]:
        """Return the candidates for the image's id. A bare 'id' may only count the rows.

        `named` have the best header, and the cells of `known` name images that exist.
        """
        others = []
        for column in known:
            header = self._leaf(column)
            if column not in named and header != "docid" and re.search("^im(g|age)|id$", header):
                others.append(column)
        if others and not set(named) & set(known):
            return others
        return named + others if self._leaf(named[0]) == "id" else named

    def _holds_names(self, column: int) -> bool:
        """Return whether a column is free of lists and records."""
        return not any(text.startswith(("[", "{")) for text in self.texts[column])

    def _with_best_header(self, among: list[int]) -> list[int]:
        """Return the columns whose header comes first in IMAGE_HEADERS."""
        best = next((name for name in IMAGE_HEADERS if name in map(self._leaf, among)), None)
        return [column for column in among if self._leaf(column) == best]

    def _split(self, captions: list[int]) -> int | None:
        """Return the column of splits, if there is one."""
        if self.reading.columns.get("split") == NO_SPLIT and NO_SPLIT not in self.names:
            return None
        if chosen := self._chosen("split"):
            return chosen[0]
        others = self._all_but(self.image, *captions)
        headers = {column: self._leaf(column) for column in others}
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
        """Return the columns of captions. Raise if the choice is not clear."""
        column_of = {
            self.reader.field(self.names[column], self.cells[column]): column
            for column in self._all_but(self.image, self.id, self.split)
            if column not in self.addresses
        }
        fields, is_clear = caption_fields(list(column_of), self.reading.of_system)
        columns = [column for field, column in column_of.items() if field in fields]
        if not is_clear:
            raise self._unclear_role("caption", columns)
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
        """Return which columns were read, and which were left."""
        [image] = self._headers([self.image])
        split = None if self.split is None else self._headers([self.split])[0]
        left = self._headers(self._all_but(self.image, self.id, self.split, *self.captions))
        return Used(self.table.file, image, self._headers(self.captions), split, left)
