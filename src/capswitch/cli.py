"""The `capswitch` command. Each command imports what it needs, so that --help is quick."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from capswitch.errors import CapswitchError, explain_os_error


def _init(arguments: argparse.Namespace) -> None:
    from capswitch.pipeline.workspace import init_study

    remarks = init_study(arguments.folder, arguments.preset, arguments.settings)
    print(f"Made a study in {arguments.folder}. Go there, and run: snakemake --cores 8")
    for remark in remarks:
        print(remark)


def _plan(arguments: argparse.Namespace) -> None:
    from capswitch.pipeline.params import load_params
    from capswitch.pipeline.plan import Plan

    plan = Plan(load_params())
    for notice in plan.notices():
        print(notice)
    if arguments.write:
        plan.write_fingerprints()
    due = [name for name in plan.jobs if name not in plan.current]
    print(f"To do: {', '.join(due)}." if due else "All results are current.")


def _track(_: argparse.Namespace) -> None:
    from capswitch.pipeline.params import load_params
    from capswitch.pipeline.tracker import track_results

    experiment = load_params().tracking.experiment
    print(f"MLflow's experiment '{experiment}' is up to date. Models: {track_results(experiment)}.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="capswitch",
        description="Switch RL-trained image captioners from generic to discriminative captions.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="make a study, with Git and DVC set up")
    init.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    init.add_argument(
        "--preset", default="scenes", metavar="NAME", help="scenes (default), smoke, flickr8k, coco"
    )
    init.add_argument(
        "--set",
        dest="settings",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a parameter, such as data.path=photos; may be repeated",
    )
    init.set_defaults(command=_init)

    plan = commands.add_parser("plan", help="check this study's parameters, and say what is to do")
    plan.add_argument("--write", action="store_true", help="write results/plan, which DVC watches")
    plan.set_defaults(command=_plan)

    track = commands.add_parser("track", help="rebuild or catch up MLflow from results/")
    track.set_defaults(command=_track)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except CapswitchError as error:
        print(f"Error: {error}", file=sys.stderr)
    except OSError as error:
        print(f"Error: {explain_os_error(error)}", file=sys.stderr)
    else:
        return 0
    return 1
