"""A small captioner, pictures for it, and runs of `caption` in processes that may be killed."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from capswitch.api import batches, caption_tables
from capswitch.api.journal import Journal
from capswitch.cli import main
from capswitch.data.features.backbone import backbone_class
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding import look_alikes
from capswitch.models.captioner import Captioner

WORDS = [
    "a",
    "dog",
    "cat",
    "bird",
    "horse",
    "on",
    "in",
    "the",
    "bed",
    "snow",
    "red",
    "ball",
    "runs",
    "sits",
    "UNK",
]
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["capswitch.api.bulk"])


@torch.no_grad()
def save_captioner(folder, seed=1):
    """A random model whose captions differ from picture to picture."""
    torch.manual_seed(seed)
    backbone = backbone_class("pixels")("pixels", 16, 2, torch.device("cpu"), "float32")
    size = backbone([backbone.prepare(Image.new("RGB", (16, 16)))]).shape[-1]
    sizes = {"embedding_size": 12, "hidden_size": 16, "attention_size": 8, "dropout": 0.0}
    model = Captioner(Vocabulary(WORDS), "att2in", size, sizes)
    for weight in model.parameters():
        weight.normal_(std=float(weight.ndim > 1))
    model.output.bias[model.vocabulary.end] -= 20
    model.save(folder, backbone.description())
    return folder


def write_noise(folder, names, seed=0):
    random = np.random.default_rng(seed)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(3, 3, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((24, 24)).save(folder / name)
    return folder


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _half_a_line(journal, entries):
    line = f"\n{json.dumps(entries)}"
    journal._part.write(line[: len(line) // 2])
    journal._part.flush()


def _half_a_file(scratch, _):
    os.truncate(scratch, scratch.stat().st_size // 2)


def _kill_at(owner, name, call, instead=None):
    """Have the process killed at that call of a method: after it, or after a part of its work."""
    method, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) < call:
            return method(*arguments)
        (instead or method)(*arguments)
        return _die()

    setattr(owner, name, counted)


KILLS = {
    "in a line of the journal": lambda: _kill_at(Journal, "add", 2, _half_a_line),
    "after a line of the journal": lambda: _kill_at(Journal, "add", 2),
    "in a file": lambda: _kill_at(Path, "replace", 3, _half_a_file),
    "after a file": lambda: _kill_at(Path, "replace", 3),
    "after a later file": lambda: _kill_at(Path, "replace", 6),
}


def _caption(arguments, kill):
    torch.set_num_threads(1)
    look_alikes.ENCODER, batches.BLOCK_GROUPS = "pixels", 8
    caption_tables._MIN_SECONDS = caption_tables._WORK_FOR_WRITE = 0
    if kill:
        KILLS[kill]()
    sys.exit(main(["caption", *map(str, arguments)]))


def start(*arguments, kill=None):
    process = _PROCESSES.Process(target=_caption, args=(arguments, kill))
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode
