"""One table, written for Markdown, LaTeX or a spreadsheet. Whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

LENGTH_PENALTY = "length penalty"  # stands beside a score that this decides


class Cell(NamedTuple):
    text: str
    detail: str = ""  # such as an interval, set smaller
    strong: bool = False

    def flat(self) -> str:
        return " ".join(
            f"{self.text} ({self.detail})".split() if self.detail else self.text.split()
        )


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    note: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1  # the first columns hold words, and the rest numbers


def note(*sentences: str) -> str:
    """Callers multiply a sentence by whether it applies, so a note speaks only of what ran."""
    return " ".join(filter(None, sentences))


_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "`": r"\textasciigrave{}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "β": r"$\beta$",
        "′": "$'$",
        "±": r"$\pm$",
        "†": r"\dag{}",
        '"': "''",
        "τ": r"$\tau$",
    }
)
_FORMULA = re.compile(r"\s*[=+@]|\s*-(?![\d.]+\Z)|[\t\r]")


def markdown_text(text: str) -> str:
    """Return the text on one line, with Markdown and HTML escaped."""
    text = " ".join(text.split())
    text = re.sub(r"[\\`*\[\]|$~]", r"\\\g<0>", text)
    # An underscore between two letters or digits, as in max_words, is never emphasis.
    text = re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", text)
    return text.replace("&", "&amp;").replace("<", "&lt;")


def markdown_list(items: Iterable[str]) -> str:
    """Return a list with bullets, in which no item can start a heading, a quote or a list."""
    escaped = (re.sub(r"^(\d*)([#>+.)-])", r"\1\\\2", markdown_text(item)) for item in items)
    return "\n".join(f"- {item}" for item in escaped)


def markdown(table: Table) -> str:
    def written(cell: Cell) -> str:
        text = markdown_text(cell.flat())
        return f"**{text}**" if cell.strong else text

    rule = ["---" if n < table.labels else "---:" for n in range(len(table.headings))]
    lines = [map(markdown_text, table.headings), rule, *(map(written, row) for row in table.rows)]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{body}\n{markdown_text(table.note)}\n"


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def latex(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        texts = ((latex_text(cell.flat()), cell.strong) for cell in cells)
        return " & ".join(rf"\textbf{{{t}}}" if strong else t for t, strong in texts) + r" \\"

    sides = "l" * table.labels + "r" * (len(table.headings) - table.labels)
    lines = [
        f"% Needs the package booktabs. {' '.join(table.note.split())}",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        line(map(Cell, table.headings)),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def spreadsheet(rows: Iterable[Iterable[str]]) -> str:
    """CSV. A leading apostrophe keeps a cell from being a formula, and the BOM says UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows([f"'{c}" if _FORMULA.match(c) else c for c in row] for row in rows)
    return "\ufeff" + text.getvalue()


def terminal(table: Table) -> str:
    lines = [list(table.headings), *([cell.flat() for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = (
        "  ".join(
            text.ljust(width) if n < table.labels else text.rjust(width)
            for n, (text, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )
    return "\n".join([*aligned, "", table.note]).rstrip()
