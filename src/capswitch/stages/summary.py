"""Stage `summary`: the table of every combination, and what DVC shows and plots."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from capswitch.config.schema import Section
from capswitch.core.files import (
    FORMAT_VERSION,
    read_document,
    write_bytes,
    write_json,
    write_text,
)
from capswitch.core.run_id import RunId
from capswitch.data.corpus import Corpus
from capswitch.metrics.evaluation import Evaluation
from capswitch.report.names import decimals, score_labels
from capswitch.stages.shared.cautions import (
    Caution,
    base_cautions,
    data_cautions,
    empty_model_cautions,
    length_penalty_cautions,
    missing_metric_cautions,
    score_cautions,
    training_cautions,
    write_cautions,
)
from capswitch.stages.shared.outputs import (
    CAPTIONS,
    SETS,
    TABLE,
    folders_of_run,
    read_scores,
    read_selection,
    setting_columns,
    validation_folders,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task
from capswitch.training.files import CURVE

if TYPE_CHECKING:
    import pandas as pd

    from capswitch.report.estimates import Row

VERSION = None  # it is cheap, and follows any change to capswitch
_HEADLINE = ["unique_1", "cider", "r_at_1"]
_TRAINED = ("ce", "rl", "distilled", "retrained")  # the inputs that hold a model
_MOST_PRINTED = 8  # of the cautions about single runs, which grow with the number of seeds
_SETS = ["set_cider", "self_cider"]
_CURVES = {  # by file: the input, and the column of its curve
    "ce_loss": ("ce", "loss"),
    "ce_validation": ("ce", "val_cider"),
    "rl_reward": ("rl", "reward"),
    "rl_validation": ("rl", "val_cider"),
}


class Params(Section):
    runs: list[str]
    pinned: list[str] | None = None  # the runs that rest on a pin; its rule asks the plan for them
    remarks: list[str] | None = None
    is_coco: bool | None = None  # by its name; Karpathy's split is recognised under any other too


def select(study: Study) -> Params:
    is_coco = study.params.data.name == "coco"
    return Params(runs=study.runs, remarks=study.remarks, is_coco=is_coco or None)


def run(params: Params, task: Task) -> None:
    """Write the CSV files, the test captions by method, the cautions and the closing table."""
    from capswitch.report.beside import Beside, beside_text
    from capswitch.report.claims import claims, correlations
    from capswitch.report.estimates import estimates
    from capswitch.report.summary import main_table, summary_frame
    from capswitch.stages.shared.setups import read_setups
    from capswitch.stages.shared.test_results import (
        tested_rows,
        validation_points,
        with_length_cautions,
    )

    summary = summary_frame([row for run in params.runs for row in _rows(params, task, run)])
    write_text(task.out / "summary.csv", summary.to_csv(index=False))
    _write_metrics_and_trade_off(task, params.runs, summary)
    _write_dial(task, params.runs)
    _write_curves(task, params.runs)
    _write_test_captions(task, params.runs)

    corpus = Corpus.load(task.folder("corpus") / "corpus.json")
    tokenizer = task.job.lineage.get("vocabulary.tokenizer", "words")
    evaluation = Evaluation(corpus.split("test"), tokenizer)
    tested = [with_length_cautions(task, row, evaluation) for row in tested_rows(task, params.runs)]
    over_seeds = estimates(tested)
    beside = Beside(over_seeds, read_setups(task, params.runs, corpus, bool(params.is_coco)))
    cautions = list(map(Caution, beside.cautions()))
    cautions += dict.fromkeys(_cautions(params, task, corpus, tested))
    write_cautions(task.out, cautions)
    printed = [main_table(summary, tested), *beside_text(beside.frame)]
    write_text(task.out / TABLE, "\n".join([*printed, *_printed_cautions(cautions), ""]))
    frames = {
        "estimates": over_seeds,
        "beside": beside.frame,
        "claims": claims(list(validation_points(task, params.runs)), tested),
        "correlations": correlations(tested),
    }
    for name, frame in frames.items():
        versioned = frame.assign(format_version=FORMAT_VERSION)
        write_text(task.out / f"{name}.csv", versioned.to_csv(index=False))


def _rows(params: Params, task: Task, run: str) -> Iterator[dict[str, Any]]:
    """Yield the run's rows of summary.csv: each validated cell, and then each tested one."""
    model, seed = RunId.parse(run)
    validated = {
        name: entry
        for folder in validation_folders(task, run)
        for name, entry in read_scores(folder).items()
        if entry["system"]["method"] != "dial"
    }
    tested = read_scores(task.folders("test_scores")[run])
    for split, entries in (("val", validated), ("test", tested)):
        for name, entry in entries.items():
            yield {
                "model": model,
                **entry["system"],
                **setting_columns(entry["system"]["settings"]),
                "split": split,
                "seed": seed,
                "selected": name in tested,
                **entry["scores"],
                "pinned": run in (params.pinned or ()),
                "format_version": FORMAT_VERSION,
            }


def _write_metrics_and_trade_off(task: Task, runs: Sequence[str], summary: pd.DataFrame) -> None:
    """Write the test scores that DVC shows, and the validation cells that it plots."""
    import pandas as pd

    pairs = zip(summary["model"], summary["seed"], strict=True)
    summary = summary.assign(run=[str(RunId(model, seed)) for model, seed in pairs])
    shown = [*_HEADLINE, *_SETS, *score_labels("main")]
    scores: dict[str, Any] = {run: {} for run in runs}
    for _, row in summary[summary["split"] == "test"].iterrows():
        scores[row["run"]][row["method"]] = {
            key: round(row[key], decimals(key) + 1) for key in shown if pd.notna(row.get(key))
        }
    write_json(task.out / "metrics.json", scores)
    cells = summary[summary["split"] == "val"]
    trade_off = cells[["run", "method", "lr", "beta_prime", *_HEADLINE]].dropna(subset="cider")
    write_text(task.out / "trade_off.csv", trade_off.to_csv(index=False))


def _write_dial(task: Task, runs: Sequence[str]) -> None:
    import pandas as pd

    dial = pd.DataFrame(point for run in runs for point in _dial_points(task, run))
    dial = dial.reindex(columns=list(dict.fromkeys(["run", "detail", *_HEADLINE, *dial.columns])))
    write_text(task.out / "dial.csv", dial.to_csv(index=False))


def _dial_points(task: Task, run: str) -> Iterator[dict[str, Any]]:
    """Yield the run's scores at each detail. The curve starts at the RL model, which is 0."""
    points = {
        entry["system"]["settings"]["detail"]: entry["scores"]
        for folder in folders_of_run(task, "dial", run)
        for entry in read_scores(folder, "dial").values()
    }
    if points:
        points.setdefault(0.0, read_scores(task.folders("val_scores")[run])["rl"]["scores"])
    for detail in sorted(points):
        scores = {key: round(value, 4) for key, value in points[detail].items()}
        yield {"run": run, "detail": detail, **scores, "format_version": FORMAT_VERSION}


def _write_curves(task: Task, runs: Sequence[str]) -> None:
    """Write the training curves of all runs, in a file for each of DVC's plots."""
    import pandas as pd

    for name, (role, column) in _CURVES.items():
        points = []
        for run in runs:
            for folder in folders_of_run(task, role, run):
                stored = read_document(folder / CURVE, "curve")["points"]
                points += [{"run": run, **point} for point in stored]
        curve = pd.DataFrame(points).reindex(columns=["run", "step", column]).dropna()
        write_text(task.out / f"{name}.csv", curve.to_csv(index=False))


def _write_test_captions(task: Task, runs: Sequence[str]) -> None:
    """Copy each method's test captions to a path that stays, whichever cell was chosen."""
    for run in runs:
        decoded, copies = task.folders("captions")[run], task.out / CAPTIONS / run
        for method, cell in read_selection(decoded)["chosen"].items():
            for subfolder in (".", SETS):
                source = decoded / subfolder / f"{cell}.json"
                if source.exists():  # a method may have single captions, sets, or both
                    write_bytes(copies / subfolder / f"{method}.json", source.read_bytes())


def _cautions(
    params: Params, task: Task, corpus: Corpus, tested: Sequence[Row]
) -> Iterator[Caution]:
    """Yield the study's list: first about the data, then all scores, then single runs."""
    yield from map(Caution, data_cautions(task.folder("corpus"), corpus, task.job.lineage))
    yield from map(Caution, base_cautions(task))
    yield from map(Caution, params.remarks or ())
    yield from map(Caution, score_cautions(task, corpus, params.pinned or ()))
    yield from map(Caution, missing_metric_cautions(task))
    for run in params.runs:
        rows = [row for row in tested if str(RunId(row.model, row.seed)) == run]
        for text in length_penalty_cautions(run, rows):
            yield Caution(text, run)
    for run in params.runs:
        models = [folder for role in _TRAINED for folder in folders_of_run(task, role, run)]
        for text in training_cautions(models, task.folders("captions")[run]):
            yield Caution(text, run)
        for text in empty_model_cautions(task.folders("val_captions")[run]):
            yield Caution(text, run)


def _printed_cautions(cautions: Sequence[Caution]) -> list[str]:
    """Return the lines that stand under the closing table."""
    if not cautions:
        return []
    of_study = [caution.text for caution in cautions if caution.run is None]
    of_runs = [caution.text for caution in cautions if caution.run is not None]
    texts = of_study + of_runs[:_MOST_PRINTED]
    if hidden := of_runs[_MOST_PRINTED:]:
        texts.append(f"And {len(hidden)} more about single runs, in results/summary/warnings.json.")
    return ["", "Cautions:", *(f"- {text}" for text in texts)]
