"""Read the files that raters saved, and count each rater once however often they saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capswitch.api.alignment import Warn
from capswitch.core.errors import CapswitchError
from capswitch.core.files import check_header
from capswitch.data.readers.text_files import read_json

_QUESTIONS = ("detail", "a_correctness", "a_fluency", "b_correctness", "b_fluency")
Answer = dict[str, int]  # one screen's ratings, by question


@dataclass(frozen=True)
class RatingFile:
    path: Path
    rater: str | None  # the id that the page gave the rater; a file made by hand may have none
    answers: dict[int, Answer]  # of the finished screens, by their index


def finished_screens(
    paths: Sequence[Path], key: Mapping[str, Any], warn: Warn
) -> Iterator[tuple[dict[str, str], Answer]]:
    """Yield a screen of the key and its answer, for each screen that each rater finished."""
    screens = key["screens"]
    files = [_read_file(path, key) for path in paths]
    for file in _one_for_each_rater(files, warn):
        if unfinished := len(screens) - len(file.answers):
            warn(
                f"{file.path}: {unfinished} of {len(screens)} screens are unfinished, and are "
                "left out."
            )
        for index, answer in file.answers.items():
            yield screens[index], answer


def _read_file(path: Path, key: Mapping[str, Any]) -> RatingFile:
    """Return a rater's finished screens, or raise if the file does not belong to this key."""
    document = read_json(path)
    check_header(document, "ratings", path)
    answers = document.get("answers")
    if document.get("study") != key["study"] or not isinstance(answers, list):
        raise CapswitchError(f"{path} is from another page than this key's. Give its own key.")
    if len(answers) != len(key["screens"]):
        raise CapswitchError(f"{path} has lost or gained screens. Ask the rater to save it again.")
    finished = {}
    for index, answer in enumerate(answers):
        if not isinstance(answer, dict):
            continue
        ratings = {name: answer[name] for name in _QUESTIONS if answer.get(name) is not None}
        if any(type(value) is not int or not 1 <= value <= 5 for value in ratings.values()):
            raise CapswitchError(
                f"{path}, screen {index + 1}: ratings are 1 to 5. Correct it there."
            )
        if len(ratings) == len(_QUESTIONS):
            finished[index] = ratings
    return RatingFile(path, document.get("rater") or None, finished)


def _one_for_each_rater(files: Sequence[RatingFile], warn: Warn) -> list[RatingFile]:
    """Return the files without those that a rater's later file repeats."""
    kept: list[RatingFile] = []
    for file in sorted(files, key=lambda file: len(file.answers), reverse=True):
        later = next((other for other in kept if _is_earlier_save(file, other)), None)
        if later:
            warn(f"{file.path} is left out, as {later.path} has all of that rater's answers.")
            continue
        for other in kept:
            _require_two_raters(file, other)
        kept.append(file)
    return kept


def _have_different_ids(first: RatingFile, second: RatingFile) -> bool:
    return first.rater is not None and second.rater is not None and first.rater != second.rater


def _is_earlier_save(file: RatingFile, other: RatingFile) -> bool:
    """Return whether `other` may be the same rater's, and has all the answers of `file`."""
    if _have_different_ids(file, other):
        return False
    return all(other.answers.get(index) == answer for index, answer in file.answers.items())


def _require_two_raters(first: RatingFile, second: RatingFile) -> None:
    """Raise if the files could be from one rater who changed some answers between two saves."""
    if _have_different_ids(first, second):
        return
    shared = first.answers.keys() & second.answers.keys()
    equal = sum(first.answers[index] == second.answers[index] for index in shared)
    if first.rater is not None and first.rater == second.rater:
        cause = "have the same rater's id, but other answers"
    elif equal > len(shared) / 2:
        cause = f"have the same five answers on {equal} of their {len(shared)} common screens"
    else:
        return
    raise CapswitchError(
        f"{first.path} and {second.path} {cause}. If one rater saved both, give only the later "
        'file. If they are from two people, give each file its own name, as in "rater": "ann".'
    )
