"""The README.md of an exported model, in the form that the Hugging Face Hub shows."""

import json
from collections.abc import Mapping
from typing import Any

from capswitch.report.formats import Cell, Table, markdown
from capswitch.report.names import model_name, plain_method_name
from capswitch.switch.bundle import Manifest

_PLAIN_USE = (
    "Plain `transformers` loads the folder `transformers/`, which has the default method's last "
    "layer. A chat model should be given the prompt below."
)


def model_card(
    manifest: Manifest, facts: Mapping[str, Any], lineage: Mapping[str, Any], method: str | None
) -> str:
    """`lineage` has the parameters by dotted key. `method` trained the model in place of RL."""
    model = model_name(lineage["model"])
    training = (
        "came trained" + ", and its last layer was trained by RL" * ("rl.lr" in lineage)
        if "base" in lineage
        else f"was trained with cross-entropy, and then with {plain_method_name(method or 'rl')}"
    )
    switch = (
        "Its last layer was then fine-tuned (Honda, Watanabe and Matsumoto, WACV 2023), so that it "
        "can switch from generic captions, at `--detail 0`, to discriminative ones."
    )
    rows = [
        (f"{name}, the default" if name == manifest.default else name, json.dumps(settings))
        for name, settings in manifest.methods.items()
    ]
    chosen = _table(("Method", "Setting"), rows, "Each was chosen on the validation split.")
    described = {
        **facts,
        "Seed": lineage["seed"],
        "Decoder": f"{manifest.decoder} {manifest.decode}",
    }
    generated = " Its pictures and captions were generated, so it is of no use on photographs."
    parts = [
        "---\nlibrary_name: capswitch\npipeline_tag: image-to-text\ntags: [image-captioning]\n---",
        f"# {model} image captioner",
        f"This model {training}. {switch * bool(rows)}".strip(),
        "```sh\ncapswitch caption THIS_FOLDER picture.jpg\n```",
        *[_PLAIN_USE] * (lineage["model"] == "pretrained"),
        *[f"## Methods\n\nChoose one with `--method`.\n\n{chosen}"] * bool(rows),
        f"## Data and settings\n\n{_table(('What', 'Value'), described.items())}",
        "`record.json` has every parameter. The study's `results/summary.csv` has the scores.",
        "## Limits",
        "A caption can name things that are not in the picture, and rarer words are more often "
        "wrong. The model repeats the biases of its training captions, and their licence may bind "
        f"it.{generated * ('data.scenes.train' in lineage)}",
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _table(headings: tuple[str, str], rows: Any, note: str = "") -> str:
    cells = [[Cell(str(text)) for text in row] for row in rows]
    return markdown(Table("", note, headings, cells, labels=2))
