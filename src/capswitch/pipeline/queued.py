"""Give a queued experiment, which DVC runs in a fresh copy of the study, the study's caches."""

import shutil
from pathlib import Path

from capswitch.config.locations import study_folder
from capswitch.stages.shared.task import EMBEDDINGS, SCRATCH


def share_caches() -> None:
    """Copy what the study knows of the user's files, and link the folder of embeddings.

    Each experiment would otherwise read every picture again, and run the judge on the same ones.
    """
    study = study_folder()
    if study == Path.cwd() or EMBEDDINGS.exists():
        return
    (study / EMBEDDINGS).mkdir(parents=True, exist_ok=True)
    EMBEDDINGS.parent.mkdir(exist_ok=True)
    EMBEDDINGS.symlink_to(study / EMBEDDINGS)
    SCRATCH.mkdir(exist_ok=True)
    for cache in (study / SCRATCH).glob("*.json"):
        shutil.copy(cache, SCRATCH)
