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
    strong: bool = False  # set in bold

    def one_line(self) -> str:
        """Return the text with its detail in brackets, and single spaces for all white space."""
        text = f"{self.text} ({self.detail})" if self.detail else self.text
        return " ".join(text.split())


@dataclass(frozen=True)
class Table:
    name: str  # the stem of its files
    note: str  # stands below it
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1  # how many columns at the left hold words; the rest hold numbers


_LATEX_ESCAPES = str.maketrans(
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
# What a spreadsheet would run as a formula. A negative number is none.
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
    """Return the table as Markdown, with its note below it."""

    def cell_text(cell: Cell) -> str:
        text = markdown_text(cell.one_line())
        return f"**{text}**" if cell.strong and text else text

    alignments = ["---" if i < table.labels else "---:" for i in range(len(table.headings))]
    lines = [list(map(markdown_text, table.headings)), alignments]
    lines += [list(map(cell_text, row)) for row in table.rows]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{body}\n{markdown_text(table.note)}\n"


def latex_text(text: str) -> str:
    """Return the text on one line, with LaTeX's special characters escaped."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def latex(table: Table) -> str:
    """Return the table as a tabular for booktabs, with its note in a comment."""

    def cell_text(cell: Cell) -> str:
        text = latex_text(cell.one_line())
        return rf"\textbf{{{text}}}" if cell.strong else text

    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(map(cell_text, cells)) + r" \\"

    alignments = "l" * table.labels + "r" * (len(table.headings) - table.labels)
    lines = [
        f"% Needs the package booktabs. {' '.join(table.note.split())}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        line(map(Cell, table.headings)),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def spreadsheet(rows: Iterable[Iterable[str]]) -> str:
    """Return CSV. A leading apostrophe keeps a cell from being a formula; the BOM says UTF-8."""
    output = io.StringIO()
    writer = csv.writer(output)
    for row in rows:
        writer.writerow(f"'{text}" if _FORMULA.match(text) else text for text in row)
    return "\ufeff" + output.getvalue()


def terminal(table: Table) -> str:
    """Return the table as plain text in aligned columns, with its note below it."""
    rows = [list(table.headings)]
    rows += [[cell.one_line() for cell in row] for row in table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [
            text.ljust(widths[i]) if i < table.labels else text.rjust(widths[i])
            for i, text in enumerate(row)
        ]
        lines.append("  ".join(padded).rstrip())
    return "\n".join([*lines, "", table.note]).rstrip()
