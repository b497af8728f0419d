"""The `capswitch` command's arguments, and how it ends."""

import io
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from capswitch.api import commands
from capswitch.core.errors import CapswitchError, explain_os_error
from capswitch.core.plugins import plugin_fault
from capswitch.core.registry import METRICS
from capswitch.metrics import DEFAULT_SETTINGS

AddArgument = Callable[..., Any]  # a parser's `add_argument`


def _positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def _image_size(text: str) -> int | str:
    return text if text == "native" else _positive_int(text)


def _shard(text: str) -> tuple[int, int]:
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
        raise ArgumentTypeError(f"'{text}' is not I/N with I from 1 to N, such as 1/4")
    return int(number), int(total)


def _add_command(
    parent: Any, name: str, run: Callable[..., int | None], summary: str
) -> AddArgument:
    """Add a command that calls `run`, and return its parser's `add_argument`."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = parent.add_parser(name, help=summary, description=description)
    parser.set_defaults(command=run)
    add: AddArgument = parser.add_argument
    return add


def _add_json(add: AddArgument) -> None:
    add("--json", action="store_true", help="print JSON, and nothing else")


def _add_plugins(add: AddArgument, help_text: str) -> None:
    add("--plugin", dest="plugins", action="append", default=[], metavar="FILE", help=help_text)


def _add_settings(add: AddArgument, default_preset: str | None, preset_help: str) -> None:
    """Add --preset and --set, which choose a study's parameters."""
    add("--preset", default=default_preset, metavar="NAME", help=preset_help)
    help_text = "change a parameter, such as vocabulary.min_count=2; may be repeated"
    add("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE", help=help_text)


def _add_reading_choices(add: AddArgument, files: str) -> None:
    """Add the --set that says how to read one of these files."""
    help_text = (
        f"how to read a file. FILE is {files}, or one system's name. KEY is columns.image, "
        "columns.caption, encoding, separator, sheet or match"
    )
    metavar = "FILE.KEY=VALUE"
    add("--set", dest="settings", action="append", default=[], metavar=metavar, help=help_text)


def _add_study_commands(parent: Any) -> None:
    add = _add_command(parent, "init", commands.init, "make a study, with Git and DVC set up")
    add("folder", type=Path, metavar="DIR", help="a new or empty folder")
    presets = (
        "scenes (default), smoke, photos, pretrained, vlm, flickr8k, coco, comparisons, "
        "flickr8k_comparisons, flickr8k_systems, diversity"
    )
    _add_settings(add, "scenes", presets)

    add = _add_command(
        parent, "check", commands.check, "name all faults of a data set, or a study's inputs"
    )
    add(
        "data",
        nargs="?",
        metavar="DATA",
        help="a folder or a file; default: all inputs of this study",
    )
    _add_settings(add, None, "whose settings to check with (default: photos)")
    _add_json(add)

    add = _add_command(
        parent, "plan", commands.plan, "check this study's parameters, and list its work"
    )
    add("--write", action="store_true", help="write results/plan, which DVC watches")

    _add_command(parent, "track", commands.track, "rebuild or catch up MLflow from results/")
    _add_command(parent, "upgrade", commands.upgrade, "bring the files that init wrote up to date")


def _add_import_command(parent: Any) -> None:
    add = _add_command(
        parent, "import", commands.import_run, "convert a toolkit's or VinVL's model"
    )
    add(
        "run",
        type=Path,
        metavar="RUN_DIR",
        help="has model-best.pth, a Lightning .ckpt or pytorch_model.bin",
    )
    add("--out", type=Path, required=True, metavar="MODEL_DIR", help="a new or empty folder")
    _add_json(add)


def _add_caption_command(parent: Any) -> None:
    add = _add_command(parent, "caption", commands.caption, "caption pictures with a model")
    model_help = "an export, an import or a chat model: its folder, or its name on the Hub"
    add("model", metavar="MODEL", help=model_help)
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="images, .npz features, or folders")
    methods = "contrastive, a study's method (default: wft_bp), or both, as contrastive+wft_bp"
    add("--method", metavar="NAME", help=methods)
    add("--detail", type=float, metavar="D", help="from 0, generic, to 1, discriminative")
    add("--prompt", metavar="TEXT", help="what a chat model is asked")
    add("--prefix", default="", metavar="TEXT", help="starts each caption, as a trigger word does")
    add("--out", type=Path, metavar="FILE", help="save as .jsonl, .json, .csv or .parquet")
    add("--sidecars", action="store_true", help="save a .txt file beside each picture")
    add("--overwrite", action="store_true", help="replace captions of other settings or people")
    add("--mix", action="store_true", help="keep captions of other settings, and add the rest")
    add("--shard", type=_shard, metavar="I/N", help="be job I of N, which share the work")
    add("--skip-faulty", action="store_true", help="exit with 0 though inputs cannot be read")
    add("--beam-size", type=_positive_int, metavar="N", help="default: the study's, or else 1")
    add(
        "--count",
        type=_positive_int,
        metavar="N",
        help="so many different captions for each picture",
    )
    add("--temperature", type=float, metavar="T", help="sample, in place of a beam search")
    add("--seed", type=int, default=0, help="of the samples")
    add("--max-tokens", type=_positive_int, metavar="N", help="the longest caption")
    size_help = "in pixels, or native, for a chat model with no study"
    add("--image-size", type=_image_size, metavar="N", help=size_help)
    add("--batch-size", type=_positive_int, metavar="N", help="default: what fits the device")
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:1 and so on, or mps")
    _add_plugins(add, "your file that declares the model's architecture or decoder")
    _add_json(add)


def _add_evaluation_commands(parent: Any) -> None:
    captions_help = "COCO results, a table of ids and captions, or a folder of sidecars"
    captions_help += "; the first is the base"
    add = _add_command(
        parent, "score", commands.score, "score anyone's captions, and compare systems"
    )
    add("captions", nargs="+", type=Path, metavar="CAPTIONS", help=captions_help)
    add("--references", type=Path, metavar="FILE", help="people's captions: any data set we read")
    metric_names = ", ".join(name for name in METRICS if name != "tiger")
    defaults = "up to coverage, and meteor; without references: surface, judge and bags"
    add("--metrics", metavar="A,B", help=f"of {metric_names}; default: {defaults}")
    add("--images", type=Path, metavar="DIR", help="the pictures, which suffice without references")
    add("--bags", type=Path, metavar="FILE", help="JSON lists of look-alikes; default: the judge's")
    add("--tokenizer", default="words", choices=["words", "characters"], help="default: words")
    for key, default in DEFAULT_SETTINGS.items():
        add(f"--{key.replace('_', '-')}", metavar="TEXT", help=f"default: '{default}'")
    add("--retriever", metavar="FILE", help="for retrieval: a VSE++ checkpoint, or a Python file")
    add("--retriever-vocabulary", metavar="FILE", help="VSE++'s, such as vocab/coco_vocab.pkl")
    add("--corenlp", metavar="DIR", help="has the jars of CoreNLP 3.6.0, for SPICE")
    add("--objects", metavar="FILE", help="for chair: COCO's instances of these images")
    add("--synonyms", metavar="FILE", help="for chair: names of objects; default: downloaded")
    add("--detector-model", metavar="TEXT", help="for chair without --objects: a DETR")
    add(
        "--device", default="auto", help="for the metrics' models: auto (default), cpu, cuda or mps"
    )
    _add_reading_choices(add, "references, captions")
    _add_plugins(add, "your file that declares metrics")
    _add_json(add)

    ratings = parent.add_parser("ratings", help="let people rate captions, as Honda et al. did")
    steps = ratings.add_subparsers(required=True, metavar="STEP")
    add = _add_command(
        steps, "export", commands.export_ratings, "write a blinded page, and its key"
    )
    add("captions", nargs="+", type=Path, metavar="CAPTIONS", help=captions_help)
    add("--images", type=Path, required=True, metavar="DIR", help="the pictures")
    add("--out", type=Path, required=True, metavar="DIR", help="for rate.html and key.json")
    add("--count", type=_positive_int, default=50, metavar="N", help="images to draw (default: 50)")
    add("--seed", type=int, default=0, help="of the draw and the order")
    _add_reading_choices(add, "captions")

    add = _add_command(
        steps, "read", commands.read_ratings, "give the table and tests of the ratings"
    )
    add("key", type=Path, metavar="KEY", help="the page's key.json")
    add("files", nargs="+", type=Path, metavar="RATINGS", help="the file that each rater saved")
    add(
        "--unit", default="image", choices=["image", "rating"], help="of the tests (default: image)"
    )
    _add_json(add)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. A user's mistake prints no traceback."""
    parser = ArgumentParser(
        prog="capswitch",
        description="Switch RL-trained image captioners from generic to discriminative captions.",
    )
    parent = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_study_commands(parent)
    _add_import_command(parent)
    _add_caption_command(parent)
    _add_evaluation_commands(parent)
    arguments = parser.parse_args(argv)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a caption's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.command(arguments) or 0)
    except CapswitchError as error:
        print(f"Error: {error}", file=sys.stderr)
    except BrokenPipeError:  # as when `head` has read enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"Error: {explain_os_error(error)}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if (fault := plugin_fault(error)) is None:
            raise
        print(f"Error: {fault}", file=sys.stderr)
    return 1
