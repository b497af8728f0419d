"""The first paper's comparisons in a real study."""

import json
import re

import pandas as pd
import torch
import transformers as hf
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from capswitch.models.matching.reward_model import RewardModel

from helpers import CPU
from pretrained_models import save_random

TRAINED = ["cider_btw", "nli", "disc_cap", "only_ce", "clip_reward"]


def test_every_kind_of_comparison_gets_a_row_that_names_its_model(study, tmp_path):
    clip = save_random("clip", tmp_path / "clip")
    study.set(
        {
            "finetune.methods": ["wft", "tau_norm", "focal"],
            "comparisons.methods": [*TRAINED, "nucleus"],
            "comparisons.switch_on": ["clip_reward"],
            "comparisons.nli_model": "word_overlap",
            "comparisons.reward_model": str(clip),
            "comparisons.grammar.epochs": 0,
            "comparisons.only_ce.epochs": 1,
            "comparisons.nli.rl_damping": [0.1, 0.5],
            "precision": "float32",
            "report.enabled": True,
        }
    )
    study.run("snakemake", "--cores", "2")
    summary = pd.read_csv(study.results / "summary.csv")
    test = summary[summary["split"] == "test"].set_index("method")
    wanted = [*TRAINED, "nucleus", "tau_norm", "focal", "clip_reward+wft_bp"]
    assert test.loc[wanted, ["cider", "r_at_1"]].notna().all(axis=None)
    assert json.loads(test.loc["nli", "settings"])["nli_model"] == "word_overlap"
    assert len(list(study.results.glob("retrain/*nli*-ce"))) == 1
    assert "reward_model" in test.loc["clip_reward+wft_bp", "settings"]
    table = (study.results / "report" / "tables" / "comparisons.md").read_text()
    assert re.search(r"RL\*\*.*tau-norm.*nucleus.*CIDErBtw.*\*\*CLIP reward\*\*.*BP", table, re.S)
    assert "DiscCap used listener" in table and "CLIP reward used folder:" in table

    # Untuned, the reward's cosine is that of the model itself.
    ours = RewardModel.load(study.results / "aids" / "reward_model", CPU)
    picture = Image.open(min((study.data / "images").glob("train-*")))
    inputs = hf.AutoTokenizer.from_pretrained(clip)("A photo depicts a red square").data
    pixels = AutoImageProcessor.from_pretrained(clip, backend="pil")(picture, return_tensors="pt")
    theirs = hf.CLIPModel.from_pretrained(clip)(torch.tensor([inputs["input_ids"]]), **pixels)
    cosine = ours(["a red square"])[0] @ ours.train_images[0]
    torch.testing.assert_close(cosine / ours.temperature, theirs.logits_per_text[0])
