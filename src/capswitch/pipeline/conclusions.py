"""The summary and the report, as a run begins and ends."""

import json

from capswitch.pipeline.plan import Plan
from capswitch.provenance.publishing import withdraw
from capswitch.stages import CONCLUSIONS
from capswitch.stages.shared.outputs import CAPTIONS, REPORT, TABLE
from capswitch.stages.shared.task import RESULTS


def withdraw_conclusions(plan: Plan, working: set[str]) -> None:
    """Delete the summary and the report if they rest on any of the working jobs.

    If this run fails, no old table or report may pass for its result.
    """
    affected = set(working)
    for job in plan.jobs.values():
        if affected.intersection(job.needs):
            affected.add(job.id)
    for stage in CONCLUSIONS:
        # A report that has been turned off since goes with the summary.
        deciding_job = stage if stage in plan.jobs else "summary"
        if deciding_job in affected:
            withdraw(RESULTS / stage)
            (RESULTS / f"{stage}.csv").unlink(missing_ok=True)


def closing_message(way_to_runs: str) -> str:
    """Return the table of test scores, and where to find the rest."""
    table = (RESULTS / "summary" / TABLE).read_text()
    lines = [f"\nTest split, each method's cell chosen on validation:\n\n{table}"]
    if REPORT.exists():
        lines.append(f"The report:        {REPORT}")
    lines.append(f"Every combination: {RESULTS / 'summary.csv'}")
    lines.append(f"Test captions:     {RESULTS / 'summary' / CAPTIONS}")
    runs = json.loads((RESULTS / "summary" / "metrics.json").read_bytes())
    exported = [run for run in runs if (RESULTS / "export" / run).is_dir()]
    if exported:
        model = RESULTS / "export" / exported[0]
        lines.append(f"Caption a picture: capswitch caption {model} FILE")
    if way_to_runs:
        lines.append(f"Compare runs:      {way_to_runs}")
    return "\n".join(lines)
