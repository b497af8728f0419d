"""The pictures that a model was trained on, so that a study with it as `base` tests on others."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from capswitch.core.files import check_header, damaged, format_header, write_bytes
from capswitch.data.copies import Fingerprints, near_pairs

TRAINING_PICTURES = "training_pictures.safetensors"
_KIND = "training pictures"
# Stricter than within one data set, as no thumbnail is there to confirm a match.
_SKETCH_TOLERANCE = 0.08


@dataclass(frozen=True)
class TrainingPictures:
    trained: Fingerprints
    held_out: NDArray[np.uint64]  # the digests of its validation and test pictures

    def find(self, pictures: Fingerprints) -> set[int]:
        """Return the rows of `pictures` that it was trained on, or on a copy of.

        A file that its own study held out stays held out, also if that split had duplicates.
        """
        matches = {row for row, _ in near_pairs(pictures, self.trained, _SKETCH_TOLERANCE)}
        return matches - set(np.flatnonzero(np.isin(pictures.digests, self.held_out)).tolist())

    def after(self, base: "TrainingPictures") -> "TrainingPictures":
        """Return the list of a model that `base`'s training came before."""
        is_new = ~np.isin(base.trained.digests, self.trained.digests)
        earlier = base.trained.take(np.flatnonzero(is_new).tolist())
        return TrainingPictures(self.trained.plus(earlier), self.held_out)

    def save(self, path: Path) -> None:
        arrays = {**asdict(self.trained), "held_out": self.held_out}
        write_bytes(path, save(arrays, metadata={"capswitch": json.dumps(format_header(_KIND))}))

    @classmethod
    def of_all(cls, paths: Iterable[Path]) -> "TrainingPictures | None":
        """Return one list for several models: what any trained on, and what all held out."""
        joined = None
        for pictures in map(cls.load, paths):
            if joined:
                held_out = np.intersect1d(joined.held_out, pictures.held_out)
                joined = cls(joined.after(pictures).trained, held_out)
            else:
                joined = pictures
        return joined

    @classmethod
    def load(cls, path: Path) -> "TrainingPictures":
        try:
            with safe_open(path, framework="np") as stored:
                header = json.loads((stored.metadata() or {}).get("capswitch", "{}"))
                check_header(header, _KIND, path)
                trained = map(stored.get_tensor, Fingerprints.__dataclass_fields__)
                return cls(Fingerprints(*trained), stored.get_tensor("held_out"))
        except (SafetensorError, ValueError) as error:
            raise damaged(path, error) from None
