"""Write a VSE++ checkpoint with random weights, and its vocabulary, laid out as released."""

import pickle
import re
import sys
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from torch import nn
from transformers import ResNetConfig, ResNetModel

CHECKPOINT = "runs/coco_vse++_resnet_restval_finetune/model_best.pth.tar"
VOCABULARY = "vocab/coco_vocab.pkl"
REAL_SIZE = {"cnn_type": "resnet152", "embed_size": 1024, "word_dim": 300}
_BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
_RESNETS = {
    "resnet18": {"depths": [2, 2, 2, 2], **_BASIC},
    "resnet34": {"depths": [3, 4, 6, 3], **_BASIC},
    "resnet50": {"depths": [3, 4, 6, 3]},
    "resnet101": {"depths": [3, 4, 23, 3]},
    "resnet152": {"depths": [3, 8, 36, 3]},
}
# From the names in transformers' ResNet to those in torchvision's.
_RENAMED = [
    (r"embedder\.embedder", "layer.0"),
    (r"encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


class Written(NamedTuple):
    checkpoint: Path
    vocabulary: Path
    layers: nn.ModuleDict  # cnn, fc, embed and rnn, from libraries that we did not write


def write_vsepp(
    folder, words, cnn_type="resnet18", embed_size=16, word_dim=8, num_layers=1, seed=0, **options
):
    """Write runs/ and vocab/ into the folder. `**REAL_SIZE` gives the released model's sizes.

    `options` change the checkpoint's `opt`, and nothing else.
    """
    checkpoint, vocabulary = Path(folder, CHECKPOINT), Path(folder, VOCABULARY)
    num_words = write_vocabulary(vocabulary, words)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        cnn = _random_resnet(cnn_type)
        layers = nn.ModuleDict(
            {
                "cnn": cnn,
                "fc": nn.Linear(cnn.config.hidden_sizes[-1], embed_size, bias=False),
                "embed": nn.Embedding(num_words, word_dim),
                "rnn": nn.GRU(word_dim, embed_size, num_layers, batch_first=True),
            }
        )
        layers.fc.bias = nn.Parameter(0.01 * torch.randn(embed_size))
    image = OrderedDict(
        (f"cnn.module.{_torchvision_name(key)}", tensor)
        for key, tensor in cnn.state_dict().items()
        if not key.endswith("num_batches_tracked")
    )
    image |= layers.fc.state_dict(prefix="fc.")
    text = layers.embed.state_dict(prefix="embed.") | layers.rnn.state_dict(prefix="rnn.")
    opt = {"data_name": "coco", "cnn_type": cnn_type, "vocab_size": num_words, "img_dim": 4096}
    opt |= {"embed_size": embed_size, "word_dim": word_dim, "num_layers": num_layers}
    opt |= {"measure": "cosine", "use_abs": False, "no_imgnorm": False, **options}
    content = {"model": [image, text], "opt": Namespace(**opt), "epoch": 1, "Eiters": 1}
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content | {"best_rsum": 1.0}, checkpoint, _use_new_zipfile_serialization=False)
    return Written(checkpoint, vocabulary, layers.eval())


def write_vocabulary(path, words, module="vocab", protocol=2):
    """Pickle an instance of that module's class `Vocabulary`, and return its number of words."""
    words = list(dict.fromkeys(["<pad>", "<start>", "<end>", "<unk>", *words]))
    kind = type("Vocabulary", (), {"__module__": module})
    vocabulary = kind()
    vocabulary.word2idx = {word: index for index, word in enumerate(words)}
    vocabulary.idx2word = dict(enumerate(words))
    vocabulary.idx = len(words)
    path.parent.mkdir(parents=True, exist_ok=True)
    with mock.patch.dict(sys.modules, {module: SimpleNamespace(Vocabulary=kind)}):
        path.write_bytes(pickle.dumps(vocabulary, protocol))
    return len(words)


def _random_resnet(cnn_type):
    """Return a ResNet whose batch norms all differ, and keep even 152 layers' values in range."""
    cnn = ResNetModel(ResNetConfig(**_RESNETS[cnn_type]))
    for layer in cnn.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.data.uniform_(0.3, 0.9)
            layer.bias.data.normal_(0, 0.02)
            layer.running_mean.normal_(0, 0.02)
            layer.running_var.uniform_(0.5, 1.5)
    return cnn


def _torchvision_name(key):
    for pattern, replacement in _RENAMED:
        key = re.sub(pattern, replacement, key)
    return key
