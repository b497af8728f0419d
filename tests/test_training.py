import json
import os
import signal

import numpy as np
import pytest
import torch

from capswitch.core.errors import CapswitchError
from capswitch.core.interrupts import Interrupted
from capswitch.core.tensor_files import read_tensors
from capswitch.data.batches import Batch, Sentences
from capswitch.training.objective import Objective
from capswitch.training.objectives.cross_entropy import (
    CrossEntropy,
    set_frequency_bias,
    smoothed_loss,
    with_sampled_inputs,
)
from capswitch.training.objectives.self_critical import Rollout, SelfCritical
from capswitch.training.optimiser import Adam
from capswitch.training.rewards.cider import CiderReward
from capswitch.training.rewards.reward import Reward

from helpers import (
    MODELS,
    batches_of,
    copy_weights,
    example,
    same_weights,
    schedule_of,
    split_of,
    tiny_model,
    trainer,
    uniform,
)


class Meddler(Objective):
    """Another objective, but `meddle` may change the outcome of its nth step."""

    def __init__(self, inner, nth, meddle):
        self.inner, self.left, self.meddle = inner, nth, meddle

    def prepare(self, model, batches):
        self.inner.prepare(model, batches)

    def __call__(self, model, batch):
        self.left -= 1
        outcome = self.inner(model, batch)
        return self.meddle(outcome) if self.left == 0 else outcome


def terminate(outcome):
    os.kill(os.getpid(), signal.SIGTERM)
    return outcome


def pretrained(split, folder, epochs=15):
    model = tiny_model(split)
    trainer(model, CrossEntropy(), split, folder / "ce", epochs=epochs, validate_every=20).run()
    return model


def test_the_end_token_makes_a_fragment_lose(tmp_path):
    examples = [
        example(0, *["a dog on a bed"] * 2, *["a dog on a bed with a red toy"] * 3),
        example(1, "the cat sleeps"),
        example(2, "two birds fly"),
    ]
    split = split_of(examples, [np.ones((1, 8), np.float32)] * 3, tmp_path)
    whole, fragment = map(split.vocabulary.encode, ("a dog on a bed", "a dog on a bed with a"))
    reward = CiderReward()
    reward.prepare(batches_of(split))
    ended = Sentences.pad([[[*whole, 0], [*fragment, 0]]])
    ((for_whole, for_fragment),) = reward(ended, Batch(0, [0], [], None, None)).tolist()
    assert for_whole > for_fragment
    # Without the end token, the fragment would win.
    unended = reward.cider(Sentences.pad([[whole, fragment]]), Sentences.pad([split.encoded(0)]))
    assert unended[0, 0] < unended[0, 1]
    # It is in the document frequencies too: every image has it, so alone it is worth nothing.
    assert reward(Sentences.pad([[[0]]]), Batch(0, [0], [], None, None)).item() == pytest.approx(0)


def test_rl_starts_at_its_own_rate(split, tmp_path):
    model = tiny_model(split)
    trainer(model, CrossEntropy(), split, tmp_path / "ce", lr=5e-4).run()
    before = copy_weights(model)
    rl = trainer(model, SelfCritical(), split, tmp_path / "rl", lr=5e-5)
    rl.objective.prepare(model, rl.batches)
    assert rl.take_step() == 5e-5
    # A new Adam's first step moves each weight by the rate.
    moved = (model.output.weight - before["output.weight"]).abs().max().item()
    assert moved == pytest.approx(5e-5, rel=0.01)


@pytest.mark.parametrize("architecture", MODELS)
def test_the_greedy_baseline_has_no_dropout(split, architecture):
    model = tiny_model(split, architecture, dropout=0.5).train()
    first, second = (SelfCritical().greedy_captions(model, split.regions(range(16))) for _ in "12")
    assert torch.equal(first.tokens, second.tokens)
    assert model.training


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize(
    "objective", [SelfCritical, lambda: CrossEntropy(sampling_increase=0.2, sampling_every=1)]
)
def test_a_repeat_and_an_interrupted_run_give_equal_weights(
    split, tmp_path, architecture, objective
):
    def run(name, objective):
        model = tiny_model(split, architecture, dropout=0.3)
        start = copy_weights(model)
        torch.manual_seed(hash(name))  # what came before must not matter
        progress = trainer(model, objective, split, tmp_path / name, log_every=4).run()
        last, _ = read_tensors(tmp_path / name / "checkpoint.safetensors", "checkpoint")
        assert not torch.equal(last["model/output.weight"], start["output.weight"])
        return last | copy_weights(model), progress

    weights, progress = run("first", objective())
    assert same_weights(run("second", objective())[0], weights)
    with pytest.raises(Interrupted):
        run("stopped", Meddler(objective(), 6, terminate))
    counted = Meddler(objective(), 0, None)
    resumed_weights, resumed_progress = run("stopped", counted)
    assert counted.left == -2
    assert same_weights(resumed_weights, weights)
    assert resumed_progress == progress


def test_a_collapse_is_flagged_and_the_best_weights_are_kept(split, tmp_path, capsys):
    model = pretrained(split, tmp_path, epochs=40)
    before = copy_weights(model)
    progress = trainer(model, SelfCritical(), split, tmp_path / "rl", lr=100 * 0.01).run()
    curve = json.loads((tmp_path / "rl" / "curve.json").read_text())
    assert curve["points"][0]["step"] == 0
    assert curve["points"][0]["val_cider"] > 100
    assert "fell from" in curve["warnings"][0]
    assert "rate may be too high" in capsys.readouterr().err
    assert progress.best_step == 0
    assert same_weights(model.state_dict(), before)


@pytest.mark.parametrize("baseline", ["greedy", "leave_one_out"])
def test_rl_logs_three_values_and_raises_the_reward(split, tmp_path, baseline):
    model = pretrained(split, tmp_path, epochs=15)
    objective = SelfCritical(baseline=baseline, samples=10, max_steps=10)
    points = trainer(model, objective, split, tmp_path / "rl", lr=0.003, epochs=20).run().curve[1:]
    for point in points:
        assert point["reward"] >= 0
        assert point["advantage"] == pytest.approx(point["reward"] - point["baseline"], abs=1e-5)
    rewards = [point["reward"] for point in points]
    assert sum(rewards[-8:]) > 1.05 * sum(rewards[:8])


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(split, tmp_path):
    poisoned = Meddler(CrossEntropy(), 6, lambda it: it._replace(loss=it.loss * torch.nan))
    run = trainer(tiny_model(split), poisoned, split, tmp_path, log_every=50)
    run.save_every_seconds = 0
    with pytest.raises(CapswitchError, match=r"not finite by step 6.*checkpoint\.safetensors"):
        run.run()
    tensors, progress = read_tensors(tmp_path / "checkpoint.safetensors", "checkpoint")
    assert progress["step"] == 5
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_the_leave_one_out_baseline_is_the_mean_of_the_others(split, monkeypatch):
    class Fixed(Reward):
        def prepare(self, batches): ...

        def __call__(self, samples, batch):
            return torch.tensor([1.0, 2.0, 6.0]).expand(4, -1)

    seen = []
    monkeypatch.setattr(Rollout, "loss", lambda *a: seen.append(a))
    SelfCritical(Fixed(), baseline="leave_one_out", samples=3)(
        tiny_model(split), batches_of(split)[0]
    )
    assert seen[0][-1][0].tolist() == [-3.0, -1.5, 4.5]


def test_the_policy_loss_is_divided_by_the_batchs_tokens(split):
    model = uniform(tiny_model(split))
    drawn = Sentences.pad([[[3, 0], [1, 2, 4, 0]]])
    loss = Rollout.of(model, split.regions([0]), drawn).loss(torch.tensor([[3.0, -1.0]]))
    assert loss.item() == pytest.approx((3 * 2 - 1 * 4) / 6 * np.log(len(split.vocabulary)))


@pytest.mark.parametrize("architecture", ["att2in", "transformer"])
@pytest.mark.parametrize(
    "objective", [SelfCritical(), CrossEntropy(sampling_increase=0.2, sampling_every=1)]
)
def test_mixed_precision_leaves_no_weight_without_a_gradient(split, architecture, objective):
    model = tiny_model(split, architecture, dropout=0.1).train()
    objective.prepare(model, batches_of(split))
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective(model, batches_of(split)[5]).loss
    assert loss.dtype == torch.float32
    assert all(each.isfinite().all() for each in torch.autograd.grad(loss, [*model.parameters()]))


def test_label_smoothing_is_the_kl_divergence_from_the_smoothed_target():
    logits, targets = torch.randn(6, 5), torch.tensor([0, 1, 2, 3, 4, 0])
    smoothed = torch.full((6, 5), 0.05).scatter(1, targets[:, None], 0.8)
    expected = torch.nn.functional.kl_div(logits.log_softmax(-1), smoothed, reduction="batchmean")
    assert smoothed_loss(logits, targets, 0.2).item() == pytest.approx(expected.item(), abs=1e-5)


def test_scheduled_sampling_replaces_its_share_of_inputs_and_no_target(split):
    model, batch = tiny_model(split), batches_of(split, 16, 50)[0]
    with torch.no_grad():
        model.output.bias[-1] = 50
    mixed = with_sampled_inputs(model, batch, 0.25)
    last = len(split.vocabulary) - 1
    others = batch.captions.inputs[..., 1:] != last
    assert (mixed.inputs[..., 1:][others] == last).float().mean() == pytest.approx(0.25, abs=0.03)
    assert not mixed.inputs[..., 0].any()
    assert mixed.targets is batch.captions.targets
    shares = [
        CrossEntropy(sampling_increase=0.05).sampling_share(epoch) for epoch in (4, 5, 29, 40)
    ]
    assert shares == pytest.approx([0, 0.05, 0.25, 0.25])


def test_schedules_follow_their_formulas():
    assert schedule_of(5e-4, "step").rate(0, 7, []) == pytest.approx(5e-4 * 0.8**2)
    for step in (1, 500, 20_000, 90_000):
        noam = 512**-0.5 * min(step**-0.5, step * 20_000**-1.5)
        assert schedule_of(3.125e-4, "noam").rate(step - 1, 0, []) == pytest.approx(noam)
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", 0.5, 3, threshold=0)
    plateau = schedule_of(1.0, "plateau", decay=0.5)
    scores = []
    for score in np.random.default_rng(0).random(40).tolist():
        scores.append(score)
        theirs.step(score)
        assert plateau.rate(0, 0, scores) == optimiser.param_groups[0]["lr"]


def test_adam_equals_pytorchs_with_clipping_by_value():
    ours, theirs = (torch.linspace(-1, 1, 9).requires_grad_() for _ in "12")
    adam, reference = (
        Adam([ours], clip=0.1, beta2=0.98),
        torch.optim.Adam([theirs], 0.01, (0.9, 0.98)),
    )
    for step in range(5):
        adam.apply([3 * step * ours.detach() ** 2], 0.01)
        reference.zero_grad()
        (step * theirs**3).sum().backward()
        torch.nn.utils.clip_grad_value_([theirs], 0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_a_frequency_bias_alone_predicts_each_words_share(split):
    model = tiny_model(split)
    set_frequency_bias(model, split)
    words = [word for each in split.examples for word in " . ".join([*each.tokenized, ""]).split()]
    shares = model.output.bias.softmax(0)
    assert shares[0].item() == pytest.approx(words.count(".") / len(words))
    assert shares[split.vocabulary.ids["dog"]].item() == pytest.approx(12 / len(words))
