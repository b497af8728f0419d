"""Caption a split plainly, by `contrastive`, and by that with a blank picture or no contrast.

Run it in a study of the `vlm` preset, after `snakemake --until corpus`. It writes a file of
captions for each row, and the references, for `capswitch score`. See docs/results.md.
"""

import argparse
import json
from pathlib import Path

import torch
import yaml
from PIL import Image
from tqdm import tqdm

from capswitch.core.devices import choose_device
from capswitch.data.batches import Regions
from capswitch.data.chat import ChatModel, chat_hub, working_dtype
from capswitch.data.corpus import Corpus
from capswitch.data.features.store import ImageFeatures
from capswitch.data.images import open_image, open_small
from capswitch.decoding.contrastive import DETAILED_PROMPT, OPENING, contrastive
from capswitch.decoding.look_alikes import (
    ENCODER_SIDE,
    LookAlikeEncoder,
    batches_of_groups,
    group_look_alikes,
)
from capswitch.decoding.sampling import greedy
from capswitch.models.foreign.chat import ChatCaptioner

_ROWS = ("plain", "alone", "blank", "contrastive")
_BATCH_SIZE, _MAX_STEPS = 16, 48  # as `capswitch caption` has them on a CPU


class Rows:
    """Each method captions a batch of whole groups, given as image tokens and the groups' sizes."""

    def __init__(self, params: dict, device: torch.device) -> None:
        dtype = working_dtype(device, "auto")
        self.chat = ChatModel(chat_hub(params["base"]), dtype, params["chat"]["image_size"])
        self.chat.model.to(device)
        self.model = ChatCaptioner(self.chat, params["prompt"], 0, "auto").eval()
        self.detailed = self.model.with_prompt(DETAILED_PROMPT)
        self.opening = self.model.vocabulary.encode_opening(OPENING)
        self.grey = self.chat.features("", Image.new("RGB", (224, 224), "grey"))

    def regions(self, images: list[ImageFeatures]) -> Regions:
        features, boxes = [image.features for image in images], [image.boxes for image in images]
        return Regions.pad(features, self.chat.model.device, boxes)

    def plain(self, images: list[ImageFeatures], _: list[int]) -> torch.Tensor:
        return greedy(self.model, self.regions(images), max_steps=_MAX_STEPS).sentences.tokens

    def contrastive(self, images: list[ImageFeatures], sizes: list[int]) -> torch.Tensor:
        options = {"max_steps": _MAX_STEPS, "opening": self.opening}
        return contrastive(self.detailed, self.regions(images), sizes, **options).sentences.tokens

    def alone(self, images: list[ImageFeatures], _: list[int]) -> torch.Tensor:
        """The same prompt, opening and rules, with no contrast."""
        return self.contrastive(images, [1] * len(images))

    def blank(self, images: list[ImageFeatures], _: list[int]) -> torch.Tensor:
        """The same decoder, with a grey picture as each picture's only look-alike."""
        pairs = [each for image in images for each in (image, self.grey)]
        return self.contrastive(pairs, [2] * len(images))[::2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder of the pictures")
    parser.add_argument("--out", type=Path, default=Path("look_alikes"))
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    examples = Corpus.load(Path("results/corpus/corpus.json")).split(arguments.split)
    examples = sorted(examples, key=lambda example: example.file)  # as in a folder
    files = [arguments.images / example.file for example in examples]

    encode = LookAlikeEncoder(device)
    groups = group_look_alikes(torch.cat([encode([open_small(f, ENCODER_SIDE)]) for f in files]))
    rows = Rows(yaml.safe_load(Path("params.yaml").read_text()), device)
    captions: dict[str, dict[str, str]] = {name: {} for name in arguments.rows}
    for batch in tqdm(list(batches_of_groups(groups, _BATCH_SIZE))):
        pictures = [picture for group in batch for picture in group]
        ids = [examples[picture].id for picture in pictures]
        images = [rows.chat.features(examples[p].id, open_image(files[p])) for p in pictures]
        for name in arguments.rows:
            tokens = getattr(rows, name)(images, [len(group) for group in batch])[:, 0].tolist()
            captions[name].update(zip(ids, map(rows.model.vocabulary.spell, tokens), strict=True))

    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, by_image in captions.items():
        results = [{"image_id": each.id, "caption": by_image[each.id]} for each in examples]
        (arguments.out / f"{name}.json").write_text(json.dumps(results, indent=0))
    references = [
        {"file": example.file, "caption": text} for example in examples for text in example.captions
    ]
    (arguments.out / "references.json").write_text(json.dumps(references, indent=0))


if __name__ == "__main__":
    main()
