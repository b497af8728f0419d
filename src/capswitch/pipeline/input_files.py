"""The files and folders that params.yaml names, and where a missing one is published."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from capswitch.config.locations import is_hub_name, user_path
from capswitch.config.schema import Params
from capswitch.data.downloads import VSEPP_CHECKPOINT, VSEPP_VOCABULARY, Archive
from capswitch.metrics.vsepp_files import CHECKPOINT, VOCABULARY

_MODEL_ZOO = "https://github.com/ukyh/switch_disc_caption/blob/HEAD/MODEL_ZOO.md"
_BOTTOM_UP = "https://drive.google.com/file/d/1hun0tsel34aXO4CYyTRIvHJkcbZHwjrD/view"


def _released_model(name: str, infos: str) -> str:
    return (
        f"Get {name}+self_critical from {_MODEL_ZOO}, and put its model-best.pth and "
        f"infos_{infos}-best.pkl in that folder."
    )


# By the last part of the path. Google Drive, which has most of them, needs a browser.
_WHERE_TO_GET = {
    "att2in_scst": _released_model("Att2in", "a2i2_sc"),
    "updown_scst": _released_model("UpDown", "tds_sc"),
    "trans_scst": _released_model("Transformer", "trans_scl"),
    "cocobu_att": f"Get the bottom-up features from {_BOTTOM_UP}, and unpack them in that folder.",
    Path(CHECKPOINT).name: f"The released VSE++ is {CHECKPOINT} in {VSEPP_CHECKPOINT.url}.",
    Path(VOCABULARY).name: f"The released one is {VOCABULARY} in {VSEPP_VOCABULARY.url}.",
}
# The paths of the preset `paper`. Any other may be mistyped, or meant for a model of the user's.
_DOWNLOADED_TO = {
    f"inputs/{CHECKPOINT}": VSEPP_CHECKPOINT,
    f"inputs/{VOCABULARY}": VSEPP_VOCABULARY,
}


class MissingInput(NamedTuple):
    key: str  # the parameter that names it
    path: Path
    archive: Archive | None  # from which a run downloads it

    @property
    def message(self) -> str:
        state = "is empty" if self.path.exists() else "does not exist"
        if self.path.is_symlink() and not self.path.exists():
            state = f"is a link to {self.path.readlink()}, which does not exist"
        if source := _WHERE_TO_GET.get(self.path.name):
            return f"{self.path} {state}. {source} If you have it elsewhere, correct {self.key}."
        return f"{self.path} {state}. Correct {self.key}."


def required_files(params: Params) -> dict[str, str]:
    """Return each path of features or for a metric, by its key."""
    features, evaluate = params.features, params.evaluate
    named = {
        "features.path": features.path,
        "features.boxes": features.boxes,
        "features.tags": features.tags,
        "evaluate.retriever": evaluate.retriever,
        "evaluate.retriever_vocabulary": evaluate.retriever and evaluate.retriever_vocabulary,
        "evaluate.objects": evaluate.objects,
        "evaluate.synonyms": evaluate.synonyms,
    }
    for model, files in features.per_model.items():
        named |= {f"features.per_model.{model}.{key}": text for key, text in files}
    if features.backbone.startswith(("/", ".", "~")):
        named["features.backbone"] = features.backbone
    return {key: text for key, text in named.items() if text}


def missing_inputs(params: Params) -> list[MissingInput]:
    """Return every file that the study needs and lacks. An empty folder counts as missing."""
    wants_released_vsepp = str(params.evaluate.retriever).endswith(CHECKPOINT)
    missing = []
    for key, text in _named_paths(params):
        path = Path(str(user_path(text)))
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            archive = _DOWNLOADED_TO.get(text) if wants_released_vsepp else None
            missing.append(MissingInput(key, path, archive))
    return missing


def _named_paths(params: Params) -> Iterator[tuple[str, str]]:
    """Yield the key and the text of each path that must exist."""
    if params.data.path:
        yield "data.path", params.data.path.removesuffix("*.txt") or "."
    if params.data.images:
        yield "data.images", params.data.images
    for base in params.bases:
        # If there is no folder inputs/, a path into it reads like a name on the Hub.
        if base.startswith("inputs/") or not is_hub_name(base):
            yield "base", base
    yield from required_files(params).items()
