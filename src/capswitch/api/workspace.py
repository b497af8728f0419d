"""Make a new study: parameters, the workflow's entry points, Git and DVC."""

import io
import math
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from capswitch.api.settings import parse_settings
from capswitch.config.job_params import Data
from capswitch.config.loading import PARAMS, assign, flatten, parse_yaml, validate
from capswitch.config.locations import find_source
from capswitch.config.schema import Params, Training
from capswitch.core.digests import file_digest
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.files import write_text
from capswitch.core.machine import output_of
from capswitch.data.hub_files import refuse_adapter
from capswitch.data.readers.source import Source
from capswitch.pipeline.template import TEMPLATE, generated_files
from capswitch.stages.corpus import inspect

_FEWEST_STEPS = 150
_MOST_PICTURES_TO_READ = 20_000  # reading opens each one, and more would take minutes
_PRESETS = TEMPLATE / "workflow" / "presets"
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def init_study(folder: Path, preset: str, settings: Sequence[str]) -> list[str]:
    """Write a new study into the folder, and return remarks for the user.

    Nothing is written unless the parameters are valid. Each setting is KEY=VALUE.
    """
    params_text = preset_params(preset, settings)
    params = validate(parse_yaml(params_text, PARAMS), "--set")
    for base in params.bases:
        refuse_adapter(base, "base")
    refuse_adapter(params.features.backbone, "features.backbone")
    source = find_source(params.data.path, params.data.images) if params.data.path else None
    if preset == "photos" and source is None:
        raise CapswitchError("The preset photos needs your data. Add --set data.path=FOLDER.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CapswitchError(f"{folder} is there already and is not empty. Name a new folder.")
    remarks = []
    if preset == "photos" and source and "ce.epochs" not in parse_settings(settings):
        longer = _longer_training(params.ce, _count_training_images(params, source))
        if longer:
            params_text = preset_params(preset, [*longer, *settings])
            remarks.append("There are few training images, so params.yaml gives CE more epochs.")
    write_text(folder / PARAMS, params_text)
    for path, text in generated_files().items():
        write_text(folder / path, text)
    if preset == "paper":  # the released files go there, and are too large for Git
        write_text(folder / "inputs" / ".gitignore", "*\n!.gitignore\n")
    return remarks + _put_under_version_control(folder, preset)


def _count_training_images(params: Params, source: Source) -> int:
    """Return the size of the training split, after `data.subset`.

    It is estimated for a very large folder, and for data with faults, which `check` will name.
    """
    pictures = source.pictures_inside() or len(source.image_files())
    if pictures <= _MOST_PICTURES_TO_READ:
        data = Data(**dict(params.data), needs_images=params.features.path is None)
        with suppress(CapswitchError), tempfile.TemporaryDirectory() as scratch:
            if source.pictures_inside():
                source = source.unpacked(Path(scratch))
            inspection = inspect(source, data, params.vocabulary, file_digest)
            if not inspection.reading.faults:
                return len(inspection.corpus.split("train"))
    shares = params.data.split
    estimate = round(pictures * (1 - shares.val - shares.test))
    return min(estimate, params.data.subset.train or estimate)


def _longer_training(ce: Training, images: int) -> list[str]:
    """Return settings that stretch a schedule that would end before the model forms sentences."""
    steps = ce.epochs * math.ceil(images / ce.batch_size)
    if steps == 0 or steps >= _FEWEST_STEPS:
        return []
    times = math.ceil(_FEWEST_STEPS / steps)
    keys = ("epochs", "decay_every", "decay_after")
    return [f"ce.{key}={times * getattr(ce, key)}" for key in keys]


def preset_params(preset: str, settings: Sequence[str] = ()) -> str:
    """Return the text of params.yaml: the commented default, with the preset and the settings."""
    presets = {path.stem: path for path in sorted(_PRESETS.glob("*.yaml"))}
    if preset not in presets:
        raise CapswitchError(f"There is no preset '{preset}'. {suggest(preset, presets)}")
    yaml = YAML()
    yaml.width = 1000
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = yaml.load(TEMPLATE / PARAMS)
    changes = flatten(parse_yaml(presets[preset].read_text(), presets[preset]))
    while parent := changes.pop("extends", None):
        changes = flatten(parse_yaml(presets[parent].read_text(), presets[parent])) | changes
    for key, value in (*changes.items(), *parse_settings(settings).items()):
        assign(document, key, _on_one_line(value, yaml))
    text = io.StringIO()
    yaml.dump(document, text)
    validate(parse_yaml(text.getvalue(), PARAMS), "--set")
    return text.getvalue()


def _on_one_line(value: Any, yaml: YAML) -> Any:
    """Return the value, marked to be written as [a, b] if it is a list."""
    if not isinstance(value, list):
        return value
    listed = yaml.seq(value)
    listed.fa.set_flow_style()
    return listed


def _put_under_version_control(folder: Path, preset: str) -> list[str]:
    """Set up Git and DVC and commit the study. Return what the user has still to do."""
    if shutil.which("git") is None:
        return [
            "Git was not found. Snakemake works without it; for DVC, run git init and dvc init."
        ]

    def run(*command: str) -> None:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise CapswitchError(
                f"{folder} is ready for snakemake, but `{' '.join(command)}` failed there: "
                f"{result.stderr.strip()}"
            )

    run("git", "init", "--quiet")
    # What `dvc init` writes. Running it would send a report before we could turn those off.
    write_text(folder / ".dvc" / "config", _DVC_CONFIG)
    write_text(folder / ".dvc" / ".gitignore", "/config.local\n/tmp\n/cache\n")
    write_text(folder / ".dvcignore", "")
    run("git", "add", ".")
    if output_of("git", "-C", str(folder), "var", "GIT_COMMITTER_IDENT") is None:
        return ["Git has no user.name and user.email. Set them and commit before `dvc exp run`."]
    run("git", "commit", "--quiet", "--message", f"Start a study from the {preset} preset")
    return []
