"""The files of logged models, kept in an experiment's artifacts as blocks named by their digests.

A block is stored once, however many models have it. So another decoder or winner costs no second
copy of the weights, even where they share a file with a changed last layer.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from capswitch.core.errors import CapswitchError

_FOLDER = "blocks"
_BLOCK_BYTES = 16 * 2**20
Listing = Mapping[str, list[str]]  # the digests of each file's blocks, by its relative path


class Blocks:
    """The blocks of one experiment. `client` is an `MlflowClient`."""

    def __init__(self, client: Any, experiment_id: str) -> None:
        self.location = client.get_experiment(experiment_id).artifact_location
        self.repository = get_artifact_repository(self.location, client.tracking_uri)

    def store(self, folder: Path, names: Iterable[str]) -> Listing:
        """Upload those blocks of the folder's files that are new, and return the files' listing."""
        entries = self.repository.list_artifacts(_FOLDER)
        sizes = {Path(entry.path).name: entry.file_size for entry in entries}
        listing: dict[str, list[str]] = {name: [] for name in names}
        for name, digests in listing.items():
            with (folder / name).open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    digest = _digest(block)
                    digests.append(digest)
                    if sizes.get(digest) != len(block):  # an upload may have been cut short
                        self._upload(digest, block)
                        sizes[digest] = len(block)
        return listing

    def restore(self, listing: Listing, folder: Path) -> None:
        """Write the listed files into the folder."""
        for name, digests in listing.items():
            path = folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise CapswitchError(f"The logged model lists {name}, which lies outside it.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                for digest in digests:
                    file.write(self._download(digest, name))

    def _upload(self, digest: str, block: bytes) -> None:
        with TemporaryDirectory() as scratch:
            Path(scratch, digest).write_bytes(block)
            self.repository.log_artifact(f"{scratch}/{digest}", _FOLDER)

    def _download(self, digest: str, name: str) -> bytes:
        fault = (
            f"A part of the model's {name} is missing or damaged: {self.location}/{_FOLDER}/"
            f"{digest}. Load it with the MLFLOW_TRACKING_URI that it was logged to, or restore it."
        )
        # MLflow would print a bar for each block.
        no_bar = patch.dict(os.environ, MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false")
        with TemporaryDirectory() as scratch, no_bar:
            try:
                path = self.repository.download_artifacts(f"{_FOLDER}/{digest}", scratch)
            except (MlflowException, OSError) as error:
                raise CapswitchError(fault) from error
            block = Path(path).read_bytes()
        if _digest(block) != digest:
            raise CapswitchError(fault)
        return block


def _digest(block: bytes) -> str:
    return hashlib.sha256(block).hexdigest()
