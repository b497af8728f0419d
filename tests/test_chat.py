"""Chat models as bodies, against their own `generate`."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import ModelCard
from PIL import Image

import capswitch
from capswitch.api.inputs import chat_tokens
from capswitch.config.base_model import is_chat_model
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import ForcedCaptions
from capswitch.data.chat import ChatModel, chat_hub, load_processor
from capswitch.data.features.extraction import store_resumably
from capswitch.data.features.store import FeatureStore, ImageFeatures, as_stored
from capswitch.data.readers.reading import Entry
from capswitch.data.splitting import subset
from capswitch.decoding.beam import beam_search
from capswitch.decoding.sampling import greedy
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.chat import ChatCaptioner, verify
from capswitch.report.card_snippets import chat_snippet

from chat_models import FAMILIES, REFUSED, save_chat_model
from helpers import CPU, code_of_card, command_json, printed_by
from mock_hub import serving

STEPS, PROMPT = 8, "Say it"
NOISE = np.random.default_rng(0).integers(256, size=(5, 3, 4, 3), dtype=np.uint8)
PICTURES = [Image.fromarray(each).resize((40, 16 + 16 * (n % 2))) for n, each in enumerate(NOISE)]


def generated(folder, pictures, prompt=PROMPT, steps=STEPS):
    """By plain transformers."""
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
    processor, said = load_processor(chat_hub(str(folder))), []
    for picture in pictures:
        if getattr(processor, "chat_template", None):
            asked = [{"type": "image", "image": picture}, {"type": "text", "text": prompt}]
            options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
            turns = [{"role": "user", "content": asked}]
            inputs = processor.apply_chat_template(turns, add_generation_prompt=True, **options)
        else:
            inputs = processor(images=picture, text=prompt, return_tensors="pt")
            inputs.pop("labels", None)
        tokens = model.generate(**inputs, max_new_tokens=steps, do_sample=False, num_beams=1)
        answer = tokens[0, inputs["input_ids"].shape[1] :]
        said.append(" ".join(processor.decode(answer, skip_special_tokens=True).split()))
    return said


@pytest.fixture(scope="module", params=FAMILIES)
def adopted(request, tmp_path_factory):
    folder = save_chat_model(request.param, tmp_path_factory.mktemp(request.param))
    verify(chat := ChatModel(chat_hub(str(folder)), torch.float32))
    regions = chat_tokens(chat, PICTURES)
    return folder, ChatCaptioner(chat, PROMPT, regions.features.shape[-1], "float32"), regions


def spelt(model, regions, classifier=None, steps=STEPS):
    decoded = greedy(model, regions, classifier=classifier, max_steps=steps)
    return [model.vocabulary.spell(each) for each in decoded.sentences.tokens[:, 0].tolist()]


def test_greedy_captions_equal_generates_for_any_prompt(adopted):
    folder, model, regions = adopted
    assert spelt(model, regions) == generated(folder, PICTURES)
    assert len(set(spelt(model, regions))) > 1
    assert spelt(model.with_prompt("the red dog ?"), regions) == generated(
        folder, PICTURES, "the red dog ?"
    )


@torch.no_grad()
def test_a_beams_scores_are_those_of_teacher_forcing(adopted):
    _, model, regions = adopted
    beams = beam_search(model, regions, 3, beam_size=4, max_steps=STEPS)
    captions = ForcedCaptions.of(beams.sentences, model.vocabulary.start, CPU)
    log_probs = model.classifier(model.body(regions, captions)).log_softmax(-1)
    sums = captions.total(log_probs.gather(1, captions.targets[:, None])[:, 0])
    torch.testing.assert_close(beams.log_probs, sums, atol=1e-3, rtol=0)


def test_the_exported_model_says_what_the_switch_says(adopted, tmp_path):
    _, model, regions = adopted
    before, (weight, bias) = spelt(model, regions), model.classifier.copy()
    switch = Classifier(weight * torch.linspace(0.2, 2, len(weight))[:, None], bias)
    model.save_with(switch, tmp_path, {})
    assert generated(tmp_path / "transformers", PICTURES) == spelt(model, regions, switch) != before
    assert spelt(Captioner.load(tmp_path, CPU), regions) == before


def test_the_cards_code_says_what_the_model_says(adopted, tmp_path):
    folder, model, regions = adopted
    if "qwen" in folder.name and not find_spec("torchvision"):
        pytest.skip("plain transformers needs torchvision for Qwen's processors")
    model.save(tmp_path, {})
    PICTURES[0].save(tmp_path / "transformers" / "picture.jpg", "PNG")
    code = chat_snippet(PROMPT, STEPS, has_template=model.chat.has_template)
    assert printed_by(code, tmp_path / "transformers") == spelt(model, regions)[:1]


@pytest.mark.parametrize("cause", REFUSED)
def test_a_model_that_the_switch_does_not_fit_is_refused_by_name(tmp_path, cause):
    folder = save_chat_model(cause, tmp_path / "model")
    with pytest.raises(CapswitchError, match=cause):
        verify(ChatModel(chat_hub(str(folder)), torch.float32))


def test_a_model_with_code_of_its_own_is_refused_from_its_small_files(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mine", "auto_map": {}}')
    with pytest.raises(CapswitchError, match="needs code of its own"):
        is_chat_model(str(tmp_path))


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "hf auth login"), (403, "gated"), (404, "Correct its name")]
)
def test_a_gated_or_missing_model_is_refused_with_its_remedy(tmp_path, monkeypatch, status, remedy):
    with serving(tmp_path, monkeypatch) as hub:
        hub.publish("someone/something", tmp_path)
        hub.refused = {"config.json": status}
        with pytest.raises(CapswitchError, match=f"answers {status}.*{remedy}"):
            is_chat_model("someone/something")


def test_rows_are_stored_in_16_bits_and_after_a_stop_only_the_rest_is_computed(tmp_path):
    rows, asked = {str(n): torch.randn(n, 3).bfloat16() for n in range(1, 7)}, []

    def compute(ids):
        asked.extend(ids)
        if asked == list("1234"):
            raise KeyboardInterrupt
        return (ImageFeatures(n, as_stored(rows[n]), np.zeros((int(n), 4), "f4")) for n in ids)

    with pytest.raises(KeyboardInterrupt):
        store_resumably(list(rows), compute, tmp_path / "a.h5", {}, 2, 0, "")
    store_resumably(list(rows), compute, tmp_path / "a.h5", {}, 2, 0, "")
    store = FeatureStore(tmp_path / "a.h5")
    assert (asked, store.features.dtype) == (list("12343456"), np.float16)
    assert all(np.allclose(store.read(n), rows[n].float(), atol=1e-7, rtol=0) for n in rows)


def test_a_subset_is_seeded_and_holds_every_smaller_one():
    entries = [Entry(str(n), [], ("train", "test")[n % 2], str(n)) for n in range(60)]

    def drawn(count, seed=0):
        return {entry.id for entry in subset(entries, {"train": count}, seed)}

    assert len(drawn(5)) == 35
    assert drawn(5) < drawn(9) != drawn(9, seed=1)


def test_a_study_switches_a_chat_model_and_another_grid_runs_no_body(study, tmp_path, capsys):
    folder = save_chat_model("llava", tmp_path / "llava")
    study.set({"base": str(folder), "prompt": "Say {it}", "chat.rival_prompt": "the red dog"})
    study.set({"decode.decoder": "greedy", "decode.max_steps": STEPS, "data.subset.train": 20})
    study.set({"finetune.lr": [0.05], "report.enabled": True, "classifier_gigabytes": 1e-9})
    study.set({"rerank.enabled": True, "listener.epochs": 1})
    study.run("snakemake")
    tested = {row["method"] for row in study.summary() if row["split"] == "test"}
    assert tested == {"rl", "prompted", "sft", "wft", "wft_bp", "reranked"}
    tuned = (study.results / "finetune/pretrained-seed0/sft-lr0.05.safetensors").read_bytes()

    export = shutil.copytree(study.results / "export" / "pretrained-seed0", tmp_path / "export")
    ours = capswitch.load(export)
    assert ours.caption(PICTURES, 0) == generated(folder, PICTURES, "Say {it}")
    assert ours.caption(PICTURES, 1) == generated(export / "transformers", PICTURES, "Say {it}")
    assert ours.caption(PICTURES, 0) != ours.caption(PICTURES, 1)
    with pytest.MonkeyPatch.context() as patch, serving(tmp_path / "cache", patch) as hub:
        hub.publish("someone/switched", export)
        assert capswitch.load("someone/switched").caption(PICTURES) == ours.caption(PICTURES)
    plain = export / "transformers"
    PICTURES[0].save(plain / "picture.jpg", "PNG")
    assert printed_by(code_of_card(plain), plain) == ours.caption(PICTURES[0])
    card = ModelCard.load(plain / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == (
        "transformers",
        "image-text-to-text",
    )
    assert card.data.base_model is None and str(tmp_path) not in card.content
    photos = sorted((study.data / "images").glob("test-*"))
    decoded = study.results / "decode_test" / "pretrained-seed0"
    for name, options in (
        ("prompted", ["--detail=0", "--prompt=the red dog"]),
        ("reranked", ["--method=reranked"]),
    ):
        said = command_json(capsys, "caption", export, *photos, *options)
        expected = json.loads(next(decoded.glob(f"{name}*.json")).read_text())
        words = [
            [n["caption"].lower().replace(".", "").replace("?", "").split() for n in each]
            for each in (said, expected)
        ]
        assert words[0] == words[1]

    study.set({"finetune.lr": [0.05, 0.01], "classifier_gigabytes": 4})
    with study.watching() as worked:
        study.run("snakemake", "--until", "finetune")
    assert worked == {"finetune"}
    assert (
        study.results / "finetune/pretrained-seed0/sft-lr0.05.safetensors"
    ).read_bytes() == tuned


@pytest.mark.full
def test_rl_trains_a_chat_models_last_layer_and_nothing_else(study, tmp_path):
    folder = save_chat_model("gemma3", tmp_path / "gemma3")  # whose last layer is tied
    study.set({"base": str(folder), "prompt": PROMPT, "chat.head_rl": True, "rl.lr": 0.05})
    study.set({"rl.epochs": 8})  # until the greedy caption changes too
    study.set({"decode.decoder": "greedy", "decode.max_steps": STEPS, "report.enabled": True})
    study.run("dvc", "repro")
    cider = {row["method"]: float(row["cider"]) for row in study.summary() if row["split"] == "val"}
    assert cider["rl"] > cider["ce"]
    came, trained = (
        Captioner.load(study.results / stage / "pretrained-seed0", CPU).chat.model.state_dict()
        for stage in ("ce", "rl")
    )
    assert [key for key in came if not torch.equal(came[key], trained[key])] == ["lm_head.weight"]
