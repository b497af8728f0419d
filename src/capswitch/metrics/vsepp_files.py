"""Read and check a VSE++ checkpoint and its vocabulary, as released. This needs no PyTorch."""

import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.core.errors import CapswitchError, some
from capswitch.models.foreign.pickles import read_pickle
from capswitch.models.foreign.torch_file import StoredTensor, read_torch_file

CHECKPOINT = "runs/coco_vse++_resnet_restval_finetune/model_best.pth.tar"  # in runs.tar
VOCABULARY = "vocab/coco_vocab.pkl"  # in vocab.tar
START, END, UNKNOWN = "<start>", "<end>", "<unk>"
Shape = tuple[int, ...]

# Each ResNet's number of blocks in its four stages.
_DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_WITHOUT_BOTTLENECKS = ("resnet18", "resnet34")
_MOST_GRU_LAYERS = 100


class Convolution(NamedTuple):
    """A convolution and the batch norm after it, under their names in torchvision's ResNet."""

    name: str
    norm: str
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1


class Block(NamedTuple):
    """A residual block. Without a `shortcut`, its input is added as it is."""

    convolutions: list[Convolution]
    shortcut: Convolution | None


STEM = Convolution("conv1", "bn1", 3, 64, kernel=7, stride=2)


def resnet_blocks(cnn_type: str) -> Iterator[Block]:
    """Yield the blocks that follow the stem of this ResNet."""
    inputs = STEM.outputs
    for stage, depth in enumerate(_DEPTHS[cnn_type]):
        width = 64 * 2**stage
        for index in range(depth):
            name = f"layer{stage + 1}.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            if cnn_type in _WITHOUT_BOTTLENECKS:
                sizes = [(inputs, width, 3, stride), (width, width, 3, 1)]
            else:
                sizes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
            convolutions = [
                Convolution(f"{name}.conv{number}", f"{name}.bn{number}", *size)
                for number, size in enumerate(sizes, 1)
            ]
            outputs = convolutions[-1].outputs
            names = f"{name}.downsample.0", f"{name}.downsample.1"
            shortcut = Convolution(*names, inputs, outputs, 1, stride)
            yield Block(convolutions, shortcut if inputs != outputs else None)
            inputs = outputs


@dataclass(frozen=True)
class VseFiles:
    """What a checkpoint and its vocabulary hold. The weights are known to fit the sizes."""

    cnn_type: str
    embed_size: int
    word_dim: int
    num_layers: int
    use_abs: bool
    weights: dict[str, StoredTensor]  # of both encoders, the ResNet's without their prefix
    word_ids: dict[str, int]


def read_vsepp(checkpoint: Path, vocabulary: Path) -> VseFiles:
    """Return what the two files hold, or raise if R@K cannot be computed with them."""
    options, weights = _read_checkpoint(checkpoint)
    _require_supported(options, checkpoint)
    files = VseFiles(
        options["cnn_type"],
        options["embed_size"],
        options["word_dim"],
        options["num_layers"],
        bool(options.get("use_abs")),
        weights,
        _read_vocabulary(vocabulary),
    )
    embedding = weights.get("embed.weight")
    has_other_size = embedding and embedding.shape[:1] != (len(files.word_ids),)
    # vocab.tar also has vocabularies for precomputed features, which their size may not give away.
    if has_other_size or vocabulary.name.endswith("_precomp_vocab.pkl"):
        raise CapswitchError(
            f"{vocabulary}, with {len(files.word_ids):,} words, is not the vocabulary of "
            f"{checkpoint}. Give the {options.get('data_name', 'coco')}_vocab.pkl that it was "
            "trained with."
        )
    expected = _expected_shapes(files)
    found = {key: tensor.shape for key, tensor in weights.items()}
    if wrong := [key for key in expected | found if expected.get(key) != found.get(key)]:
        raise CapswitchError(
            f"{checkpoint} does not have the weights of VSE++ with a {files.cnn_type}: missing, "
            f"surplus or of another shape are {some(wrong, 3)}. Give a whole checkpoint."
        )
    return files


def _refuse_archive(path: Path, member: str) -> None:
    """Raise if the file is a tar archive. A checkpoint's name ends in .tar, but it is none."""
    if tarfile.is_tarfile(path):
        raise CapswitchError(
            f"{path} is an archive. Unpack it with `tar -xf`, and give a file from it. "
            f"Honda et al. use {member}."
        )


def _read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, StoredTensor]]:
    """Return the options that the model was trained with, and its weights."""
    match read_torch_file(path):
        case {"opt": options, "model": [{**image}, {**text}]} if hasattr(options, "__dict__"):
            weights = {
                str(key).removeprefix("cnn.").removeprefix("module."): tensor
                for key, tensor in (image | text).items()
                if isinstance(tensor, StoredTensor) and "num_batches_tracked" not in str(key)
            }
            return dict(vars(options)), weights
        case None:
            _refuse_archive(path, CHECKPOINT)
    raise CapswitchError(f"{path} is no VSE++ checkpoint. Give one such as {CHECKPOINT}.")


def _require_supported(options: Mapping[str, Any], path: Path) -> None:
    """Raise unless the options are those of a ResNet whose embeddings are compared by cosine."""
    sizes = [options.get(key) for key in ("embed_size", "word_dim", "num_layers")]
    has_sizes = all(isinstance(size, int) and size > 0 for size in sizes)
    if str(options.get("data_name")).endswith("_precomp"):
        cause = "it reads precomputed features, and no pictures"
    elif str(options.get("cnn_type")) not in _DEPTHS:
        cause = f"its cnn_type is {options.get('cnn_type')}, and none of {', '.join(_DEPTHS)}"
    elif options.get("measure", "cosine") != "cosine":
        cause = f"its measure is {options['measure']}, and R@K ranks by the cosine"
    elif options.get("no_imgnorm"):
        cause = "with no_imgnorm it ranks by the dot product, and R@K ranks by the cosine"
    elif not has_sizes or options["num_layers"] > _MOST_GRU_LAYERS:
        cause = "its embed_size, word_dim or num_layers is missing or faulty"
    else:
        return
    raise CapswitchError(f"{path} cannot be used: {cause}. Give one such as {CHECKPOINT}.")


def _read_vocabulary(path: Path) -> dict[str, int]:
    """Return each word's row in the embedding."""
    _refuse_archive(path, VOCABULARY)
    word_ids = getattr(read_pickle(path), "word2idx", None)
    if isinstance(word_ids, dict) and {START, END, UNKNOWN} <= word_ids.keys():
        rows = [row for row in word_ids.values() if isinstance(row, int)]
        if sorted(rows) == list(range(len(word_ids))):
            return word_ids
    raise CapswitchError(f"{path} is no vocabulary of VSE++. Give one such as {VOCABULARY}.")


def _expected_shapes(files: VseFiles) -> dict[str, Shape]:
    """Return the shape of every weight that a model of these sizes has."""
    convolutions = [STEM]
    for block in resnet_blocks(files.cnn_type):
        convolutions += filter(None, [block.shortcut, *block.convolutions])
    shapes: dict[str, Shape] = {}
    for layer in convolutions:
        shapes[f"{layer.name}.weight"] = (layer.outputs, layer.inputs, layer.kernel, layer.kernel)
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{layer.norm}.{part}"] = (layer.outputs,)
    size = files.embed_size
    shapes["fc.weight"] = (size, convolutions[-1].outputs)
    shapes["fc.bias"] = (size,)
    shapes["embed.weight"] = (len(files.word_ids), files.word_dim)
    for index in range(files.num_layers):
        shapes[f"rnn.weight_ih_l{index}"] = (3 * size, size if index else files.word_dim)
        shapes[f"rnn.weight_hh_l{index}"] = (3 * size, size)
        shapes[f"rnn.bias_ih_l{index}"] = shapes[f"rnn.bias_hh_l{index}"] = (3 * size,)
    return shapes
