"""The second paper's method, and the three objectives that it is compared with."""

from itertools import product

import numpy as np
import pytest
import torch

from capswitch.data.batches import Batch, Sentences
from capswitch.training.objective import Setup
from capswitch.training.objectives.exploration import CountBonus, Entropy, WeightedReward
from capswitch.training.objectives.partial_off_policy import PartialOffPolicy
from capswitch.training.objectives.self_critical import Rollout, SelfCritical
from capswitch.training.rewards.cider import CiderReward, MaxCider

from helpers import (
    MODELS,
    batches_of,
    example,
    same_weights,
    split_of,
    tiny_model,
    trained_weights,
    trainer,
    uniform,
)

RL = {"max_steps": 6, "baseline": "leave_one_out"}


@pytest.mark.parametrize("architecture", MODELS)
def test_at_epsilon_0_training_equals_scst_weight_for_weight(split, tmp_path, architecture):
    objectives = SelfCritical(max_steps=6), PartialOffPolicy(Setup({"max_steps": 6}), epsilon=0.0)
    mixed = PartialOffPolicy(Setup({"max_steps": 6}), epsilon=0.5)
    scst, ours, other = (
        trained_weights(each, split, tmp_path, architecture) for each in (*objectives, mixed)
    )
    assert same_weights(scst, ours)
    assert not same_weights(scst, other)


@pytest.mark.parametrize(
    ("kind", "key"), [(Entropy, "eta"), (CountBonus, "eta"), (WeightedReward, "alpha")]
)
def test_each_comparison_is_scst_at_0_only(split, tmp_path, kind, key):
    scst = trained_weights(SelfCritical(**RL), split, tmp_path)
    assert same_weights(scst, trained_weights(kind(Setup(RL), **{key: 0.0}), split, tmp_path))
    assert not same_weights(scst, trained_weights(kind(Setup(RL), **{key: 0.5}), split, tmp_path))


@pytest.fixture
def small(tmp_path):
    """Three words and two steps make 13 captions."""
    examples = [example(0, "a b", "c", "a"), example(1, "b b"), example(2, "b c c")]
    return split_of(examples, [np.ones((1, 8), np.float32)] * 3, tmp_path)


def gradient(model, value):
    return torch.cat([each.flatten() for each in torch.autograd.grad(value, model.parameters())])


@pytest.mark.parametrize("advantage", ["reward", "greedy", "leave_one_out"])
def test_exact_weights_give_the_gradient_of_the_mixed_reward(small, advantage):
    epsilon, copies, model, batches = 0.4, 8000, tiny_model(small), batches_of(small)
    setup = Setup({"max_steps": 2})
    objective = PartialOffPolicy(setup, epsilon=epsilon, weights="exact", advantage=advantage)
    objective.prepare(model, batches)
    with torch.no_grad():  # the model has moved away from its frozen copy
        model.output.bias += torch.tensor([0.3, 0.8, -0.5, 0.0])

    one = Batch(0, [0], [[0]], small.regions([0]), None)
    every = Sentences.pad([[[0], *([*pair] for pair in product((1, 2, 3), range(4)))]])
    rollout = Rollout.of(model, one.regions, every)
    chances = (-rollout.forced.total(rollout.nll)).exp()
    assert chances.sum().item() == pytest.approx(1)
    rewards = (1 - epsilon) * objective.reward(every, one) + epsilon * objective.max_cider(
        every, one
    )
    expected = gradient(model, -(chances * rewards).sum())

    many = Batch(0, [0] * copies, [], one.regions.take(torch.zeros(copies).long()), None)
    torch.manual_seed(0)
    loss, _, tokens = objective(model, many)
    found = gradient(model, loss * tokens / (5 * copies))
    assert (found - expected).norm() < 0.05 * expected.norm()


def test_the_frozen_copy_writes_the_off_policy_samples_and_never_learns(split, tmp_path):
    model, objective = tiny_model(split), PartialOffPolicy(Setup(RL), epsilon=0.5)
    start = tiny_model(split).state_dict()
    trainer(model, objective, split, tmp_path / "run", epochs=1, keep_last=True).run()
    assert not same_weights(model.state_dict(), start)
    assert same_weights(objective.frozen.state_dict(), start)
    with torch.no_grad():
        model.output.bias[3] = objective.frozen.output.bias[5] = 100
    off = torch.tensor([True, False, False, True])
    drawn = objective._draw_mixed(model, split.regions(range(4)), off)
    assert drawn.sentences.tokens[:, 0, 0].tolist() == [5, 3, 3, 5]


def test_weights_and_advantages_by_hand(split, monkeypatch):
    ratios = torch.tensor([0.5, 4.0]).log()
    for weights, expected in (("one", [1, 1]), ("truncated", [0.5, 1]), ("exact", [0.5, 4])):
        found = PartialOffPolicy(Setup(), weights=weights)._importance_weights(ratios)
        assert found.tolist() == pytest.approx(expected)
    for advantage, expected in (
        ("reward", [1, 2, 6]),
        ("leave_one_out", [-3, -1.5, 4.5]),
        ("positive", [0, 0, 4.5]),
    ):
        objective = PartialOffPolicy(Setup(), advantage=advantage)
        monkeypatch.setattr(objective, "max_cider", lambda *_: torch.tensor([[1.0, 2, 6]]))
        assert objective._off_policy_advantages(None, None, None)[0].tolist() == expected


def test_max_cider_and_the_weighted_reward_by_hand(tmp_path):
    examples = [example(0, "a b c d", "e f g h"), example(1, "x")]
    split = split_of(examples, [np.ones((1, 8), np.float32)] * 2, tmp_path)
    said = Sentences.pad([[[*split.vocabulary.encode("a b c d"), 0]]])
    batch = Batch(0, [0], [], None, None)
    # It equals one reference, and shares only the end token, which weighs 0, with the other.
    mixed = WeightedReward(Setup(), alpha=0.2).reward
    for reward, expected in ((MaxCider(), 10), (CiderReward(), 5), (mixed, 6)):
        reward.prepare(batches_of(split))
        assert reward(said, batch).item() == pytest.approx(expected)


def test_the_entropy_bonus_by_hand(split):
    rollout = Rollout.of(uniform(tiny_model(split)), split.regions([0]), Sentences.pad([[[3, 0]]]))
    loss, logged, _ = Entropy(Setup(), eta=0.1).outcome(rollout, *torch.zeros(2, 1, 1))
    assert logged["entropy"].item() == pytest.approx(np.log(len(split.vocabulary)))
    assert loss.item() == pytest.approx(-0.1 * np.log(len(split.vocabulary)))


def test_the_count_bonus_by_hand(split):
    model, batches, objective = tiny_model(split), batches_of(split), CountBonus(Setup(), eta=2.0)
    objective.prepare(model, batches)
    objective.reward = lambda *_: [[0.0, 0.0]]
    rollout = Rollout.of(model, split.regions([0]), Sentences.pad([[[3, 0], [3, 4, 0]]]))
    a, b = torch.randn(2, 16)
    rollout = rollout._replace(hidden=torch.stack([a, 2 * a, a, 3 * a, b]))  # a four times
    assert objective.rewards(rollout, None)[0].tolist() == pytest.approx([1, 2 * 2 / 3])
    again = [2 / 8**0.5, 2 * (2 / 8**0.5 + 1 / 2**0.5) / 3]
    assert objective.rewards(rollout, None)[0].tolist() == pytest.approx(again)


@pytest.mark.parametrize("kind", [CountBonus, PartialOffPolicy])
def test_a_resumed_run_equals_an_unbroken_one(split, tmp_path, kind):
    def run(folder, epochs):
        model, objective = tiny_model(split), kind(Setup(RL))
        each = trainer(model, objective, split, tmp_path / folder, epochs=epochs, keep_last=True)
        each.run()
        assert not same_weights(model.state_dict(), tiny_model(split).state_dict())
        return each.state.optimiser.state_dict() | model.state_dict()

    run("broken", 1)
    assert same_weights(run("broken", 2), run("whole", 2))
