"""Write docs/parameters.md from parameters.md.jinja, the schema and the registry."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template

from capswitch.config import schema
from capswitch.config.loading import default_values, flatten
from capswitch.core.registry import ARCHITECTURES

TEMPLATE = Path(__file__).with_name("parameters.md.jinja")
PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"
HEADER = "| Key | Default | Meaning |\n|---|---|---|"


def meanings_in(section: type[schema.Section], prefix: str = "") -> dict[str, str]:
    """Return the meaning of each key and subsection, by dotted name. It is '' if there is none."""
    meanings = {}
    previous = ""
    for name, field in section.model_fields.items():
        meaning = previous if field.description == schema.AS_ABOVE else field.description or ""
        meanings[prefix + name] = previous = meaning
        if isinstance(field.default, schema.Section):
            meanings |= meanings_in(type(field.default), f"{prefix}{name}.")
    return meanings


def format_value(value: Any) -> str:
    """Return a value as params.yaml would spell it."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and 0 < value < 0.01:
        mantissa, exponent = f"{value:e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, str) and value != value.strip():
        return f'"{value}"'
    return str(value)


def format_default(value: Any) -> str:
    text = format_value(value)
    return f"`{text}`" if isinstance(value, str | list | dict) else text


def format_settings(values: dict[str, Any]) -> str:
    return ", ".join(f"`{name}` {format_default(value)}" for name, value in values.items())


class Tables:
    """Gives the template its rows. Each key of the schema is shown once, where first asked for."""

    def __init__(self) -> None:
        self.defaults = flatten(default_values())
        self.meanings = meanings_in(schema.Params)
        self.remaining = [key for key in self.meanings if key in self.defaults]

    def rows(self, *names: str) -> str:
        """Return the rows of these keys and sections. Neighbours with one meaning share a row."""
        keys = [key for name in names for key in self._take(name)]
        groups = groupby(keys, self._meaning_of)
        return "\n".join(self.row(*group, meaning=meaning) for meaning, group in groups)

    def row(self, *keys: str, meaning: str) -> str:
        """Return one row. The template calls it for components' keys, which have no meaning."""
        section = keys[0].rpartition(".")[0]
        names = [keys[0], *(key.removeprefix(f"{section}.") for key in keys[1:])]
        defaults = [format_default(self.defaults[key]) for key in keys]
        if len(set(defaults)) == 1:
            defaults = defaults[:1]
        return f"| {', '.join(f'`{name}`' for name in names)} | {', '.join(defaults)} | {meaning} |"

    def loop_rows(self) -> str:
        """Return the rows of the training loop's keys, as `ce` has them."""
        return self.rows(*(f"ce.{name}" for name in schema.Loop.model_fields))

    def row_like(self, section: str, other: str) -> str:
        """Return one row for all the keys that a section shares with another."""
        differences = {}
        for key in self._remaining_in(section):
            name = key.removeprefix(f"{section}.")
            if f"{other}.{name}" in self.defaults:
                self.remaining.remove(key)
                if self.defaults[key] != self.defaults[f"{other}.{name}"]:
                    differences[name] = self.defaults[key]
        defaults = f"as `{other}`, but {format_settings(differences)}"
        return f"| `{section}` | {defaults} | {self._meaning_of(section)} |"

    def _remaining_in(self, name: str) -> list[str]:
        return [key for key in self.remaining if f"{key}.".startswith(f"{name}.")]

    def _take(self, name: str) -> list[str]:
        """Return the keys at or under this name that are not shown yet, and count them as shown."""
        keys = self._remaining_in(name)
        self.remaining = [key for key in self.remaining if key not in keys]
        return keys

    def _meaning_of(self, key: str) -> str:
        if not self.meanings[key]:
            raise ValueError(f"Give {key} a meaning in config/schema.py: key(default, meaning).")
        return self.meanings[key]


def architecture_rows(*, method_only: bool, without: Iterable[str] = ()) -> str:
    """Return a row of keys and defaults for each architecture. Equal ones share a row."""
    names_by_settings = defaultdict(list)
    for name, architecture in ARCHITECTURES.built_in.items():
        if architecture.method_only == method_only and name not in without:
            defaults = {key: default for key, (_, default) in architecture.keys.items()}
            names_by_settings[format_settings(defaults)].append(f"`{name}`")
    rows = [f"| {', '.join(names)} | {settings} |" for settings, names in names_by_settings.items()]
    return "\n".join(rows)


def page_text() -> str:
    tables = Tables()
    template = Template(
        TEMPLATE.read_text("utf-8"), undefined=StrictUndefined, keep_trailing_newline=True
    )
    text = template.render(
        header=HEADER,
        rows=tables.rows,
        row=tables.row,
        loop_rows=tables.loop_rows,
        row_like=tables.row_like,
        architecture_rows=architecture_rows,
    )
    if tables.remaining:
        raise ValueError(f"Give {', '.join(tables.remaining)} a place in {TEMPLATE}.")
    return text


if __name__ == "__main__":
    PAGE.write_text(page_text(), "utf-8")
