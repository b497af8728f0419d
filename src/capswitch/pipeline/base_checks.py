"""Load each model in `base` and hold it against its features, before those are copied."""

from itertools import islice
from pathlib import Path

from capswitch.config.locations import is_hugging_face, user_path
from capswitch.config.schema import Params
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document

_SAMPLED_IMAGES = 10


def check_base(params: Params, base: str, architecture: str) -> None:
    """Refuse a model whose files are damaged, or that cannot read the features it is given."""
    from capswitch.data.features.files import as_regions, index_of  # brings h5py

    if is_hugging_face(params.single_base):
        return
    folder = Path(str(user_path(base)))
    is_ours = (folder / "model.json").is_file()
    if is_ours:
        width = read_document(folder / "model.json", "captioner")["settings"]["feature_size"]
    else:
        from capswitch.models.foreign.runs import read_run  # brings PyTorch

        width = read_run(folder).model.settings["feature_size"]
    key, features = _features_of(params, architecture)
    if features is None:
        return
    loaders = islice(index_of(features).values(), _SAMPLED_IMAGES)
    shapes = [as_regions(load().values, features).shape for load in loaders]
    if wrong_widths := [found for _, found in shapes if found != width]:
        raise CapswitchError(
            f"{folder} was trained on {width} values for a region, but {features} has "
            f"{wrong_widths[0]}. Give the model its own features, in {key}."
        )
    # The toolkit's cocobu_fc is as wide as its cocobu_att, and would give captions of a sort.
    if not is_ours and {regions for regions, _ in shapes} == {1}:
        raise CapswitchError(
            f"{features} has one vector for each image, but {folder} attends to regions. Give "
            f"{key} the features of regions, such as cocobu_att."
        )


def _features_of(params: Params, architecture: str) -> tuple[str, Path | None]:
    """Return the key that names this model's imported features, and their path if it has any."""
    key, text = "features.path", params.features.path
    if own := params.features.per_model.get(architecture):
        key, text = f"features.per_model.{architecture}.path", own.path
    if text is None:
        return key, None
    path = Path(str(user_path(text)))
    is_there = path.is_file() or (path.is_dir() and any(path.iterdir()))
    return key, path if is_there else None
