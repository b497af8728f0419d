"""Attach the report, and a table of its examples, to a parent run."""

from collections import defaultdict
from typing import Any

from PIL import Image

from capswitch.core.files import read_document
from capswitch.stages.shared.outputs import REPORT
from capswitch.tracking.experiment import Experiment
from capswitch.tracking.run_views import ModelView

_EXAMPLES = "examples.json"
_REPORT_TAG = "capswitch.report"  # the digest of the report that is attached


def attach_report(experiment: Experiment, parent_id: str, view: ModelView) -> None:
    """Upload the view's report, unless it has none or the parent has this one."""
    client = experiment.client
    parent = client.get_run(parent_id)
    if view.report and parent.data.tags.get(_REPORT_TAG) != view.report:
        client.log_artifact(parent_id, str(REPORT))
        if table := _examples_table(view.run):
            # log_table would append to the table of an earlier report.
            client.log_dict(parent_id, {"columns": [], "data": []}, _EXAMPLES)
            client.log_table(parent_id, table, _EXAMPLES)
        experiment.set_tags(parent, {_REPORT_TAG: view.report})


def _examples_table(run: str) -> dict[str, list[Any]]:
    """Return columns of pictures, references and a model's captions, from the report's examples."""
    path = REPORT.with_name(_EXAMPLES)
    examples = read_document(path, "examples")["examples"] if path.exists() else []
    has_pictures = all(example["picture"] for example in examples)
    table: dict[str, list[Any]] = defaultdict(list)
    for example in examples:
        if has_pictures:
            table["picture"].append(Image.open(path.parent / example["picture"]).copy())
        table["file"].append(example["file"])
        table["references"].append("\n".join(example["references"]))
        for method, caption in example["captions"][run].items():
            table[method].append(caption)
    return dict(table)
