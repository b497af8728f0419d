"""Find the column that holds the user's split. One that may be it is read, or stops the run."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from capswitch.data.readers.captions import plain
from capswitch.data.readers.cells import cell_text, is_true
from capswitch.data.readers.reading import split_in, split_named, words_of

NO_SPLIT = "none"  # as the value of columns.split
_SPLIT_HEADER = re.compile(r"(\w*split|subset|(data)?set|partition|phase|fold)(name|type)?")
# Such as 'split_id', 'kfold' and 'train_test': never read for their name alone, but asked about.
_SPLIT_LIKE_HEADER = re.compile(
    r"\w*(splits?|partition|subset)(id|idx|index|no|num|code|label|v)?|(k|cv|strat)?folds?(id)?|"
    r"(is)?train(ing)?(or)?(val|test)+"
)
_FLAG_HEADER = re.compile(r"(?:is|in)?(.*?)(?:set|image|img)?")
_TRUTH_VALUE = re.compile(r"true|false|[01](\.0)?|yes|no", re.IGNORECASE)
_MOST_SPLITS, _MOST_FOLDS = 6, 20


def is_split_header(header: str) -> bool:
    """Return whether a column's header is such as 'split', 'partition' or 'subset'."""
    return bool(_SPLIT_HEADER.fullmatch(plain(header)))


def flagged_split(header: str, cell: str) -> str:
    """Return the split that a column such as is_train gives a row. Empty for any other column."""
    found = _FLAG_HEADER.fullmatch(plain(header))
    split = split_named(found[1]) if found else ""
    if not split or is_true(cell):
        return split
    return "test" if split == "train" else "train"


def split_of_cell(header: str, cell: str) -> str | None:
    """Return a row's split: empty if the cell leaves it open, and None if it is no split."""
    if split := split_in(cell):
        return split
    if not cell:
        return flagged_split(header, cell)
    if _TRUTH_VALUE.fullmatch(cell):
        return flagged_split(header, cell) or None
    return None


def mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    """Return whether more than half of the cells pass the test. An empty one never does."""
    return 2 * sum(bool(cell and test(cell)) for cell in cells) > len(cells)


def split_columns(headers: Mapping[int, str], samples: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns that give a split, from their plain headers and their first cells."""
    by_header = [
        column
        for column, header in headers.items()
        if _SPLIT_HEADER.fullmatch(header) and mostly(split_in, list(filter(None, samples[column])))
    ]
    if by_header:
        return by_header
    if by_cells := [column for column in headers if mostly(split_named, samples[column])]:
        return by_cells
    return [column for column in headers if _is_split_flag(headers[column], samples[column])]


def _is_split_flag(header: str, cells: Sequence[str]) -> bool:
    """Return whether a column such as is_test gives the split by true and false."""
    filled = [cell for cell in cells if cell]
    if not flagged_split(header, "") or not mostly(_TRUTH_VALUE.fullmatch, filled):
        return False
    # 'train' may be a class of objects, and is_valid a mark of quality.
    return header != "train" and not (header.endswith("valid") and mostly(is_true, cells))


def distinct_texts(cells: Iterable[Any]) -> list[str]:
    """Return a column's distinct cells, or its first ones if it has more than folds would."""
    found: dict[str, Any] = {}
    for cell in cells:
        found.setdefault(str(cell), cell)
        if len(found) > _MOST_FOLDS:
            break
    return list(dict.fromkeys(map(cell_text, found.values())))


def may_be_split(header: str, values: Collection[str]) -> bool:
    """Return whether a column that cannot be read as a split could still be meant as one."""
    if len(values) < 2:  # it divides nothing
        return False
    if _SPLIT_HEADER.fullmatch(header) or _SPLIT_LIKE_HEADER.fullmatch(header):
        return True
    if len(values) > _MOST_SPLITS:
        return False
    # 'train' among the values may be a vehicle, and 'test tube' is no split.
    names = [value for value in values if " " not in value and len(words_of(value)) < 3]
    splits = {*map(split_in, names), *map(split_named, values)}
    is_quality_mark = "invalid" in map(plain, values)
    if flagged_split(header, ""):
        return True
    return bool(splits & {"val", "test"}) and not is_quality_mark
