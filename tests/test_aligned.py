"""The retriever and the listener on a pretrained text encoder."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.cross_decomposition import CCA

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import Split
from capswitch.models.matching import aligned
from capswitch.models.matching.aligned import SentenceRetriever, WordListener, canonical_axes
from capswitch.models.matching.retriever import Listener, Retriever
from capswitch.models.matching.text_encoder import TextEncoder
from capswitch.training.objectives.contrastive import pooled_recall

from helpers import CPU, aligned_models, batches_of
from pretrained_models import save_random


def test_without_a_ridge_the_axes_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(aligned, "_RIDGES", (0, 0))
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 7)) @ random.normal(size=(7, 7))
    sides = rows[:, :4], rows[:, 4:]
    ours = canonical_axes(torch.from_numpy(np.cov(rows.T)), 4, 5)
    theirs = CCA(3, tol=1e-14, max_iter=9999).fit_transform(*sides)
    for side, axes, scores in zip(sides, ours, theirs, strict=True):
        agreement = np.corrcoef((side @ axes.numpy()[:, :3]).T, scores.T).diagonal(3)
        assert np.abs(agreement) == pytest.approx(1, abs=1e-4)
        assert not axes[:, 3:].any()


def test_each_finds_its_images_before_any_training_and_needs_no_hub_once_saved(split, tmp_path):
    models = aligned_models(split, tmp_path / "bert")
    shutil.rmtree(tmp_path / "bert")
    for kind, model in zip((Retriever, Listener), models, strict=True):
        own = Split(split.examples, split.store, model.vocabulary, CPU)
        # The tiny encoder knows only one of the four animals.
        assert pooled_recall(model, own)["pooled_r_at_1"] >= 25
        model.save(tmp_path / kind.kind, {})
        loaded = kind.load(tmp_path / kind.kind, CPU)
        assert type(loaded) in (SentenceRetriever, WordListener)
        alone = loaded.embed_captions(loaded.read([["a dog"]], CPU))[0, 0]
        among = model.embed_captions(model.read([["", "a dog", "a red dog on a bed"]], CPU))[0]
        torch.testing.assert_close(alone, among[1], atol=1e-5, rtol=0)
        assert among.isfinite().all()


def test_the_maps_do_not_depend_on_the_batches(split, tmp_path):
    _, listener = aligned_models(split, tmp_path)
    batch = batches_of(split, 16)[0]
    before = listener.all_pairs(batch.regions, batch.captions)
    listener.align(batches_of(split, batch_size=3, seed=1))
    after = listener.all_pairs(batch.regions, batch.captions)
    torch.testing.assert_close(before, after, atol=1e-3, rtol=0)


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
