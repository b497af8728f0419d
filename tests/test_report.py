import csv
import re
from html.parser import HTMLParser

import pandas as pd
import pytest

import capswitch
from capswitch.report.figures import bias_product_loss
from capswitch.report.formats import Cell, Table, latex, markdown

from studies import AWKWARD


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += (value for name, value in attributes if name in ("src", "href"))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(complete):
    return complete.results / "report"


def test_the_page_stands_alone_and_has_every_part(report):
    page = Page(report / "report.html")
    assert all(address.startswith(("data:image/", "#")) for address in page.addresses)
    for part in (
        "On 8 test images, switching Att2in from RL to wFT, BP decoding",
        "our own method, reranked",
        "Too little data to learn from: 40 training images",
        "flatter reranked",
        *("Human", "TIGEr-like", "Vaguer than base", "At random", "not ours", "tok:ptb"),
    ):
        assert part in page.text
    assert not re.search(r"\bnan\b", page.text)
    figures = list((report / "figures").iterdir())
    assert [path.read_bytes()[:4] for path in figures] == [b"%PDF"] * 9


def test_captions_stay_text_in_the_page_the_spreadsheet_and_latex(report):
    page = Page(report / "report.html")
    assert "script" not in page.tags
    assert all(caption in page.text for caption in AWKWARD)
    with (report / "captions.csv").open(encoding="utf-8-sig") as file:
        references = {row["reference"] for row in csv.DictReader(file)}
    assert references == {AWKWARD[0], f"'{AWKWARD[1]}", AWKWARD[2]}
    assert r"50\% \& more\_dogs" in (report / "tables" / "examples.tex").read_text()


def test_no_cell_can_leave_its_table():
    table = Table("", "", ["A"], [[Cell("a|b\n<i>\\input{x} $ ~")]])
    assert r"a\textbar{}b \textless{}i\textgreater{}\textbackslash{}input\{x\} \$" in latex(table)
    assert r"| a\|b &lt;i>\\input{x} \$ \~ |" in markdown(table)


def test_the_reports_estimates_are_those_of_the_score_command(complete):
    folder = complete.results / "decode_test" / "att2in-seed0"
    files = [folder / "rl.json", *folder.glob("sft-*.json")]
    with pytest.warns(UserWarning, match="no caption for 48"):
        _, sft = capswitch.score(files, complete.data, metrics="cider").values()
    estimates = pd.read_csv(complete.results / "summary" / "estimates.csv")
    row = estimates.set_index(["method", "score"]).loc["sft", "cider"]
    expected = [sft[f"cider{end}"] for end in ("", "_low", "_high", "_difference", "_p")]
    assert list(row[["mean", "low", "high", "difference", "p"]]) == pytest.approx(
        expected, abs=1e-3
    )


def test_the_loss_curve_has_the_papers_values():
    losses = [bias_product_loss(0.5, frozen) for frozen in (0.9, 0.5, 0.1)]
    assert losses == pytest.approx([0.0220, 0.1823, 1.0296], abs=1e-4)
