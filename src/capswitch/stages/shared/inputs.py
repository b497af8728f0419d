"""The device, corpus, features and models of a job."""

from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar, cast

import torch

from capswitch.config.schema import Finetune, Loop
from capswitch.core import locks
from capswitch.core.devices import choose_device, describe_device
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.data.batches import Batches, Split
from capswitch.data.corpus import Corpus
from capswitch.data.features.origin import same_origin
from capswitch.data.features.store import FeatureStore
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.captioner import Captioner
from capswitch.models.stored import StoredModel
from capswitch.stages.shared.task import SCRATCH, Task
from capswitch.training.seeding import stage_seed

if TYPE_CHECKING:
    from capswitch.models.foreign.chat import ChatCaptioner

Model = TypeVar("Model", bound=StoredModel)
_gpu_locks: list[IO[str]] = []  # held until the process ends


class Inputs:
    """Opens a task's corpus and features, and takes its device."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.device = take_device(task)
        self.corpus = Corpus.load(task.file("corpus"))
        self.store = FeatureStore(task.file("features"))
        # A captioner may have features of its own, and those that measure it keep the study's.
        role = task.captioner_features
        self.own_store = None if role == "features" else FeatureStore(task.file(role))
        self._first_chat_model: tuple[Path, ChatCaptioner] | None = None

    def store_of(self, kind: type[StoredModel]) -> FeatureStore:
        """Return the features that this kind of model reads."""
        return self.own_store if self.own_store and kind.kind == "captioner" else self.store

    def vocabulary(self) -> Vocabulary:
        """Return the corpus's vocabulary, for a new model. A trained one carries its own."""
        return Vocabulary.load(self.task.file("vocabulary"))

    def model(self, kind: type[Model], source: str | Path) -> Model:
        """Load a model from an input's role or a folder. Raise if it knew other features."""
        folder = self.task.folder(source) if isinstance(source, str) else source
        trained_on = read_document(folder / "model.json", kind.kind)["features"]
        store = self.store_of(kind)
        if not same_origin(trained_on, store.origin):
            raise CapswitchError(
                f"{folder} was trained on features from {trained_on}, but {store.path} has "
                f"{store.origin}. Restore those features, or train the model again."
            )
        if kind is Captioner and self.task.has("tokens"):
            return cast(Model, self._chat_model(folder))
        return kind.load(folder, self.device)

    def _chat_model(self, folder: Path) -> "ChatCaptioner":
        """Load a chat model. Those of a study differ in their heads alone, so they share a body."""
        from capswitch.models.foreign.chat import ChatCaptioner

        if self._first_chat_model is None:
            model = ChatCaptioner.load(folder, self.device)
            model.round_head()
            self._first_chat_model = folder, model
        first_folder, model = self._first_chat_model
        return model if folder == first_folder else model.with_head_from(folder)

    def ids(self, split: str) -> list[str]:
        return [example.id for example in self.corpus.split(split)]

    def split(self, name: str, model: StoredModel) -> Split:
        """Return a split of the corpus, with the model's features and vocabulary."""
        return Split(
            self.corpus.split(name), self.store_of(type(model)), model.vocabulary, self.device
        )

    def batches(
        self, model: StoredModel, sizes: Loop | Finetune, seed: int, stream: str, max_words: int
    ) -> Batches:
        """Return the training batches. `seed` and the name `stream` fix their order."""
        return Batches(
            self.split("train", model),
            batch_size=sizes.batch_size,
            captions_per_image=sizes.captions_per_image,
            max_words=max_words,
            seed=stage_seed(seed, stream),
        )

    def single_captions(
        self, name: str, model: StoredModel, batch_size: int, max_words: int
    ) -> Batches:
        """Return a split's batches with one caption for each image, and always the same."""
        split = self.split(name, model)
        return Batches(
            split, batch_size=batch_size, captions_per_image=1, max_words=max_words, seed=0
        )


def take_device(task: Task) -> torch.device:
    """Return the task's device, set up to give repeatable results, and note it for the record."""
    torch.set_num_threads(task.context.threads)
    device = choose_device(task.context.device)
    if device.type == "cuda":
        index = free_gpu(torch.cuda.device_count()) if task.rank is None else task.rank
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        torch.use_deterministic_algorithms(True, warn_only=True)
    task.notes.update(device=describe_device(device), threads=task.context.threads)
    return device


def free_gpu(count: int) -> int:
    """Lock a GPU that no other job has, and return its index. Snakemake only counts them."""
    for index in range(count):
        if lock := locks.acquire(SCRATCH / "locks" / f"gpu{index}", wait=False):
            _gpu_locks.append(lock)
            return index
    return 0
