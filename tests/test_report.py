import csv
import re
import shutil
import subprocess
from dataclasses import fields
from html.parser import HTMLParser
from types import SimpleNamespace

import pandas as pd
import pytest

import capswitch
from capswitch.metrics.columns import Column
from capswitch.report.diversity_tables import rho_table
from capswitch.report.estimates import Row, estimates
from capswitch.report.figures import bias_product_loss, frequency_shares
from capswitch.report.formats import Cell, Table, latex, markdown
from capswitch.report.gallery import Gallery
from capswitch.report.headline import headline
from capswitch.report.paper import custom_table
from capswitch.report.report_data import ReportData, TableOptions
from capswitch.report.styles import add_legend, new_figure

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
        "Against RL, reranked",
        "capswitch report on photos",
        "A reference for test-0000",
        "Too little data to learn from: 40 training images",
        "flatter reranked",
        *("Human", "TIGEr-like", "Vaguer than base", "At random", "WACV 2023", "tok:ptb"),
    ):
        assert part in page.text
    assert not re.search(r"\bnan\b", page.text)
    figures = list((report / "figures").iterdir())
    assert [path.read_bytes()[:4] for path in figures] == [b"%PDF"] * 9


def test_the_page_opens_with_pictures_their_captions_and_the_trade_off(complete, report):
    opening = (report / "report.html").read_text().partition('id="cautions"')[0]
    assert "<table" not in opening and opening.count("data:image/svg+xml") == 1
    captions = pd.read_csv(report / "captions.csv", keep_default_na=False).set_index("file")
    pairs = captions[["att2in-seed0 rl", "att2in-seed0 wft_bp"]]
    changed = pairs[pairs.nunique(axis=1) == 2]
    assert f"changes {len(changed)} of 8 test captions" in opening
    shown = re.findall(r'(?s)<figure>.*?alt="(.*?)".*?<dd>(.*?)</dd>.*?<dd>(.*?) </dd>', opening)
    assert len(shown) == min(3, len(changed))
    for file, before, after in shown:
        assert [before, re.sub("</?b>", "", after)] == list(changed.loc[file])


def test_a_switch_that_changes_no_caption_still_has_examples():
    test = [SimpleNamespace(id="1", file="1.png")]
    data = SimpleNamespace(featured="sft", test=test)
    gallery = SimpleNamespace(data=data, captions={"rl": ["a dog"], "sft": ["a dog"]})
    rule, (example,) = Gallery.opening(gallery)
    assert "changes no test caption" in rule
    assert example.before == example.after == ["a", "dog"]


@pytest.mark.parametrize(
    ("recall", "cider", "expected"),
    [
        (
            (30, 0.01),
            (10, 0.01),
            "raises R@1 from 20.0 to 30.0, and lowers CIDEr from 20.0 to 10.0",
        ),
        (
            (10, 0.01),
            (21, 0.5),
            "lowers R@1 from 20.0 to 10.0, and makes no clear difference to CIDEr",
        ),
        ((25, 0.06), (19, 0.5), "makes no clear difference to R@1 or CIDEr"),
        ((25, 0.06), (0, None), "makes no clear difference to R@1, and cannot be tested on CIDEr"),
    ],
)
def test_the_headline_claims_only_what_the_paired_test_shows(recall, cider, expected):
    def estimate(_model, method, score):
        if method == "rl":
            return {"mean": 20, "caution": None}
        mean, p = cider if score == "cider" else recall
        return {"mean": mean, "difference": mean - 20, "p": p, "caution": None if p else "length"}

    data = SimpleNamespace(
        sizes={"train": 6000},
        models=["att2in"],
        featured="wft_bp",
        leading_recall="r_at_1",
        estimate=estimate,
    )
    assert headline(data) == f"The switch {expected}."
    data.models.append("updown")
    assert headline(data) == f"Switching Att2in {expected}."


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


def test_the_main_table_times_the_decoding_of_every_method(report):
    lines = (report / "tables" / "main.md").read_text().splitlines()
    heading, _, *rows, human = ([*map(str.strip, n.split("|"))] for n in lines if n[:1] == "|")
    assert (heading[-2], human[2], human[-2]) == ("Decoding, ms", "Human", "")
    assert len(rows) > 6 and all(float(row[-2]) >= 0 for row in rows)


def test_the_loss_curve_has_the_papers_values():
    losses = [bias_product_loss(0.5, frozen) for frozen in (0.9, 0.5, 0.1)]
    assert losses == pytest.approx([0.0220, 0.1823, 1.0296], abs=1e-4)


def test_no_table_says_ours_and_no_note_speaks_of_what_did_not_run(study):
    study.set({"report.enabled": True, "finetune.methods": ["sft"], "evaluate.metrics": []})
    study.run("snakemake")
    folder = study.results / "report"
    text = re.sub("(?s)The paper's own figures.*", "", Page(folder / "report.html").text)
    absent = r"(?i)\b(judge|reranked|TIGEr|focal|bias product|OOR|WordNet|human curve|-like)\b"
    assert not re.findall(absent, text)


def test_the_user_chooses_one_table_and_the_examples_and_both_compile(complete, tmp_path):
    study = complete.copy(tmp_path / "copy")
    labels = {"wft_bp": "Mine & 50%", "cider": "C_D", "method": "System"}
    table = {"columns": ["cider", "rep"], "rows": ["wft_bp", "att2in/rl", "ce", "human"]}
    study.set({"report.table": table | {"labels": labels}, "report.examples": ["test-00001.png"]})
    with study.watching() as worked:
        study.run("snakemake")
    assert worked == {"report"}
    folder = study.results / "report"
    written = pd.read_csv(folder / "tables" / "custom.csv", index_col="System")
    assert list(written.index) == ["Mine & 50%", "RL", "CE", "Human"]
    tested = {row["method"]: row for row in study.summary() if row["split"] == "test"}
    expected = [round(float(tested[method]["cider"]), 1) for method in ("wft_bp", "rl", "ce")]
    assert list(written["C_D"][:3]) == expected
    latex_table = (folder / "tables" / "custom.tex").read_text()
    assert rf"& \textbf{{{max(expected):.1f}}} &" in latex_table
    assert rf"\textbf{{{written['Rep %'][:3].min():.1f}}} \\" in latex_table
    assert not any("(ours)" in path.read_text() for path in (folder / "tables").iterdir())
    figure = (folder / "examples" / "figure.tex").read_text()
    assert figure.count(r"\includegraphics") == 1
    assert "test-00001.png" in figure
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex to compile them with")
    inputs = (f"tables/{path.stem}" for path in (folder / "tables").glob("*.tex"))
    body = "".join(rf"\input{{{name}}}\par " for name in ("examples/figure", *inputs))
    packages = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (folder / "a.tex").write_text(rf"{packages}\begin{{document}}{body}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=folder, check=True)


def test_a_legend_stays_clear_of_the_data():
    for wide in (False, True):
        figure, axes = new_figure("", "x", "y", wide=wide)
        for number in range(8):
            axes.plot([0, 1], [number, 0], label=f"Partial off-policy {number}")
        add_legend(axes, wide=wide)
        box = figure.legends[0].get_window_extent()
        assert not box.overlaps(axes.get_tightbbox())
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)


@pytest.mark.parametrize("words", [5, 200, 9487])
def test_the_frequency_figure_shows_most_tokens_for_any_vocabulary(words):
    shares = frequency_shares([10**6 // rank for rank in range(1, words + 1)])
    assert shares.sum() == pytest.approx(100)
    assert shares[-1] < 35


def scored(value):
    return {"cider": Column(value, "signature")}


def test_each_models_method_keeps_its_own_base():
    rows = [Row("att2in", 0, "rl", "ce", scored(1)), Row("updown", 0, "rl", None, scored(2))]
    assert list(estimates(rows)["base"].fillna("")) == ["ce", ""]


def test_two_label_columns_may_have_one_heading():
    rows = [Row(model, 0, "rl", None, scored(1)) for model in ("att2in", "updown")]
    blank = dict.fromkeys(field.name for field in fields(ReportData))
    options = TableOptions(["cider"], [], {"model": "", "method": ""}, [])
    frame = estimates(rows)
    data = ReportData(**blank | {"summary": frame, "estimates": frame, "table_options": options})
    table = custom_table(data)
    assert table.headings == ["", "", "CIDEr"]
    assert [row[0].text for row in table.rows] == ["Att2in", "UpDown"]


def test_a_rho_stays_under_its_heading_if_another_method_lacks_it():
    pairings = [("ce", "set_meteor", 1), ("ce", "set_cider", 2), ("rl", "set_cider", 3)]
    frame = pd.DataFrame(pairings, columns=["method", "accuracy", "rho"])
    frame = frame.assign(model="att2in", human="human", diversity="self_cider", low=0, high=9)
    table = rho_table(
        SimpleNamespace(correlations=frame, by_method=lambda _: frame.groupby(["model", "method"]))
    )
    assert table.headings[2:4] == ["M+sC", "C+sC"]
    assert [[cell.text for cell in row[2:4]] for row in table.rows] == [["1.0", "2.0"], ["", "3.0"]]
