"""Every method of Honda et al., laid out as in their table, with its training time."""

import json
from collections.abc import Iterable
from datetime import timedelta

from capswitch.report.formats import Cell, Table
from capswitch.report.names import method_name, model_name, number, score_labels
from capswitch.report.report_data import ReportData
from capswitch.switch.selection import is_contrastive

_COLUMNS = (
    *("unique_1", "unique_s", "length", "cider", "spice", "berts_plus", "berts_like", "tiger_like"),
    *("clip_score", "clip_like_score", "ref_clip_score", "ref_clip_like_score"),
    *("r_at_1", "r_at_5", "r_at_10", "judge_r_at_1"),
)


def comparison_table(data: ReportData) -> Table:
    """Return the test scores and training time of each method, below the model that it changes."""
    scores = [score for score in _COLUMNS if data.has(score)]
    tested = data.summary[data.summary["split"] == "test"].dropna(subset="cider")
    tested = tested[~tested["method"].map(is_contrastive)]  # no like-for-like rival of theirs
    bases = set(tested["base"]) - {"ce"}
    rows = []
    helper_models = {}  # by method: the pretrained model that it trained with
    for (model, method), seeds in data.by_method(tested):
        # A row's base is the bold one above it, so only CE needs naming.
        label = method_name(method if method.startswith("ce+") else method.rpartition("+")[2])
        row = [Cell(model_name(model)), Cell(label, strong=method in bases)]
        for score in scores:
            row.append(
                Cell(number(score, seeds[score].mean()), data.remark_on(model, method, score))
            )
        seconds = data.costs.get((model, method))
        row.append(Cell("" if seconds is None else str(timedelta(seconds=round(seconds)))))
        rows.append(row)
        if "+" not in method and (names := _helper_models(seeds["settings"].dropna())):
            helper_models[method] = names[-1]
    note = (
        "Test split, mean over seeds. Rows marked + change the bold model above them. Training "
        "is the chosen setting's own time, with what was prepared for it. "
        "Classifiers train as one grid, and share its time evenly."
    )
    for method, name in helper_models.items():
        note += f" {method_name(method)} used {name}."
    headings = ["Model", "Method", *(score_labels()[score] for score in scores), "Training"]
    return Table("comparisons", note, headings, rows, labels=2)


def _helper_models(settings_as_json: Iterable[str]) -> list[str]:
    """Return the values of the settings whose keys end in _model."""
    names = []
    for settings in map(json.loads, settings_as_json):
        names += [value for key, value in settings.items() if key.endswith("_model")]
    return names
