"""`capswitch upgrade`: bring the files that `init` generated up to date, with the user's edits."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.api.yaml_merge import dump_yaml, merge_yaml, round_trip_yaml
from capswitch.config.loading import PARAMS, load_params, parse_yaml
from capswitch.core import locks
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_bytes, write_text
from capswitch.data.readers.text_files import read_text
from capswitch.pipeline.launcher import WORKFLOW_LOCK
from capswitch.pipeline.template import DVC_YAML, former_texts, generated_files
from capswitch.stages import CONCLUSIONS, VERSIONS

_DVC_LOCK = Path("dvc.lock")


class _Rewrite(NamedTuple):
    text: str
    was_edited: bool = False
    lost_edits: tuple[str, ...] = ()  # dotted keys, and comments


def upgrade_study() -> list[str]:
    """Rewrite the outdated files of the study in this folder, and return what to tell the user.

    Nothing is written unless every file can be read. Neither results/ nor params.yaml is touched.
    """
    if not PARAMS.is_file():
        raise CapswitchError(f"There is no {PARAMS} here. Go to a study's folder.")
    if locks.is_held(WORKFLOW_LOCK):
        raise CapswitchError("A run is working in this folder. Wait for it, or stop it.")
    rewrites: dict[Path, _Rewrite] = {}
    for path, present in generated_files().items():
        if rewrite := _plan_rewrite(path, present):
            rewrites[path] = rewrite
    if _DVC_LOCK.is_file():
        pipeline = rewrites[DVC_YAML].text if DVC_YAML in rewrites else read_text(DVC_YAML)
        if lock := _regrouped_lock(pipeline):
            rewrites[_DVC_LOCK] = _Rewrite(lock)
    messages = [_write(path, rewrite) for path, rewrite in rewrites.items()]
    if rewrites.keys() & {DVC_YAML, _DVC_LOCK}:
        messages.append("If you use DVC, run `dvc repro` before any other command of it.")
    return messages


def refuse_outdated_dvc_yaml() -> None:
    """Stop if dvc.yaml is from a release that lacked a stage, whose results DVC would miss."""
    if not DVC_YAML.is_file():
        return
    present = generated_files()[DVC_YAML]
    original = _closest([present, *former_texts(DVC_YAML)], read_text(DVC_YAML))
    stages = {*VERSIONS, *CONCLUSIONS}
    if not load_params().features.per_model:
        stages.remove("model_features")  # it has no results in this study
    lacks_stages = any(f"results/{stage}:" not in original for stage in stages)
    if original != present and lacks_stages:
        raise CapswitchError(
            f"{DVC_YAML} is from an earlier capswitch, and lacks some stages. Run "
            "`capswitch upgrade`, which keeps your edits and your results."
        )


def _plan_rewrite(path: Path, present: str) -> _Rewrite | None:
    """Return what the study's file is to become, or None if it stems from the present release."""
    if not path.exists():
        return _Rewrite(present)
    former = former_texts(path)
    if not former:
        return None
    found = read_text(path)
    original = _closest([present, *former], found)
    if original == present:
        return None
    if found.splitlines() == original.splitlines():
        return _Rewrite(present)
    if path.suffix != ".yaml":
        lines = [line for line in found.splitlines() if line not in original.splitlines()]
        return _Rewrite(present, was_edited=True, lost_edits=tuple(lines or ["removed lines"]))
    _parse_mapping(found, path)
    merged, lost_edits = merge_yaml(original, found, present)
    return _Rewrite(merged, was_edited=True, lost_edits=tuple(lost_edits))


def _closest(candidates: list[str], text: str) -> str:
    """Return the first of the candidates that differ from the text in the fewest words."""
    words = Counter(text.split())

    def distance(candidate: str) -> int:
        candidate_words = Counter(candidate.split())
        return (words - candidate_words).total() + (candidate_words - words).total()

    return min(candidates, key=distance)


def _write(path: Path, rewrite: _Rewrite) -> str:
    """Write the file, keep a copy of an edited one, and return a message about it."""
    if not path.exists():
        message = f"Added {path}."
    elif not rewrite.was_edited:
        message = f"Updated {path}."
    else:
        copy = path.with_name(f"{path.name}.old")
        while copy.exists():
            copy = copy.with_name(f"{copy.name}.old")
        write_bytes(copy, path.read_bytes())
        message = f"Updated {path}, with your edits. Your file is kept as {copy}."
        if rewrite.lost_edits:
            message = f"Updated {path}. Your file is kept as {copy}. These edits are only there:"
            message += "".join(f"\n  {edit}" for edit in rewrite.lost_edits)
    write_text(path.resolve(), rewrite.text)
    return message


def _regrouped_lock(pipeline: str) -> str | None:
    """Return dvc.lock with each output under the stage that has it now, or None if all are.

    DVC looks an output's hash up under its stage. Without one, `dvc exp run` deletes the output.
    """
    stages = _parse_mapping(pipeline, DVC_YAML).get("stages") or {}
    owners = {path: name for name, stage in stages.items() for path in _output_paths(stage)}
    lock = _parse_mapping(read_text(_DVC_LOCK), _DVC_LOCK)
    entries = lock.get("stages") or {}
    misplaced = [
        (name, output)
        for name, entry in entries.items()
        for output in entry.get("outs", ())
        if owners.get(output["path"], name) != name
    ]
    if not misplaced:
        return None
    for name, output in misplaced:
        owner = owners[output["path"]]
        entry = entries.setdefault(owner, {"cmd": stages[owner]["cmd"]})
        outputs = entry.setdefault("outs", [])
        if all(other["path"] != output["path"] for other in outputs):
            outputs.append(output)
        entries[name]["outs"].remove(output)
        if name not in stages and not entries[name]["outs"]:
            del entries[name]
    return dump_yaml(lock, round_trip_yaml())


def _output_paths(stage: Any) -> list[str]:
    """Return the outputs of a stage of dvc.yaml, where each is a path or {path: options}."""
    if not isinstance(stage, dict):  # a fault that DVC names itself
        return []
    paths: list[str] = []
    for output in stage.get("outs") or ():
        paths += list(output) if isinstance(output, dict) else [output]
    return paths


def _parse_mapping(text: str, path: Path) -> dict[str, Any]:
    values = parse_yaml(text, path)
    if not isinstance(values, dict):
        raise CapswitchError(f"{path} must hold keys and values. Correct it, or move it away.")
    return values
