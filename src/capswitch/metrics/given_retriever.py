"""The retriever that a user gives for R@K: VSE++ with its vocabulary, or a Python file alone."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from capswitch.core.digests import file_digest
from capswitch.core.errors import CapswitchError
from capswitch.metrics.vsepp_files import CHECKPOINT, VOCABULARY, read_vsepp

if TYPE_CHECKING:
    from capswitch.metrics.evaluation import ImageTextModel


class RetrieverKeys(NamedTuple):
    """What the user calls each setting, in a study or on the command line."""

    retriever: str
    vocabulary: str
    images: str


def check_retriever(
    file: str | None, vocabulary: str | None, keys: RetrieverKeys, *, has_images: bool
) -> None:
    """Raise unless these can be a retriever's files, or both are None. This needs no PyTorch."""
    named = ((file, keys.retriever, CHECKPOINT), (vocabulary, keys.vocabulary, VOCABULARY))
    for path, key, example in named:
        if path and not Path(path).is_file():
            raise CapswitchError(f"{path} is no file. As {key}, give one such as {example}.")
    if not file or _is_source_code(Path(file)):
        if vocabulary:
            raise CapswitchError(
                f"{keys.vocabulary} goes with a VSE++ checkpoint, and {keys.retriever} names none. "
                f"Give one such as {CHECKPOINT}, or no vocabulary."
            )
        return
    if not vocabulary:
        raise CapswitchError(
            f"{file} is no Python file. If it is a VSE++ checkpoint, also give {keys.vocabulary}, "
            f"such as {VOCABULARY}."
        )
    read_vsepp(Path(file), Path(vocabulary))
    if not has_images:
        raise CapswitchError(f"VSE++ needs the pictures. Say where they are, with {keys.images}.")


def _is_source_code(path: Path) -> bool:
    """Return whether the file is text. Checkpoints and archives have zero bytes near the start."""
    with path.open("rb") as file:
        return b"\0" not in file.read(4096) and path.suffix not in (".tar", ".pth", ".pt", ".pkl")


def load_retriever(
    file: str, vocabulary: str | None, device_name: str, cache: Path | None
) -> tuple[str, "ImageTextModel"]:
    """Return the retriever of these files, after its name in signatures."""
    from capswitch.core.devices import choose_device
    from capswitch.metrics.embedding_cache import EmbeddingCache
    from capswitch.metrics.user_retriever import UserRetriever
    from capswitch.metrics.vsepp import VsePlusPlus

    device = choose_device(device_name)
    if not vocabulary:
        return f"file:{file_digest(file)}", UserRetriever(Path(file), str(device))
    files = read_vsepp(Path(file), Path(vocabulary))
    label = f"vse++@{file_digest(file)}"
    model = VsePlusPlus(files, device, EmbeddingCache.for_model(cache, label))
    return f"{label},vocabulary@{file_digest(vocabulary)}", model
