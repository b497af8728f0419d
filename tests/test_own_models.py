"""The methods that bring a model of their own: Visual Paraphrase, the VAEs and CapGAN."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from capswitch.core.errors import CapswitchError
from capswitch.core.registry import OBJECTIVES, trained_as
from capswitch.decoding.captions import decoded_texts
from capswitch.decoding.sampling import greedy
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Setup
from capswitch.training.objectives.cvae import gaussian_kl, object_shares
from capswitch.training.objectives.visual_paraphrase import richness

from helpers import (
    CPU,
    batches_of,
    copy_weights,
    example,
    same_weights,
    split_of,
    tiny_model,
    trainer,
)

METHODS = ["visual_paraphrase", "cvae", "gmm_cvae", "cap_gan"]


def objective_of(method, **keys):
    small = {"d_warmup": 3, "d_size": 8} if method == "cap_gan" else {}
    return OBJECTIVES.load(method)(Setup(rl={"max_steps": 6}), **small | keys)


def trained(method, split, folder, epochs, **keys):
    model, objective = tiny_model(split, method), objective_of(method, **keys)
    trainer(
        model, objective, split, folder, epochs=epochs, keep_last=True, validate_every=100
    ).run()
    return model, objective


def test_the_kl_term_is_that_of_torch_distributions():
    mean, log_deviation, prior_mean = torch.randn(3, 7, 5, generator=torch.manual_seed(0))
    theirs = kl_divergence(Normal(mean, log_deviation.exp()), Normal(prior_mean, 0.1)).sum(-1)
    torch.testing.assert_close(gaussian_kl(mean, log_deviation, prior_mean, 0.1), theirs)


@pytest.mark.parametrize("method", ["cvae", "gmm_cvae"])
def test_other_latents_give_other_captions_and_the_same_give_the_same(split, tmp_path, method):
    model, objective = trained(method, split, tmp_path, epochs=30)
    regions = split.regions(range(16))
    sets = decoded_texts(model, objective.draw_set(model, regions, 8, max_steps=8))
    assert sum(len(set(each)) > 1 for each in sets) >= 8
    alike = regions.repeated(3)._replace(latents=torch.zeros(48, 4))
    assert {len(set(each)) for each in decoded_texts(model, greedy(model, alike).grouped(3))} == {1}


def test_the_mixtures_objects_are_the_words_that_depend_on_the_image(split):
    shares = object_shares(split, 4) > 0
    # Four of the animals and places, each in a quarter of the images, and neither 'a' nor 'the'.
    named = shares[~shares.all(1)]
    assert named.sum(0).tolist() == [4] * 4


def test_gradients_reach_the_generator_through_its_one_hot_samples(split):
    model, objective = tiny_model(split, "cap_gan").train(), objective_of("cap_gan")
    batches = batches_of(split)
    objective.prepare(model, batches)
    words, _ = objective.generate(model, batches[0].regions)
    torch.testing.assert_close(words, torch.eye(words.shape[-1])[words.argmax(-1)])
    before = copy_weights(objective.discriminator)
    gradients = torch.autograd.grad(objective(model, batches[0]).loss, [*model.parameters()])
    assert all(each.abs().sum() > 0 for each in gradients)
    assert not same_weights(before, objective.discriminator.state_dict())


def test_the_discriminator_learns_whose_captions_they_are_and_sees_sameness(split):
    objective, batches = objective_of("cap_gan", d_warmup=150, d_lr=0.01), batches_of(split, 16)
    torch.manual_seed(0)
    objective.prepare(None, batches)
    discriminator, batch = objective.discriminator, batches[0]
    images = discriminator.embed_images(batch.regions)
    captions = discriminator.embed_captions(objective._draw_references(batch))
    logits, closeness = discriminator(images, captions)
    assert (logits > discriminator(images.roll(1, 0), captions)[0]).float().mean() > 0.8
    _, same = discriminator(images, captions[:, :1].expand_as(captions))
    assert same[:, 20:].min().item() == pytest.approx(1) and closeness[:, 20:].max() < 1


def test_the_second_caption_depends_on_the_first(split):
    model, regions = tiny_model(split, "visual_paraphrase"), split.regions([0])
    body, batches = model.body, batches_of(split)

    def second_after(image):
        first = batches.captions([image], [[0]])
        drafted = first.padded(body.drafter(regions, first))[:, 0]
        return body(regions._replace(latents=drafted), batches.captions([0], [[1]]))

    assert torch.equal(second_after(0), second_after(0))
    assert not torch.allclose(second_after(0), second_after(5), atol=1e-4)


def test_it_drafts_a_plain_reference_and_then_says_the_richest(split, tmp_path):
    model, _ = trained("visual_paraphrase", split, tmp_path, epochs=25, margin=0.0)
    regions = split.regions(range(16))
    said = [each for (each,) in decoded_texts(model, greedy(model, regions))]
    drafts = model.body.draft_output(model.body.draft(regions)).argmax(-1).tolist()
    assert sum(" is " in each for each in said) >= 12
    assert not any(" is " in model.vocabulary.decode(each) for each in drafts)


def test_richness_is_the_sum_worked_out_by_hand():
    # Only 'b', 'a b' and 'c' are not in both images, so each has the same idf.
    scores = richness([["a", "a b"], ["a", "c"]])
    assert [each.tolist() for each in scores] == [[0, 2 + 4], [0, 2]]


def test_images_with_one_caption_each_give_no_paraphrases(tmp_path):
    lone = split_of([example(0, "a b"), example(1, "c")], torch.ones(2, 1, 3).numpy(), tmp_path)
    with pytest.raises(CapswitchError, match="Give several captions"):
        objective_of("visual_paraphrase").prepare(None, batches_of(lone))


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_ends_as_a_whole_one_and_its_model_opens(split, tmp_path, method):
    whole, _ = trained(method, split, tmp_path / "whole", epochs=2)
    trained(method, split, tmp_path / "halves", epochs=1)
    resumed, _ = trained(method, split, tmp_path / "halves", epochs=2)
    resumed.save(tmp_path / "model", {})
    assert same_weights(whole.state_dict(), Captioner.load(tmp_path / "model", CPU).state_dict())


@pytest.mark.parametrize("method", METHODS)
def test_it_trains_in_bfloat16_as_on_a_gpu(split, tmp_path, monkeypatch, method):
    mixed = torch.autocast("cpu", torch.bfloat16)
    monkeypatch.setattr("capswitch.training.loop.mixed_precision", lambda *_: mixed)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM needs a newer CPU
    model, _ = trained(method, split, tmp_path, epochs=1)
    assert not torch.equal(model.output.weight, tiny_model(split, method).output.weight)


def test_cells_that_differ_only_in_sampling_share_a_model():
    assert trained_as("cvae-spread1e-05-kl_weight0.1-lr0.01") == "cvae-kl_weight0.1-lr0.01"
    assert trained_as("entropy-eta0.1") == "entropy-eta0.1"
