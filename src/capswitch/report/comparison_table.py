"""Every method of the first paper, laid out as in its own table, with what each cost."""

import json
from datetime import timedelta

from capswitch.report.formats import Cell, Table
from capswitch.report.material import Material
from capswitch.report.names import SCORES, method_name, model_name, number

_COLUMNS = (
    *("unique_1", "unique_s", "length", "cider", "spice", "berts_plus", "berts_like", "tiger_like"),
    *("clip_score", "clip_like_score", "ref_clip_score", "ref_clip_like_score"),
    *("r_at_1", "r_at_5", "r_at_10", "judge_r_at_1"),
)


def comparison_table(material: Material) -> Table:
    shown, rows, used = [score for score in _COLUMNS if material.has(score)], [], {}
    tested = material.summary[material.summary["split"] == "test"].dropna(subset="cider")
    bases = set(tested["base"]) - {"ce"}
    for (model, method), seeds in material.by_method(tested):
        name = method_name(method.rpartition("+")[2] if method[:3] != "ce+" else method)
        seconds = material.costs.get((model, method))
        cost = "" if seconds is None else str(timedelta(seconds=round(seconds)))
        scores = (Cell(number(score, seeds[score].mean())) for score in shown)
        rows.append(
            [Cell(model_name(model)), Cell(name, strong=method in bases), *scores, Cell(cost)]
        )
        for settings in map(json.loads, seeds["settings"].dropna()):
            for key in (key for key in settings if key.endswith("_model") and "+" not in method):
                used[method] = settings[key]
    note = (
        "Test split, mean over seeds. Rows marked + change the bold model above them; the others "
        "train a body. Training is the chosen setting's, after the shared CE stage, with what "
        "was prepared for it. Classifiers train as one grid, and share its time evenly."
    )
    note += "".join(f" {method_name(method)} used {name}." for method, name in used.items())
    headings = ["Model", "Method", *(SCORES[score] for score in shown), "Training"]
    return Table("comparisons", note, headings, rows, labels=2)
