"""Hugging Face captioners as bodies, against their own `generate`."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

import capswitch
from capswitch.api.settings import parse_settings
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import Regions
from capswitch.data.features.captioner_backbone import (
    CaptionerBackbone,
    captioner_hub,
    load_transformers_captioner,
)
from capswitch.decoding.beam import beam_search
from capswitch.decoding.decoder_state import DecoderState
from capswitch.decoding.sampling import greedy
from capswitch.models.captioner import Captioner
from capswitch.models.foreign.hugging_face import from_hugging_face, save_hugging_face
from capswitch.report.card_snippets import captioner_snippet
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import Weighted

from helpers import CPU, batches_of, code_of_card, example, printed_by, split_of
from pretrained_models import CAPTIONERS, START, save_random

STEPS = 8
NOISE = np.random.default_rng(0).integers(256, size=(6, 3, 4, 3), dtype=np.uint8)
PICTURES = [Image.fromarray(each).resize((40, 30)) for each in NOISE]


def generated(folder, pictures, steps=STEPS):
    """By plain transformers."""
    kind = getattr(hf, hf.AutoConfig.from_pretrained(folder).architectures[0])
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    inputs = AutoImageProcessor.from_pretrained(folder, backend="pil")(
        pictures, return_tensors="pt"
    )
    if kind is hf.GitForCausalLM:
        inputs["input_ids"] = torch.full((len(pictures), 1), START)
    tokens = model.eval().generate(**inputs, max_new_tokens=steps, do_sample=False, num_beams=1)
    return hf.AutoTokenizer.from_pretrained(folder).batch_decode(tokens, skip_special_tokens=True)


@pytest.fixture(scope="module", params=CAPTIONERS)
def adopted(request, tmp_path_factory):
    folder = save_random(request.param, tmp_path_factory.mktemp(request.param))
    backbone = CaptionerBackbone(str(folder), None, 1, CPU, "auto")
    features = list(backbone([*map(backbone.prepare, PICTURES)]).numpy())
    ours = tmp_path_factory.mktemp("ours")
    from_hugging_face(captioner_hub(str(folder), None), 12).save(ours, {})
    examples = [example(n, "a red square", "the blueish dogs on a bed") for n in range(6)]
    model, split = Captioner.load(ours, CPU), split_of(examples, features, ours)
    split.vocabulary = model.vocabulary
    return folder, model, split, Regions.pad(features, CPU)


def spelt(model, regions, classifier=None):
    decoded = greedy(model, regions, classifier=classifier, max_steps=STEPS)
    return [model.vocabulary.spell(each) for each in decoded.sentences.tokens[:, 0].tolist()]


def test_greedy_captions_equal_generates(adopted):
    folder, model, _, regions = adopted
    assert spelt(model, regions) == generated(folder, PICTURES)
    assert len(set(spelt(model, regions))) > 1


def test_the_exported_model_says_what_the_switch_says(adopted, tmp_path):
    folder, model, split, regions = adopted
    before, cell = spelt(model, regions), Weighted(0.02, 0.1)
    tuned = Grid(model, {"": cell}).train(batches_of(split), epochs=5)[""]
    switch = cell.methods(tuned, model.classifier)["wft_bp"]
    hub = captioner_hub(str(folder), None)
    save_hugging_face(hub, switch, tmp_path)
    assert generated(tmp_path, PICTURES) == spelt(model, regions, switch) != before
    PICTURES[0].save(tmp_path / "picture.jpg", "PNG")
    assert printed_by(captioner_snippet(STEPS), tmp_path) == spelt(model, regions, switch)[:1]
    assert spelt(model, regions) == before
    old, new = (
        load_transformers_captioner(each).state_dict()
        for each in (hub, captioner_hub(str(tmp_path), None))
    )
    changed = [key for key in old if not torch.equal(old[key], new[key])]
    assert changed and not any("embeddings" in key or "wte" in key for key in changed)


@torch.no_grad()
def test_steps_equal_teacher_forcing_and_a_beams_scores(adopted):
    _, model, split, regions = adopted
    batch = batches_of(split)[0]
    state, steps = DecoderState(model, batch.regions, None, width=3), []
    for tokens in batch.captions.inputs.unbind(-1):
        state.tokens = tokens
        steps.append(state.advance())
    stepwise = torch.stack(steps, 2).flatten(0, 2)[batch.captions.positions]
    forced = model.classifier(model.body(batch.regions, batch.captions))
    torch.testing.assert_close(stepwise, forced, atol=1e-4, rtol=0)
    beams = beam_search(model, regions, beam_size=3, max_steps=STEPS, suppress_unknown=False)
    captions = batch.captions.of(beams.sentences, START, CPU)
    log_probs = model.classifier(model.body(regions, captions)).log_softmax(-1)
    sums = captions.total(log_probs.gather(1, captions.targets[:, None])[:, 0])
    torch.testing.assert_close(beams.log_probs, sums, atol=1e-3, rtol=0)


def test_metrics_get_words_and_training_cuts_at_words(adopted):
    words = adopted[1].vocabulary
    pieces = words.encode("the blueish dogs on a bed", 3)
    assert len(pieces) == 5
    assert words.decode([*pieces, words.ids["."], words.end, 5]) == "the blueish dogs"


def test_another_kind_of_model_is_refused_and_a_hub_name_is_no_path(tmp_path):
    with pytest.raises(CapswitchError, match=r"base: .* BLIP, GIT .* of the type 'clip'"):
        load_transformers_captioner(captioner_hub(str(save_random("clip", tmp_path)), None))
    assert parse_settings(["base=microsoft/git-base"]) == {"base": "microsoft/git-base"}


def test_a_study_switches_one_and_exports_it(study, tmp_path):
    folder = save_random("blip", tmp_path / "blip")
    study.set({"base": str(folder), "decode.decoder": "greedy", "decode.max_steps": STEPS})
    study.set({"finetune.lr": [0.05], "retriever.epochs": 0, "report.enabled": True})
    study.run("snakemake")
    rows = {(row["model"], row["method"]) for row in study.summary()}
    assert rows == {("pretrained", method) for method in ("rl", "sft", "wft", "wft_bp")}
    counted = (study.results / "diagnosis" / "pretrained-seed0" / "word_counts.json").read_text()
    assert "##" not in counted
    export, pictures = study.results / "export" / "pretrained-seed0", PICTURES[:4]
    ours = capswitch.load(export)
    assert ours.caption(pictures, 0) == generated(folder, pictures)
    assert ours.caption(pictures, 1) == generated(export / "transformers", pictures)
    assert ours.caption(pictures, 0) != ours.caption(pictures, 1)
    plain = export / "transformers"
    pictures[0].save(plain / "picture.jpg", "PNG")
    assert printed_by(code_of_card(plain), plain) == ours.caption(pictures[0])


@torch.no_grad()
def test_a_wider_beam_keeps_no_second_copy_of_the_images_keys(adopted):
    folder, model, _, regions = adopted
    state = DecoderState(model, regions, None, width=1)
    state.advance()
    state.reorder(torch.zeros(len(PICTURES), 7, dtype=torch.long))
    widths = [tensor.shape[1] for tensor in state.body_state[:4]]
    assert widths == ([7] * 4 if "git" in folder.name else [7, 7, 1, 1])
