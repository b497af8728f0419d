"""Time and profile the preset `paper`'s fine-tuning and decoding. See docs/speed.md."""

import tempfile
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
import torch

from capswitch.core.devices import choose_device, describe_device
from capswitch.core.machine import ask_for_huge_pages
from capswitch.data.batches import Batches, Split
from capswitch.data.corpus import Example
from capswitch.data.features.store import FeatureStore, ImageFeatures, write_store
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.together import caption_together
from capswitch.models.captioner import Captioner
from capswitch.switch.finetune import Grid

from generated import WORDS, captions
from run import CELLS
from timing import Work, profile, seconds

_ARCHITECTURES = ["att2in", "updown", "transformer"]
_IMAGES, _CLASSIFIERS, _STEPS = 50, 2, 12


def generated_split(path: Path, device: torch.device) -> Split:
    """Return images with five captions each, and 10 to 100 regions of random features."""
    random = np.random.default_rng(0)
    texts = np.reshape(captions(5 * _IMAGES, random), (_IMAGES, 5)).tolist()
    examples = [Example(str(n), "", "train", five, five) for n, five in enumerate(texts)]
    images = (
        ImageFeatures(str(n), random.random((size, 2048), "f4"), np.zeros((size, 4), "f4"))
        for n, size in enumerate(random.integers(10, 101, _IMAGES))
    )
    write_store(path, images, {})
    return Split(examples, FeatureStore(path), Vocabulary([f"w{n}" for n in range(WORDS)]), device)


def report(name: str, work: Work) -> None:
    """Print the seconds of `work` after a warm-up, and where they go."""
    work()
    line = f"{name:28}{seconds(work):7.2f} s"
    shares = (f"{kind} {share:.0%}" for kind, share in profile(work, repeats=1).items())
    print(line, ", ".join(shares), sep="    ", flush=True)


def main() -> None:
    ask_for_huge_pages()  # as a study's jobs do
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", nargs="+", default=_ARCHITECTURES)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    print(f"{describe_device(device)}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        split = generated_split(Path(folder) / "features.h5", device)
        batch = Batches(split, batch_size=10, captions_per_image=5, max_words=16, seed=0)[0]
        search = partial(beam_search, max_steps=_STEPS)
        for architecture in arguments.architectures:
            torch.manual_seed(0)
            model = Captioner(split.vocabulary, architecture, 2048, {}).to(device)
            model.output.bias.data[split.vocabulary.end] -= 1e4  # so that every step is taken
            grid = Grid(model.train(), CELLS, noisy=True, precision="float32")
            report(f"{architecture}, fine-tuning", partial(grid.take_step, batch))
            classifiers = list(grid.classifiers.values())[:_CLASSIFIERS]
            decode = partial(caption_together, model, classifiers, split, search, _IMAGES)
            report(f"{architecture}, decoding", decode)


if __name__ == "__main__":
    main()
