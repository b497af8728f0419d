"""Every method of the first paper, laid out as in its own table, with what each cost."""

import json
from datetime import timedelta

from capswitch.report.formats import Cell, Table
from capswitch.report.names import method_name, model_name, number, score_labels
from capswitch.report.report_data import ReportData

_COLUMNS = (
    *("unique_1", "unique_s", "length", "cider", "spice", "berts_plus", "berts_like", "tiger_like"),
    *("clip_score", "clip_like_score", "ref_clip_score", "ref_clip_like_score"),
    *("r_at_1", "r_at_5", "r_at_10", "judge_r_at_1"),
)


def comparison_table(data: ReportData) -> Table:
    shown, rows, used = [score for score in _COLUMNS if data.has(score)], [], {}
    tested = data.summary[data.summary["split"] == "test"].dropna(subset="cider")
    bases = set(tested["base"]) - {"ce"}
    for (model, method), seeds in data.by_method(tested):
        name = method_name(method.rpartition("+")[2] if method[:3] != "ce+" else method)
        seconds = data.costs.get((model, method))
        cost = "" if seconds is None else str(timedelta(seconds=round(seconds)))
        scores = [
            Cell(number(score, seeds[score].mean()), data.remark_on(model, method, score))
            for score in shown
        ]
        rows.append(
            [Cell(model_name(model)), Cell(name, strong=method in bases), *scores, Cell(cost)]
        )
        for settings in map(json.loads, seeds["settings"].dropna()):
            for key in (key for key in settings if key.endswith("_model") and "+" not in method):
                used[method] = settings[key]
    note = (
        "Test split, mean over seeds. Rows marked + change the bold model above them. Training "
        "is the chosen setting's own time, with what was prepared for it. "
        "Classifiers train as one grid, and share its time evenly."
    )
    note += "".join(f" {method_name(method)} used {name}." for method, name in used.items())
    headings = ["Model", "Method", *(score_labels()[score] for score in shown), "Training"]
    return Table("comparisons", note, headings, rows, labels=2)
