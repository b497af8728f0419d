"""The corpus and features of a job, on its device."""

from collections.abc import Mapping
from typing import Any, TypeVar

from capswitch.data.batches import Batches, Split
from capswitch.data.corpus import Corpus
from capswitch.data.feature_store import FeatureStore
from capswitch.data.vocabulary import Vocabulary
from capswitch.errors import CapswitchError
from capswitch.files import read_document
from capswitch.models.stored import StoredModel
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.hardware import take_device
from capswitch.training.seeding import stage_seed

Model = TypeVar("Model", bound=StoredModel)


class Inputs:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.device = take_device(task)
        self.corpus = Corpus.load(task.input("corpus"))
        self.store = FeatureStore(task.input("features"))

    def vocabulary(self) -> Vocabulary:
        """For a new model. A trained one carries its own."""
        return Vocabulary.load(self.task.input("vocabulary"))

    def model(self, kind: type[Model], role: str) -> Model:
        folder = self.task.input(role)
        trained_on = read_document(folder / "model.json", kind.kind)["features"]
        if trained_on != self.store.origin:
            raise CapswitchError(
                f"{folder} was trained on features from {trained_on}, but {self.store.path} has "
                f"{self.store.origin}. Restore those features, or train the model again."
            )
        return kind.load(folder, self.device)

    def split(self, name: str, model: StoredModel) -> Split:
        return Split(self.corpus.split(name), self.store, model.vocabulary, self.device)

    def batches(
        self, model: StoredModel, settings: Mapping[str, Any], seed: int, stage: str
    ) -> Batches:
        return Batches(
            self.split("train", model),
            batch_size=settings["batch_size"],
            captions_per_image=settings["captions_per_image"],
            max_words=self.task.params["vocabulary"]["max_words"],
            seed=stage_seed(seed, stage),
        )
