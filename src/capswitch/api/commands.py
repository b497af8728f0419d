"""A function for each command of cli.py. Each imports what it needs, so that --help is quick."""

import gc
import json
import sys
from argparse import Namespace
from contextlib import redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capswitch.metrics import SETTINGS

if TYPE_CHECKING:
    from capswitch.api.choices import Choices

# These lie beside a study's captions, where *.json finds them too.
_BOOKKEEPING = ("record.json", "selection.json", "systems.json", "scores.json")


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _reading_choices(arguments: Namespace, files: list[Path]) -> "Choices":
    """Return the systems in these files of captions, with what --set says on reading them."""
    from capswitch.api.alignment import named_systems
    from capswitch.api.choices import Choices, parse_choices

    settings = parse_choices(arguments.settings)
    systems = named_systems(files) or {}
    return Choices(settings, systems, lambda line: print(line, file=sys.stderr))


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def init(arguments: Namespace) -> None:
    """Make a new study."""
    from capswitch.api.workspace import init_study

    remarks = init_study(arguments.folder, arguments.preset, arguments.settings)
    # The inputs of `paper` are fetched by hand, and `check` says from where.
    next_step = "capswitch check" if arguments.preset == "paper" else "snakemake --cores 8"
    print(f"Made a study in {arguments.folder}. Go there, and run: {next_step}")
    for remark in remarks:
        print(remark)


def upgrade(_: Namespace) -> None:
    """Bring the files that `init` wrote up to date."""
    from capswitch.api.upgrading import upgrade_study

    messages = upgrade_study()
    print("\n".join(messages) or "This study's files are up to date.")


def plan(arguments: Namespace) -> None:
    """Print the jobs that are due. With --write, also write the fingerprints for DVC."""
    from capswitch.api.upgrading import refuse_outdated_dvc_yaml
    from capswitch.config.loading import load_params
    from capswitch.pipeline.inventory import provide_inputs
    from capswitch.pipeline.launcher import read_plan

    if arguments.write:  # as the first stage of `dvc repro`
        refuse_outdated_dvc_yaml()
        provide_inputs(load_params(), may_download=True)
    with redirect_stderr(sys.stdout):  # the notices are this command's answer
        planned = read_plan()
    if arguments.write:
        planned.write_fingerprints()
    print(f"To do: {', '.join(planned.due)}." if planned.due else "All results are current.")


def track(_: Namespace) -> None:
    """Log all that results/ holds to MLflow."""
    from capswitch.config.loading import load_params
    from capswitch.tracking.tracker import track_results

    params = load_params()
    models, way_to_runs = track_results(params)
    experiment = params.tracking.experiment
    print(f"MLflow's experiment '{experiment}' is up to date. Models in results/: {models}.")
    print(f"Compare runs: {way_to_runs}")


def check(arguments: Namespace) -> int:
    """Describe a data set or a study's inputs, and return the exit status: 1 if it has faults."""
    from capswitch.api import checking
    from capswitch.api.settings import parse_settings

    params = checking.params_for(arguments.data, arguments.preset, arguments.settings)
    settings = None if arguments.data is None else parse_settings(arguments.settings)
    report = checking.check(params, settings)
    if arguments.json:
        _print_json(report)
        for fault in report["faults"]:
            print(f"Error: {fault}", file=sys.stderr)
    else:
        print(checking.describe(report))
    return 1 if report["faults"] else 0


def score(arguments: Namespace) -> None:
    """Score files of captions against references or pictures, and print a table or JSON."""
    from capswitch.api.scoring import score_all, scores_table
    from capswitch.core.plugins import load_plugins
    from capswitch.report.formats import terminal

    load_plugins(arguments.plugins)
    gc.set_threshold(1_000_000)  # the scorers make millions of n-grams, and no cycles
    files = [
        file
        for file in arguments.captions
        if file.name not in _BOOKKEEPING or not file.with_name("record.json").exists()
    ]
    choices = _reading_choices(arguments, files or arguments.captions)
    metrics = arguments.metrics and arguments.metrics.replace(",", " ").split()
    options = {key: getattr(arguments, key) for key in SETTINGS}
    scored = score_all(
        choices.systems,
        arguments.references,
        metrics,
        arguments.images,
        arguments.tokenizer,
        {key: value for key, value in options.items() if value is not None},
        choices,
        _warn,
        arguments.device,
        arguments.bags,
    )
    if arguments.json:
        _print_json(scored if len(scored) > 1 else next(iter(scored.values())))
    else:
        print(terminal(scores_table(scored)))


def import_run(arguments: Namespace) -> None:
    """Convert another tool's checkpoint into a model folder."""
    from capswitch.api import importing

    summary = importing.import_run(arguments.run, arguments.out)
    if arguments.json:
        _print_json(summary)
    else:
        print(importing.describe(summary))


def caption(arguments: Namespace) -> None:
    """Print or save one or more captions for each picture."""
    from capswitch.api.bulk import run_caption

    run_caption(arguments)


def export_ratings(arguments: Namespace) -> None:
    """Write a blinded page on which people rate captions, and its key."""
    from capswitch.api import rating_page

    choices = _reading_choices(arguments, arguments.captions)
    out = arguments.out
    screens = rating_page.export_ratings(
        choices, arguments.images, out, arguments.count, arguments.seed, _warn
    )
    print(f"Send {out / 'rate.html'} ({screens} screens) to each rater. Keep {out / 'key.json'}.")


def read_ratings(arguments: Namespace) -> None:
    """Print the table and the tests of the ratings that people saved."""
    from capswitch.api import rating_results
    from capswitch.report.formats import terminal

    results = rating_results.read_ratings(arguments.key, arguments.files, arguments.unit, _warn)
    if arguments.json:
        _print_json(results)
    else:
        print(terminal(rating_results.ratings_table(results, arguments.unit)))
