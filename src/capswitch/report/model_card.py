"""The README.md of an exported model, in the form that the Hugging Face Hub shows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from capswitch.report.formats import Cell, Table, markdown, markdown_list
from capswitch.report.names import model_name, plain_method_name
from capswitch.switch.bundle import Manifest

_TRANSFORMERS_NOTE = (
    "Plain `transformers` loads the folder `transformers/`, which has the default method's last "
    "layer. A chat model should be given the prompt below."
)
_SWITCH_NOTE = (
    "Its last layer was then fine-tuned (Honda, Watanabe and Matsumoto, WACV 2023), so that it "
    "can switch from generic captions, at `--detail 0`, to discriminative ones."
)


def model_card(
    manifest: Manifest,
    facts: Mapping[str, Any],
    lineage: Mapping[str, Any],
    method: str | None,
    cautions: Sequence[str],
) -> str:
    """Return the card as Markdown.

    `facts` are rows for its table, and `lineage` has the parameters by dotted key. `method`
    trained the model in place of RL.
    """
    introduction = f"This model {_how_trained(lineage, method)}."
    if manifest.methods:
        introduction += f" {_SWITCH_NOTE}"
    parts = [
        "---\nlibrary_name: capswitch\npipeline_tag: image-to-text\ntags: [image-captioning]\n---",
        f"# {model_name(lineage['model'])} image captioner",
        introduction,
        "```sh\ncapswitch caption THIS_FOLDER picture.jpg\n```",
    ]
    if lineage["model"] == "pretrained":
        parts.append(_TRANSFORMERS_NOTE)
    if cautions:
        parts += ["## Cautions", markdown_list(cautions)]
    if manifest.methods:
        parts += ["## Methods", "Choose one with `--method`.", _methods_table(manifest)]
    facts_and_settings = {
        **facts,
        "Seed": lineage["seed"],
        "Decoder": f"{manifest.decoder} {manifest.decode}",
    }
    parts += [
        "## Data and settings",
        _table(("What", "Value"), facts_and_settings.items()),
        "`record.json` has every parameter. The study's `results/summary.csv` has the scores.",
        "## Limits",
        "A caption can name things that are not in the picture, and rarer words are more often "
        "wrong. The model repeats the biases of its training captions, and their licence may bind "
        "it.",
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _how_trained(lineage: Mapping[str, Any], method: str | None) -> str:
    """Return the rest of a sentence that begins 'This model'."""
    if "base" not in lineage:
        return f"was trained with cross-entropy, and then with {plain_method_name(method or 'rl')}"
    if "rl.lr" in lineage:
        return "came trained, and its last layer was trained by RL"
    return "came trained"


def _methods_table(manifest: Manifest) -> str:
    """Return a Markdown table of the exported methods and their settings."""
    rows = [
        (f"{name}, the default" if name == manifest.default else name, json.dumps(settings))
        for name, settings in manifest.methods.items()
    ]
    return _table(("Method", "Setting"), rows, "Each was chosen on the validation split.")


def _table(headings: tuple[str, str], rows: Any, note: str = "") -> str:
    """Return a Markdown table of pairs of values."""
    cells = [[Cell(str(text)) for text in row] for row in rows]
    return markdown(Table("", note, headings, cells, labels=2))
