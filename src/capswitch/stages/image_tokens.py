"""Stage `image_tokens`: run a chat model's vision half over every image, once."""

from collections.abc import Iterator, Sequence

from capswitch.data.chat import ChatModel, chat_hub, working_dtype
from capswitch.data.features.extraction import store_resumably
from capswitch.data.features.store import ImageFeatures
from capswitch.data.images import open_image
from capswitch.models.foreign.chat import verify
from capswitch.stages.shared.inputs import take_device
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    params, device, pictures = task.params, take_device(task), task.pictures()
    base, size = str(params.base), params.chat.image_size
    revision = job_revision(task, base, "base")
    hub = chat_hub(task.context.place(base), revision)
    chat = ChatModel(hub, working_dtype(device, params.precision), size)
    chat.whole.to(device)
    verify(chat)

    def look(ids: Sequence[str]) -> Iterator[ImageFeatures]:
        return (chat.features(image, open_image(pictures[image])) for image in ids)

    origin = {"backbone": params.base, "kind": "chat", "image_size": size, "revision": revision}
    every = task.context.save_every_seconds
    store_resumably(list(pictures), look, task.out / "features.h5", origin, 1, every, task.job.id)
