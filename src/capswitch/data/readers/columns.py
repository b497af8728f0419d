"""Find the header and the columns of a table, by their names or else by what they hold."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from capswitch.core.errors import CapswitchError, some
from capswitch.data.limits import MAX_CAPTION_CHARACTERS
from capswitch.data.names import is_image_name
from capswitch.data.readers.reading import SPLIT_WORDS, Entry, Reading

Rows = list[tuple[int, list[str]]]  # each with its number in the file
RestOfLine = Callable[[int, int], str]  # a text line's number and a column -> all from there on

# Headers, as lower-case letters alone. Within each role, an earlier one wins.
_HEADERS = {
    "image": (
        *("filename", "imagename", "imagefile", "imagepath", "filepath", "image", "file", "path"),
        *("img", "photo", "picture", "imageid", "imgid", "photoid", "cocoid", "id"),
    ),
    "caption": (
        *("caption", "captions", "captiontext", "sentence", "sentences", "raw", "text"),
        *("description", "comment", "prediction", "reference", "references", "alttext", "alt"),
    ),
    "split": ("split", "subset", "set", "partition"),
}
_TITLE_ROWS = 30
_SAMPLE_ROWS = 500
# Kaggle's Flickr30k has one row whose number and caption lack the bar between them.
_NUMBER_AND_CAPTION = re.compile(r"(\d+)\s{2,}(.+)")


def image_name(cell: str) -> str:
    """Without Flickr's caption number, and the marks that keep a spreadsheet's zeros."""
    name = re.sub(r"""^="(.*)"$|^'(.*?)'?$""", r"\1\2", cell.strip())
    unnumbered = re.sub(r"#\d+$", "", name)
    return unnumbered if is_image_name(unnumbered) else name


def names_an_image(cell: str) -> bool:
    return is_image_name(image_name(cell))


def _is_sentence(cell: str) -> bool:
    return " " in cell or not cell.isascii()


def _plain(header: str) -> str:
    return re.sub("[^a-z]", "", header.lower())


def _trimmed(cells: list[str]) -> list[str]:
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    return [cell.strip() for cell in cells[: filled[-1] + 1]] if filled else []


class _Layout:
    def __init__(self, rows: Rows, where: str, reading: Reading, has_header: bool) -> None:
        self.file, self.reading = where.rpartition(",")[0], reading
        tops = list(enumerate(cells for _, cells in rows[:_TITLE_ROWS]))
        first = next((n for n, cells in tops if self._is_data(cells)), None)
        named = [
            n for n, cells in tops[: None if first is None else first + 1] if self._is_header(cells)
        ]
        by_number = isinstance(reading.columns.get("caption"), int)
        first = 1 if has_header else named[0] + 1 if named else first
        if first is None:
            first = 0 if by_number else len(rows)
        above = rows[first - 1][1] if 0 < first <= len(rows) else []
        self.header = above if sum(map(bool, above)) > 1 else []
        self.rows = [row for row in rows[first:] if row[1] != self.header]
        if not self.rows:
            raise CapswitchError(
                f"{self.file} has no rows of an image and a caption. If it should, set "
                "data.separator, data.columns.image and data.columns.caption."
            )
        if titles := [n for n, cells in rows[: max(0, first - 1)] if sum(map(bool, cells)) > 1]:
            reading.warnings.append(f"{where} {some(titles)}: taken for a title, and skipped.")
        self.sample = [cells for _, cells in self.rows[:_SAMPLE_ROWS]]
        usual = Counter(map(len, self.sample)).most_common(1)[0][0]
        if len(self.header) > usual and not (has_header or named or by_number):
            if any(len(cells) > usual for _, cells in self.rows):
                raise CapswitchError(
                    f"{where} {rows[first - 1][0]} could be a title or the header. Remove it, or "
                    "set data.columns.caption to one of its names."
                )
            self.header = []
        self.width = len(self.header) or max(2, usual)
        self.image = self._image()
        self.split = next(iter(self._chosen("split") or self._split()), None)
        self.captions = self._chosen("caption") or self._captions()

    def _is_image(self, cell: str) -> bool:
        return names_an_image(cell) or self.reading.is_image(image_name(cell))

    def _is_data(self, cells: list[str]) -> bool:
        if sum(map(bool, cells)) < 2:
            return False
        key, has_sentence = image_name(cells[0]), any(map(_is_sentence, cells[1:]))
        is_id = key.isdigit() or (has_sentence and re.fullmatch(r"\S*\d\S*", key))
        # pandas heads nameless columns 0, 1, 2.
        numbered = list(filter(None, cells)) == [str(n) for n in range(sum(map(bool, cells)))]
        return not numbered and bool(is_id or any(map(self._is_image, cells)))

    def _is_header(self, cells: list[str]) -> bool:
        given = {name for name in self.reading.columns.values() if isinstance(name, str)}
        plain = {_plain(cell) for cell in cells if not names_an_image(cell)}
        known = all(plain.intersection(_HEADERS[role]) for role in ("image", "caption"))
        return known or bool(given.intersection(cells))

    def _cells(self, column: int) -> list[str]:
        return [cells[column] for cells in self.sample if column < len(cells) and cells[column]]

    def _mostly(self, test: Callable[[str], object], among: Iterable[int]) -> list[int]:
        return [
            n for n in among if 2 * sum(bool(test(c)) for c in self._cells(n)) > len(self.sample)
        ]

    def _chosen(self, role: str) -> list[int]:
        given = self.reading.columns.get(role)
        if given is None:
            return []
        if isinstance(given, int) and given <= self.width:
            return [given - 1]
        if given in self.header:
            return [self.header.index(str(given))]
        listed = some(self.header, 12) or f"1 to {self.width}"
        raise CapswitchError(
            f"{self.file} has no column {given!r}. Set data.columns.{role} to one of: {listed}."
        )

    def _named(self, role: str, among: Iterable[int]) -> list[int]:
        """Several come back for headers such as caption_1 and caption_2."""
        plain = {n: _plain(self.header[n]) for n in among if n < len(self.header)}
        best = next((name for name in _HEADERS[role] if name in plain.values()), None)
        return [n for n in plain if plain[n] == best]

    def _only(self, role: str, columns: list[int]) -> int:
        if len(columns) == 1:
            return columns[0]
        names = [repr(self.header[n]) if self.header else str(n + 1) for n in columns]
        cause = f"columns {some(names)} could each be" if columns else "no column looks like"
        raise CapswitchError(
            f"{self.file}: {cause} the {role}. Set data.columns.{role} to a header or a number."
        )

    def _image(self) -> int:
        every = range(self.width)
        files = self._mostly(names_an_image, every)
        known = self._mostly(lambda cell: self.reading.is_image(image_name(cell)), every)
        likely = [n for n in files if n in known] or files
        if not likely and not self._named("image", every):
            ids = self._mostly(lambda cell: re.fullmatch(r"\S*\d\S*", cell), every)
            # A column without a header, beside those with one, is pandas's row number.
            likely = [n for n in known or ids if not self.header or self.header[n]]
        named = self._named("image", likely or every)
        return self._only("image", self._chosen("image") or named or likely)

    def _split(self) -> list[int]:
        others = [n for n in range(self.width) if n != self.image]
        splits = self._mostly(lambda cell: cell.lower() in SPLIT_WORDS, others)
        return [
            n for n in self._named("split", others) if _plain(self.header[n]) == "split"
        ] or splits

    def _captions(self) -> list[int]:
        others = [n for n in range(self.width) if n not in (self.image, self.split)]
        numbers = self._mostly(lambda cell: re.fullmatch(r"[\d.,]+", cell), others)
        others = [n for n in others if n not in numbers] or others
        if named := self._named("caption", others):
            return named
        texts = self._mostly(lambda cell: not names_an_image(cell), others)
        sentences = self._mostly(_is_sentence, texts)
        return [self._only("caption", sentences or texts)]


def entries_of(
    rows: Rows,
    where: str,
    reading: Reading,
    rest_of: RestOfLine | None = None,
    *,
    has_header: bool = False,
) -> list[Entry]:
    """`where` ends in the word for a row, such as 'captions.csv, line'."""
    filled = [(number, kept) for number, cells in rows if (kept := _trimmed(cells))]
    layout = _Layout(filled, where, reading, has_header)
    width, ends_in_caption = layout.width, layout.captions == [layout.width - 1]
    entries: list[Entry] = []
    faulty: dict[str, list[int]] = {}
    blank = []
    for number, cells in layout.rows:
        if ends_in_caption and len(cells) > width and rest_of:  # a caption without its quotes
            cells = [*cells[: width - 1], rest_of(number, width - 1)]
        elif len(cells) == width - 1 > 1 and (pair := _NUMBER_AND_CAPTION.fullmatch(cells[-1])):
            cells = [*cells[:-1], *pair.groups()]
        too_many, cells = len(cells) > width and rest_of, cells + [""] * width
        name = image_name(cells[layout.image])
        split = "" if layout.split is None else cells[layout.split].lower()
        captions = [each for n in layout.captions for each in _listed(cells[n])]
        if too_many:
            faulty.setdefault("more cells than the other rows", []).append(number)
        elif not name:
            faulty.setdefault("no image is named", []).append(number)
        elif split and split not in SPLIT_WORDS:
            faulty.setdefault("the split is not train, val or test", []).append(number)
        else:
            entries.append(Entry(name, captions, SPLIT_WORDS.get(split, "")))
            if not captions:
                blank.append(number)
    if blank:
        reading.warnings.append(f"{where} {some(blank)}: the caption is empty.")
    for fault, numbers in faulty.items():
        reading.faulty(f"{where} {some(numbers)}: {fault}", "Correct it there")
    return entries


def _listed(cell: str) -> list[str]:
    """A cell may hold a list of captions, as JSON or pandas writes one."""
    if cell.startswith("[") and cell.endswith("]") and len(cell) < 100 * MAX_CAPTION_CHARACTERS:
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            items = ast.literal_eval(cell)
            if all(isinstance(item, str) for item in items):
                return [item.strip() for item in items]
    return [cell] if cell else []
