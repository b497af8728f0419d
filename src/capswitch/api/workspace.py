"""Make a new study: parameters, the workflow's entry points, Git and DVC."""

import io
import math
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from capswitch.config.loading import PARAMS, assign, flatten, parse_yaml, validate
from capswitch.config.locations import find_source, is_hub_name
from capswitch.config.schema import Training
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.files import write_text
from capswitch.core.machine import output_of
from capswitch.pipeline.template import TEMPLATE

_PATH_KEYS = (
    *("data.path", "data.images", "features.path", "features.boxes"),
    *("base", "evaluate.retriever", "evaluate.corenlp"),
)
_FEWEST_STEPS = 150
_PRESETS = TEMPLATE / "workflow" / "presets"
_SNAKEFILE = '''"""The rules come from the installed capswitch. Add your own below."""

from capswitch.pipeline.template import TEMPLATE


include: TEMPLATE / "Snakefile"


rule default:
    default_target: True
    input:
        rules.all.input,
'''
_IGNORED = "/results/\n/logs/\n/*mlflow.db*\n/mlruns/\n/dvc_plots/\n/.capswitch/\n/.snakemake/\n"
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def init_study(folder: Path, preset: str, settings: Sequence[str]) -> list[str]:
    """Return what the user has still to do. Nothing is written unless the parameters are valid."""
    params = preset_params(preset, settings)
    study = validate(parse_yaml(params, PARAMS), "--set")
    data = study.data
    source, remarks = data.path and find_source(data.path, data.images), []
    if preset == "photos":
        if not source:
            raise CapswitchError("The preset photos needs your data. Add --set data.path=FOLDER.")
        longer = _longer_training(study.ce, source.pictures_inside() or len(source.image_files()))
        if longer and "ce.epochs" not in parse_settings(settings):
            params = preset_params(preset, [*longer, *settings])
            remarks.append("There are few pictures, so params.yaml gives CE more epochs.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CapswitchError(f"{folder} is there already and is not empty. Name a new folder.")
    write_text(folder / PARAMS, params)
    write_text(folder / "Snakefile", _SNAKEFILE)
    write_text(folder / ".gitignore", _IGNORED)
    for path in (TEMPLATE / "dvc.yaml", *(TEMPLATE / "profiles").glob("*/*.yaml")):
        write_text(folder / path.relative_to(TEMPLATE), path.read_text())
    for path in (TEMPLATE / "workflow" / "plots").glob("*.json"):
        write_text(folder / path.relative_to(TEMPLATE), path.read_text())
    return remarks + _put_under_version_control(folder, preset)


def _longer_training(ce: Training, images: int) -> list[str]:
    """Settings that stretch the schedule, where it would end before the model forms sentences."""
    steps = ce.epochs * math.ceil(images / ce.batch_size)
    times = math.ceil(_FEWEST_STEPS / steps) if steps else 1
    keys = ("epochs", "decay_every", "decay_after") if times > 1 else ()
    return [f"ce.{key}={times * getattr(ce, key)}" for key in keys]


def preset_params(preset: str, settings: Sequence[str] = ()) -> str:
    """The text of params.yaml: the commented default, with the preset and each KEY=VALUE in it."""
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
        assign(document, key, _inline(value, yaml))
    text = io.StringIO()
    yaml.dump(document, text)
    validate(parse_yaml(text.getvalue(), PARAMS), "--set")
    return text.getvalue()


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise CapswitchError(f"--set {setting}: write KEY=VALUE, such as decode.beam_size=3.")
        names_a_model = key == "features.backbone" or key.endswith("_model")
        is_folder = names_a_model and text not in ("", "pixels") and Path(text).is_dir()
        is_path = key in _PATH_KEYS and not (key == "base" and is_hub_name(text))
        if is_folder or (is_path and text not in ("", "null")):
            # Typed relative to where the user stands, but read from inside the study.
            parsed[key] = str(Path(os.path.expanduser(text)).absolute())
        elif key == "plugins":
            files = parse_yaml(text, "--set plugins") or []
            listed = files if isinstance(files, list) else [files]
            parsed[key] = [str(Path(os.path.expanduser(str(file))).absolute()) for file in listed]
        elif key == "data.separator" and text != "null":
            parsed[key] = text.replace("\\t", "\t")
        else:
            value = parse_yaml(text, f"--set {key}")
            parsed |= flatten({key: value}) if isinstance(value, Mapping) else {key: value}
    return parsed


def _inline(value: Any, yaml: YAML) -> Any:
    if not isinstance(value, list):
        return value
    listed = yaml.seq(value)
    listed.fa.set_flow_style()
    return listed


def _put_under_version_control(folder: Path, preset: str) -> list[str]:
    if shutil.which("git") is None:
        return [
            "Git was not found. Snakemake works without it; for DVC, run git init and dvc init."
        ]

    def run(*command: str) -> None:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CapswitchError(
                f"{folder} is ready for snakemake, but `{' '.join(command)}` failed there: "
                f"{done.stderr.strip()}"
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
