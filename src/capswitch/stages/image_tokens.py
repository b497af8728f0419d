"""Stage `image_tokens`: run a chat model's vision half over every image, once."""

from collections.abc import Iterator, Sequence

from capswitch.config.job_params import part_of
from capswitch.config.schema import Section
from capswitch.core.chat_budget import DEFAULT_SIDE
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task

VERSION = 1
COSTLY = True


class ImageSize(Section):
    image_size: int | None


class Params(Section):
    base: str | None = None
    chat: ImageSize
    precision: str


def select(study: Study) -> Params:
    return Params(
        base=study.by_content(study.params.single_base),
        chat=part_of(study.params.chat, ImageSize),
        precision=study.params.precision,
    )


def run(params: Params, task: Task) -> None:
    from capswitch.data.chat import ChatModel, chat_hub, working_dtype
    from capswitch.data.features.extraction import store_resumably
    from capswitch.data.features.store import ImageFeatures
    from capswitch.data.images import open_image
    from capswitch.models.foreign.chat import verify
    from capswitch.stages.shared.inputs import take_device

    device = take_device(task)
    pictures = task.pictures()
    base, size = str(params.base), params.chat.image_size
    revision = job_revision(task, base, "base")
    hub = chat_hub(task.context.place(base), revision)
    chat = ChatModel(hub, working_dtype(device, params.precision), size)
    if size is None and (chat.max_area or 0) > DEFAULT_SIDE**2:
        size = DEFAULT_SIDE  # later stages read it from the store's origin
        chat.set_image_size(size)
    chat.model.to(device)
    verify(chat)

    def encode(ids: Sequence[str]) -> Iterator[ImageFeatures]:
        return (chat.features(image, open_image(pictures[image])) for image in ids)

    origin = {"backbone": params.base, "kind": "chat", "image_size": size, "revision": revision}
    store, save_every = task.out / "features.h5", task.context.save_every_seconds
    store_resumably(list(pictures), encode, store, origin, 1, save_every, task.job.id)
