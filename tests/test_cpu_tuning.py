"""The CPU tuning gives what plain PyTorch gives, and one switch turns all of it off."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from capswitch.core import cpu_tuning
from capswitch.core.cpu_tuning import kernels, packing, products
from capswitch.core.cpu_tuning.frozen import freeze
from capswitch.core.cpu_tuning.kernels import lstm_step, summed_gru_states
from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.cpu_tuning.packing import fixed_weights
from capswitch.decoding.beam import beam_search
from capswitch.models.classifier import Classifier
from capswitch.training.objectives.contrastive import Contrastive
from capswitch.training.objectives.cross_entropy import CrossEntropy

from helpers import SIZES, batches_of, tiny_listener, tiny_model


@pytest.fixture
def tuned_and_plain(monkeypatch):
    """A function that returns `work`'s results with all tuning, even of tiny layers, and none."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: True)
    monkeypatch.setattr(products, "_MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(packing, "_MIN_WEIGHTS", 1)

    def run(work, enabled):
        monkeypatch.setattr(cpu_tuning, "ENABLED", enabled)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            results = work()
        operations = {event.name() for event in profile.profiler.kineto_results.events()}
        tuned = {"mkldnn::_linear_pointwise", "_LayerCall", "_LinearCrossEntropy"} & operations
        assert bool(tuned) == enabled
        return results

    return lambda work: (run(work, enabled=True), run(work, enabled=False))


def loss_and_gradients(model, objective, batch):
    loss = objective(model, batch).loss
    return loss, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("architecture", SIZES)
def test_a_captioner_trains_and_decodes_alike_without_it(split, architecture, tuned_and_plain):
    model, batch = tiny_model(split, architecture), batches_of(split)[0]

    def work():
        beams = beam_search(model, batch.regions, 3, max_steps=4)
        return beams.sentences, beams.log_probs, loss_and_gradients(model, CrossEntropy(), batch)

    assert_close(*tuned_and_plain(work))


def test_a_listener_trains_and_rates_alike_without_it(split, tuned_and_plain):
    listener, batch = tiny_listener(split), batches_of(split)[0]

    def work():
        fits = listener.fits(batch.regions, batch.captions)
        return fits, loss_and_gradients(listener, Contrastive(temperature=0.1), batch)

    assert_close(*tuned_and_plain(work))


def test_a_frozen_model_gives_the_same_without_it(tuned_and_plain):
    def work():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 3))
        freeze(model)
        return model(torch.randn(5, 4))

    assert_close(*tuned_and_plain(work))


def test_the_environment_turns_it_off():
    code = "from capswitch.core import cpu_tuning; print(cpu_tuning.ENABLED)"
    environment = os.environ | {"CAPSWITCH_CPU_TUNING": "0"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed == "False\n"


@pytest.mark.parametrize("shape", [(0,), (1,), (7, 1), (3, 5), (300,)])
def test_the_linear_layer_gives_what_pytorchs_gives_and_follows_its_weights(shape):
    torch.manual_seed(0)
    layer, inputs = Linear(256, 300), torch.randn(*shape, 512)[..., ::2]
    for _ in range(2):
        expected = torch.nn.Linear.forward(layer, inputs)
        with fixed_weights():
            assert layer(inputs).requires_grad
            with torch.no_grad():
                assert_close(layer(inputs), expected)
        with torch.no_grad():
            layer.weight.add_(0.01)
            assert_close(layer(inputs), torch.nn.Linear.forward(layer, inputs))


def test_a_packed_layer_notices_a_change_to_its_weights():
    layer, inputs = Linear(256, 300), torch.randn(8, 256)
    with torch.no_grad(), fixed_weights():
        layer(inputs)
        layer.weight.mul_(2)
        assert_close(layer(inputs), torch.nn.Linear.forward(layer, inputs))


def test_a_layer_that_was_made_in_inference_mode_can_be_packed():
    with torch.inference_mode(), fixed_weights():
        layer, inputs = Linear(256, 300), torch.randn(8, 256)
        assert_close(layer(inputs), torch.nn.Linear.forward(layer, inputs))


@pytest.mark.parametrize("architecture", ["att2in", "updown", "adaatt", "aoa"])
def test_gathered_gradients_are_autograds(split, architecture, monkeypatch):
    model, batch = tiny_model(split, architecture), batches_of(split)[0]
    model.body.words.requires_grad_(architecture != "aoa")
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    loss = CrossEntropy()(model, batch).loss
    monkeypatch.setattr(cpu_tuning, "ENABLED", False)
    expected = torch.autograd.grad(CrossEntropy()(model, batch).loss, weights)
    torch.autograd.grad(loss, model.body.regions.weight, retain_graph=True)
    for _ in range(2):  # neither a part of the graph, nor all of it, leaves anything behind
        assert_close(torch.autograd.grad(loss, weights, retain_graph=True), expected)


def test_the_lstm_step_is_pytorchs():
    lstm = torch.nn.LSTMCell(4, 4)
    inputs, hidden, cell = torch.randn(3, 2, 1, 4)
    actual = [state[:, 0] for state in lstm_step(lstm, [inputs], hidden, cell)]
    assert_close(actual, lstm(inputs[:, 0], (hidden[:, 0], cell[:, 0])))


def test_the_gru_gives_pytorchs_states_and_gradients():
    torch.manual_seed(0)
    gru, lengths = torch.nn.GRU(6, 6, batch_first=True), torch.tensor([3, 1, 7, 3, 5])
    words = torch.randn(5, 8, 6, requires_grad=True)
    mask = torch.arange(8) < lengths[:, None]
    expected = (gru(words)[0] * mask[..., None]).sum(1)
    actual = summed_gru_states(gru, words, lengths)
    assert_close(actual, expected)
    leaves = [words, *gru.parameters()]
    assert_close(
        torch.autograd.grad(actual.square().sum(), leaves),
        torch.autograd.grad(expected.square().sum(), leaves),
    )


def test_the_classifiers_loss_is_pytorchs_even_for_a_hopeless_target():
    torch.manual_seed(0)
    leaves = [torch.randn(*shape, requires_grad=True) for shape in [(6, 4), (9, 4), (9,)]]
    hidden, weight, bias = leaves
    targets, grad_nll = torch.arange(6), torch.randn(6)
    classifier = Classifier(weight, bias - 500 * torch.eye(9)[0])
    expected = torch.nn.functional.cross_entropy(classifier(hidden), targets, reduction="none")
    actual = classifier.nll(hidden, targets)
    assert_close(actual, expected)
    assert_close(
        torch.autograd.grad(actual, leaves, grad_nll, retain_graph=True),
        torch.autograd.grad(expected, leaves, grad_nll),
    )


@pytest.mark.parametrize("cached_values", [1, 150, 10**6])
@torch.no_grad()
def test_additive_attention_in_parts_is_the_plain_one(monkeypatch, cached_values):
    monkeypatch.setattr(kernels, "_CACHED_VALUES", cached_values)
    score, keys, queries = torch.nn.Linear(6, 1), torch.randn(5, 4, 6), torch.randn(5, 3, 6)
    expected = score((keys[:, None] + queries[:, :, None]).tanh())[..., 0]
    assert_close(kernels.additive_scores(score, keys, queries).softmax(-1), expected.softmax(-1))


def test_a_result_is_kept_only_while_weights_are_fixed_and_need_no_gradient():
    weight = torch.ones(2, requires_grad=True)
    with packing.fixed_weights():
        with torch.no_grad():
            kept = packing.computed_once(weight.mul, 2)
            assert packing.computed_once(weight.mul, 2) is kept
            assert packing.computed_once(weight.mul, 3).tolist() == [3, 3]
        assert packing.computed_once(weight.mul, 2).requires_grad
    with torch.no_grad(), packing.fixed_weights():
        weight += 1
        assert packing.computed_once(weight.mul, 2).tolist() == [4, 4]
