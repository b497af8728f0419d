"""The retriever and the listener on a pretrained text encoder."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.cross_decomposition import CCA

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import Split
from capswitch.models.matching import cca_towers
from capswitch.models.matching.cca_towers import BagOfWordsTower, SentenceTower, canonical_axes
from capswitch.models.matching.retriever import Listener, Retriever
from capswitch.models.matching.reward_model import ListenerText
from capswitch.models.matching.text_encoder import TextEncoder
from capswitch.training.objectives.contrastive import pooled_recall

from helpers import CPU, aligned_models, batches_of, tiny_listener
from pretrained_models import save_random


def test_without_a_ridge_the_axes_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(cca_towers, "_IMAGE_RIDGE", 0)
    monkeypatch.setattr(cca_towers, "_TEXT_RIDGE", 0)
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 7)) @ random.normal(size=(7, 7))
    sides = rows[:, :4], rows[:, 4:]
    all_axes = canonical_axes(torch.from_numpy(np.cov(rows.T)), 4, 5)
    expected = CCA(3, tol=1e-14, max_iter=9999).fit_transform(*sides)
    for side, axes, scores in zip(sides, all_axes, expected, strict=True):
        agreement = np.corrcoef((side @ axes.numpy()[:, :3]).T, scores.T).diagonal(3)
        assert np.abs(agreement) == pytest.approx(1, abs=1e-4)
        assert not axes[:, 3:].any()


def test_each_finds_its_images_before_any_training_and_needs_no_hub_once_saved(split, tmp_path):
    models = aligned_models(split, tmp_path / "bert")
    shutil.rmtree(tmp_path / "bert")
    towers = {Retriever: SentenceTower, Listener: BagOfWordsTower}
    for kind, model in zip(towers, models, strict=True):
        tokenized = Split(split.examples, split.store, model.vocabulary, CPU)
        # The tiny encoder knows only one of the four animals.
        assert pooled_recall(model, tokenized)["pooled_r_at_1"] >= 25
        model.save(tmp_path / kind.kind, {})
        loaded = kind.load(tmp_path / kind.kind, CPU)
        assert type(loaded.towers.text) is towers[kind]
        alone = loaded.embed_captions(loaded.tokenize([["a dog"]], CPU))[0, 0]
        among = model.embed_captions(model.tokenize([["", "a dog", "a red dog on a bed"]], CPU))[0]
        torch.testing.assert_close(alone, among[1], atol=1e-5, rtol=0)
        assert among.isfinite().all()


def test_the_maps_do_not_depend_on_the_batches(split, tmp_path):
    _, listener = aligned_models(split, tmp_path)
    batch = batches_of(split, 16)[0]
    before = listener.all_pairs(batch.regions, batch.captions)
    listener.align(batches_of(split, batch_size=3, seed=1))
    after = listener.all_pairs(batch.regions, batch.captions)
    torch.testing.assert_close(before, after, atol=1e-3, rtol=0)


def projection_keys(name):
    layers = ["0.weight", "0.bias", "2.weight", "2.bias", "5.weight"]
    return [f"{name}.centre", f"{name}.axes", *(f"{name}.correction.{key}" for key in layers)]


def test_the_towers_keep_the_keys_and_the_order_of_stored_weights(split, tmp_path):
    retriever, listener = aligned_models(split, tmp_path)
    images, captions = projection_keys("images"), projection_keys("captions")
    assert list(retriever.state_dict()) == [*images, *captions]
    assert list(listener.state_dict()) == ["rivals", *images, *captions, "words.weight"]
    pooled = ["region.weight", "region.bias", "image.weight", "image.bias"]
    gru = [f"reader.{key}_l0" for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    assert list(tiny_listener(split).state_dict()) == ["rivals", *pooled, "words.weight", *gru]


@pytest.mark.parametrize("text_size", [None, 5])
def test_a_reward_model_embeds_as_the_listener_whose_weights_it_takes(split, text_size):
    sizes = {"feature_size": 8, "hidden_size": 6, "dropout": 0.5, "text_size": text_size}
    listener = Listener(split.vocabulary, **sizes, temperature=0.1, rivals=0).eval()
    for tensor in listener.state_dict().values():
        tensor.normal_()
    text = ListenerText(split.vocabulary, **sizes).eval()
    weights = listener.state_dict(prefix="reader.")
    text.load_state_dict({key: weights[key] for key in text.state_dict()})
    expected = listener.embed_captions(listener.tokenize([["a dog"], ["the cat outside"]], CPU))[
        :, 0
    ]
    assert torch.equal(text(["a dog", "the cat outside"], CPU)[1], expected)


def test_a_model_of_the_judges_kind_is_refused(tmp_path):
    with pytest.raises(CapswitchError, match=r"listener.text_encoder: .*trained with images"):
        TextEncoder(str(save_random("clip", tmp_path)), "listener.text_encoder")


def test_a_study_takes_text_encoders_and_trains_no_captioner_again(study, tmp_path):
    encoder = str(save_random("bert", tmp_path / "bert"))
    study.set({"retriever.text_encoder": encoder, "listener.text_encoder": encoder})
    study.set({"rerank.enabled": True, "listener.epochs": 1})
    with study.watching() as worked:
        study.run("snakemake")
    assert {"retriever", "listener"} <= worked
    assert worked.isdisjoint({"ce", "rl", "finetune", "decode_val"})
    shutil.rmtree(encoder)
    model = capswitch.load(study.results / "export" / "att2in-seed0")
    assert all(model.caption(sorted((study.data / "images").glob("test-*")), method="reranked"))


@pytest.mark.full
def test_the_objectives_that_need_a_listener_take_one_on_a_text_encoder(study, tmp_path):
    methods = ["cider_btw", "disc_cap", "clip_reward"]
    study.set({"listener.text_encoder": str(save_random("bert", tmp_path)), "listener.epochs": 1})
    study.set({"comparisons.methods": methods, "comparisons.reward_model": "listener"})
    study.run("snakemake")
    assert {*methods} < {row["method"] for row in study.summary() if row["split"] == "test"}
