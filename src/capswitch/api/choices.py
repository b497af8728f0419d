"""How to read each file that a command is given, where it could be read in two ways."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, suggest
from capswitch.data.readers.reading import Reading

REFERENCES = "references"
_ALL_SYSTEMS = "captions"
_COLUMNS = ("image", "caption", "split")
_FILE_KEYS = ("encoding", "separator", "sheet")
_KEYS = (*(f"columns.{role}" for role in _COLUMNS), *_FILE_KEYS, "match")
MATCHES = ("id", "file")  # what of the references a system's names for its images may be


def parse_choices(settings: Sequence[str]) -> dict[str, str | int]:
    """Return the arguments of --set as a mapping. A column's number becomes an integer."""
    choices: dict[str, str | int] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise CapswitchError(
                f"--set {setting}: write KEY=VALUE, such as captions.encoding=gbk."
            )
        if ".columns." in key and value.isdecimal():
            choices[key] = int(value)
        else:
            choices[key] = value.replace("\\t", "\t")
    return choices


class Choices:
    """The user's choices of how to read the files, such as {'references.encoding': 'gbk'}.

    A key starts with its file: 'references', 'captions' for all systems, or a system's name.
    `tell` is how a command says what it has read. The Python interface has none.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        systems: Mapping[str, Any],
        tell: Callable[[str], None] | None = None,
    ) -> None:
        self.given = given
        self.systems = systems
        self.is_command = tell is not None
        self.tell = tell or (lambda _: None)
        files = [REFERENCES, _ALL_SYSTEMS]
        for system in systems:
            files += self._spellings(system)
        known = [f"{file}.{key}" for file in files for key in _KEYS]
        for key, value in given.items():
            if key not in known:
                raise CapswitchError(f"There is no choice '{key}'. {suggest(key, known)}")
            _check_value(key, value)

    def _spellings(self, system: str) -> list[str]:
        """Return what a key may call a system: its path, its file's name, or its name."""
        source = self.systems[system]
        return [str(source), source.name, system] if isinstance(source, Path) else [system]

    def chosen(self, name: str, key: str) -> Any:
        """Return a file's choice, or None. One for a single system wins over one for all."""
        # `is`, since a system may be called 'references' too.
        files = [name] if name is REFERENCES else [_ALL_SYSTEMS, *self._spellings(name)]
        values = [self.given[f"{file}.{key}"] for file in files if f"{file}.{key}" in self.given]
        return values[-1] if values else None

    def reading(self, name: str) -> Reading:
        """Return how to read the references, or the system of that name."""
        of_system = name is not REFERENCES
        file = _ALL_SYSTEMS if of_system and len(self.systems) == 1 else name
        if self.is_command:
            remedy = f"Add --set {shlex.quote(file)}.{{key}}=VALUE, where VALUE is {{value}}."
        else:
            remedy = f"Pass choices={{'{file}.{{key}}': VALUE}}, where VALUE is {{value}}."
        return Reading(
            {role: self.chosen(name, f"columns.{role}") for role in _COLUMNS},
            **{key: self.chosen(name, key) for key in _FILE_KEYS},
            skip_faulty=not of_system,  # an image without a usable reference cannot be scored
            of_system=of_system,
            needs_splits=False,
            how_to_choose=remedy,
        )

    def tell_used(self, reading: Reading) -> None:
        """Tell the user which files and columns were read."""
        for used in reading.used:
            self.tell(f"Read {used}")


def _check_value(key: str, value: Any) -> None:
    """Raise if the value does not suit its key: a column, match, separator or encoding."""
    is_number = ".columns." in key and isinstance(value, int) and value > 0
    if not is_number and not (isinstance(value, str) and value):
        raise CapswitchError(f"{key} is {value!r}. Give a name, or a column's number from 1 up.")
    if key.endswith(".match") and value not in MATCHES:
        raise CapswitchError(f"{key} is {value!r}. Give {' or '.join(MATCHES)}.")
    if key.endswith(".separator") and (len(value) != 1 or value in '"\r\n'):
        raise CapswitchError(f"{key} is {value!r}. Give one character.")
    if key.endswith(".encoding"):
        try:
            b"a".decode(value, errors="ignore")
        except LookupError:
            raise CapswitchError(
                f"{key}: '{value}' is no encoding. Give one such as gbk."
            ) from None
