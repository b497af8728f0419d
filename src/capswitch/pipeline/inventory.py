"""One look at all of a study's inputs, so that a user hears of every missing one at once."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from capswitch.config.base_model import is_chat_model
from capswitch.config.chat_size import ChatSize, require_memory
from capswitch.config.locations import is_hugging_face, user_path
from capswitch.config.schema import Params
from capswitch.core.errors import CapswitchError, explain_os_error
from capswitch.core.progress import say
from capswitch.data.downloads import fetch_file
from capswitch.data.features.disk import readable_size
from capswitch.metrics import SETTINGS
from capswitch.metrics.availability import obstacle
from capswitch.pipeline import needs
from capswitch.pipeline.base_checks import check_base
from capswitch.pipeline.early_checks import check_given_retriever
from capswitch.pipeline.input_files import MissingInput, missing_inputs
from capswitch.pipeline.pretrained_models import ModelFault, model_faults
from capswitch.pipeline.sources import add_base, base_place, public_image_count


@dataclass
class Inventory:
    """What a study lacks, and what it needs. Taking one downloads none of it."""

    faults: list[str] = field(default_factory=list)  # each stops a run
    warnings: list[str] = field(default_factory=list)
    downloads: list[str] = field(default_factory=list)  # the addresses that a run fetches
    disk_bytes: int | None = None  # still to be written; None if the data could not be read
    free_bytes: int | None = None
    gpu_bytes: int | None = None  # what sufficed for the paper
    chat_bytes: int | None = None  # the most that a stage with the chat model holds

    def need_lines(self) -> Iterator[str]:
        """Yield what a run downloads, and the disk and GPU memory that it takes."""
        yield from (f"Downloads:  {url}" for url in self.downloads)
        if self.disk_bytes and self.free_bytes is not None:
            yield (
                f"Disk:       about {readable_size(self.disk_bytes)} for the data and the "
                f"study's copy of the features, of {readable_size(self.free_bytes)} free. Models "
                "come on top."
            )
        if self.chat_bytes:
            yield f"GPU memory: about {self.chat_bytes / 1e9:.1f} GB for the chat model."
        elif self.gpu_bytes:
            yield f"GPU memory: Honda et al. used one GPU of {self.gpu_bytes / 1e9:.0f} GB."


@contextmanager
def collecting(faults: list[str]) -> Iterator[None]:
    """Add the block's error to the faults, so that the checks after it still run."""
    try:
        yield
    except (CapswitchError, OSError) as error:
        fault = explain_os_error(error) if isinstance(error, OSError) else str(error)
        if fault not in faults:  # several checks may open one file
            faults.append(fault)


def provide_inputs(params: Params, *, may_download: bool) -> None:
    """Download the released files that the study lacks, or raise with all that is missing."""
    missing = missing_inputs(params)
    if not missing:
        return
    if not may_download or not all(each.archive for each in missing):
        inventory = take_inventory(params)
        heading = "The study lacks inputs, so nothing was started."
        if not inventory.faults:
            heading = "The study cannot be planned before its downloads. Run snakemake itself."
        lines = [heading, *(f"- {fault}" for fault in inventory.faults)]
        lines += (f"Warning: {warning}" for warning in inventory.warnings)
        raise CapswitchError("\n".join([*lines, *inventory.need_lines()]))
    for _, path, archive in missing:
        assert archive
        say(f"Downloading {archive.url} for {path.name}.")
        fetch_file(archive, path)


def take_inventory(
    params: Params,
    features: needs.FeatureSize | None = None,
    *,
    has_images: bool = True,
    chosen_keys: Collection[str] | None = None,
) -> Inventory:
    """Look at all inputs but the user's data set. Who has read that gives what it showed.

    A data set may be checked outside a study, and `chosen_keys` are then those that the user set.
    A pretrained model that only the preset names is then no fault, and metrics are passed over.
    """
    missing = missing_inputs(params)
    inventory = Inventory(gpu_bytes=needs.gpu_bytes(params))
    inventory.faults += (each.message for each in missing if not each.archive)
    archives = [*(each.archive for each in missing), *needs.pending_archives(params)]
    inventory.downloads += (archive.url for archive in archives if archive)
    _check_model_files(params, missing, has_images, inventory)
    hub_faults = _hub_faults(params, missing, inventory)
    for fault in hub_faults:
        is_chosen = chosen_keys is None or fault.key in chosen_keys
        (inventory.faults if is_chosen else inventory.warnings).append(fault.message)
    lacking_keys = {each.key for each in missing} | {fault.key for fault in hub_faults}
    if is_hugging_face(params.single_base) and "base" not in lacking_keys:
        _check_chat_memory(params, inventory)
    if chosen_keys is None:
        inventory.warnings += _empty_metrics(params, has_images)
    if features is None and (params.data.path is None or params.data.name == "coco"):
        features = _public_feature_size(params, missing, inventory)
    if features is not None:
        disk = needs.disk_needs(params, features)
        inventory.disk_bytes, inventory.free_bytes = disk.needed, disk.free
        if disk.needed > disk.free:
            is_fault = disk.certain > disk.free and chosen_keys is None
            (inventory.faults if is_fault else inventory.warnings).append(disk.shortage)
    return inventory


def _check_model_files(
    params: Params, missing: list[MissingInput], has_images: bool, inventory: Inventory
) -> None:
    """Add a fault for each base, and for the retriever, that is there and cannot be used."""
    missing_paths = {each.path for each in missing}
    found: dict[str, str] = {}
    for base in params.bases:
        if Path(str(user_path(base))) not in missing_paths:
            with collecting(inventory.faults):
                architecture = add_base(found, params, base)
                check_base(params, base, architecture)
    if not any(each.key.startswith("evaluate.retriever") for each in missing):
        with collecting(inventory.faults):
            check_given_retriever(params, has_images=has_images)
    elif params.evaluate.retriever_vocabulary and not has_images:
        inventory.faults.append("VSE++ needs the pictures. Say where they are, with data.images.")


def _check_chat_memory(params: Params, inventory: Inventory) -> None:
    """Note the memory that a chat model in `base` needs, and add a fault if it does not fit."""
    place = base_place(params)
    with collecting(inventory.faults):
        if not is_chat_model(place):
            return
        in_float32 = params.precision != "auto"
        peak = ChatSize.of(place).peak_bytes(params.classifier_gigabytes, in_float32=in_float32)
        inventory.chat_bytes = round(peak)
        require_memory(place, params.device, params.precision, params.classifier_gigabytes)


def _hub_faults(
    params: Params, missing: list[MissingInput], inventory: Inventory
) -> list[ModelFault]:
    """Return why pretrained models cannot be had. A missing folder is not sought on the Hub."""
    missing_keys = {each.key for each in missing}
    if "base" in missing_keys:
        params = params.model_copy(update={"base": []})
    with collecting(inventory.faults):
        return [fault for fault in model_faults(params) if fault.key not in missing_keys]
    return []


def _empty_metrics(params: Params, has_images: bool) -> Iterator[str]:
    """Yield a warning for each requested metric that this machine cannot compute."""
    settings = {}
    for key, text in params.evaluate.pick(SETTINGS).items():
        if text:
            path = str(user_path(text))
            settings[key] = path if Path(path).exists() else text
    for metric in params.evaluate.metrics:
        if reason := obstacle(metric, settings, has_images):
            yield f"The metric {metric} will stay empty: {reason}"


def _public_feature_size(
    params: Params, missing: list[MissingInput], inventory: Inventory
) -> needs.FeatureSize:
    """Return the size of the features, or the usual one if they cannot be read."""
    if not any(each.key == "features.path" for each in missing):
        with collecting(inventory.faults):
            return needs.public_feature_size(params)
    return needs.assumed_feature_size(public_image_count(params))
