"""The first paper's comparisons: values worked out by hand, and each one's neutral setting."""

import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
import transformers as hf

from capswitch.core.errors import CapswitchError
from capswitch.core.interrupts import Interrupted
from capswitch.core.registry import OBJECTIVES
from capswitch.core.tensor_files import read_tensors
from capswitch.data.batches import Batch, Sentences
from capswitch.models.matching.reward_model import RewardModel
from capswitch.training.objectives.cider_btw import (
    CiderBtw,
    WeightedCrossEntropy,
    reference_cider_against_similar,
    similar_images,
)
from capswitch.training.objectives.clip_reward import ClipAndGrammar, ClipReward
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.disc_cap import DiscCap, hardest_negative_loss
from capswitch.training.objectives.grammar import CORRUPTIONS, Grammar, corrupted, grammar_scores
from capswitch.training.objectives.joint_ce import JointCe, OnlyCe
from capswitch.training.objectives.nli import (
    Nli,
    RankedCrossEntropy,
    page_rank,
    word_overlap,
    write_entailments,
)
from capswitch.training.objectives.pretrained_nli import PretrainedNli
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward, WeightedCider
from capswitch.training.rewards.reward import Reward, WeightedSum

from helpers import (
    CPU,
    MODELS,
    RETRAININGS,
    batches_of,
    example,
    same_weights,
    split_of,
    tiny_listener,
    tiny_model,
    tiny_setup,
    trained_weights,
    trainer,
    uniform,
)
from pretrained_models import save_random


@pytest.fixture
def setup(split, tmp_path):
    return tiny_setup(split, tmp_path / "aids")


@pytest.mark.parametrize(
    ("kind", "neutral"),
    [
        (JointCe, {"rl_weight": 1.0}),
        (CiderBtw, {"lambda_w": 1.0, "alpha_w": 0.0}),
        (Nli, {"rl_damping": 0.0}),
        (DiscCap, {"weight": 0.0}),
        (ClipReward, {"clip_weight": 0.0, "grammar_weight": 0.0, "cider_weight": 1.0}),
    ],
)
def test_each_method_is_scst_at_its_neutral_setting_only(split, setup, tmp_path, kind, neutral):
    scst = trained_weights(SelfCritical(**setup.rl), split, tmp_path)
    assert same_weights(scst, trained_weights(kind(setup, **neutral), split, tmp_path))
    assert not same_weights(scst, trained_weights(kind(setup), split, tmp_path))


def test_three_ways_to_plain_cross_entropy(split, setup, tmp_path):
    plain = trained_weights(CrossEntropy(), split, tmp_path)
    unweighted = CiderBtw(setup, lambda_w=1.0, alpha_w=0.0).weighted_ce()
    for objective in (OnlyCe(setup), JointCe(setup, rl_weight=0.0), unweighted):
        torch.testing.assert_close(trained_weights(objective, split, tmp_path), plain)


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize("low", [False, True])
def test_every_objective_trains_every_architecture(
    split, setup, tmp_path, monkeypatch, architecture, low
):
    """Also in bfloat16, as on a GPU."""
    mixed = torch.autocast("cpu", torch.bfloat16, enabled=low)
    monkeypatch.setattr("capswitch.training.loop.mixed_precision", lambda *_: mixed)
    for method in RETRAININGS:
        objective = OBJECTIVES.load(method)(setup)
        run = trainer(tiny_model(split, architecture), objective, split, tmp_path)
        objective.prepare(run.model, run.batches)
        run.take_step()
        assert 0 < run.state.optimiser.exp_avg_sq[-1].sum() < math.inf, method


class Fixed(Reward):
    def __init__(self, *values):
        self.values = torch.tensor([values])

    def __call__(self, samples, batch):
        return self.values


def test_two_rewards_with_weights_2_and_1():
    total = WeightedSum((2, Fixed(0.5, 1.0)), (1, Fixed(0.25, -3.0)))
    assert total(Sentences.pad([[[3, 0], [4, 0]]]), None).tolist() == [[1.25, -1.0]]


def test_each_term_is_logged_for_the_samples_and_not_for_the_greedy_baseline(split):
    class SampleCountReward(Reward):
        def __call__(self, samples, batch):
            return torch.full_like(samples.lengths, samples.lengths.shape[1])

    inner = WeightedSum((3.0, SampleCountReward()), (0.0, Fixed()), (1.0, CiderReward()))
    objective = SelfCritical(WeightedSum((1.0, CiderReward()), (0.5, inner)), baseline="greedy")
    model, batches = tiny_model(split), batches_of(split)
    objective.prepare(model, batches)
    logged = objective(model, batches[0]).logged
    terms = {name: mean.item() for name, mean in logged.items() if name.startswith("reward_")}
    cider = terms["reward_cider"]
    assert terms == {"reward_cider": cider, "reward_sample_count": 5, "reward_cider_2": cider}
    assert logged["reward"].item() == pytest.approx(cider + 0.5 * (3 * 5 + cider))


def test_joint_ce_by_hand(split, setup):
    objective, chance = JointCe(setup, rl_weight=0.2), math.log(len(split.vocabulary))
    objective.rewards, objective.baselines = lambda *_: torch.full((4, 5), 3.0), lambda *_: 1.0
    loss = objective(uniform(tiny_model(split)), batches_of(split)[0]).loss
    assert loss.item() == pytest.approx(0.2 * (3 - 1) * chance + 0.8 * chance)


@pytest.fixture
def three(tmp_path):
    """Sentences are equal, for a CIDEr-D of 10, or share nothing."""
    examples = [example(0, "a b c d", "e f g h"), example(1, "a b c d"), example(2, "w x y z")]
    return split_of(examples, [np.ones((1, 8), np.float32)] * 3, tmp_path)


def test_cider_btw_by_hand(three, setup, monkeypatch):
    similar = torch.tensor([[1, 2], [0, 2], [0, 1]])
    between = reference_cider_against_similar(batches_of(three), similar)
    assert between.tolist() == [pytest.approx(row) for row in ([5, 0], [10 / 3, 0], [0, 0])]
    stored = {"similar": similar, "between": between}
    monkeypatch.setattr(type(setup), "similar_images", lambda _: stored)
    objective = CiderBtw(setup, alpha_r=0.4)
    assert objective.reference_weights[0].tolist() == [1.0, 1.5]
    objective.prepare(None, batches_of(three))
    said = Sentences.pad([[[*caption, 0] for caption in three.encoded(0)]])
    rewards = objective.reward(said, Batch(0, [0], [], None, None))
    assert rewards[0].tolist() == pytest.approx([1.0 * 10 / 2 - 0.4 * 5, 1.5 * 10 / 2])


def test_weighted_cross_entropy_still_divides_by_the_tokens(split):
    batches, weights = batches_of(split), torch.tensor([[2.0, 0.5, 1.0]] * 16)
    batch = Batch(0, [0], [[1, 0]], split.regions([0]), batches.captions([0], [[1, 0]]))
    loss = WeightedCrossEntropy(weights)(uniform(tiny_model(split)), batch).loss
    assert loss.item() == pytest.approx((0.5 * 7 + 2 * 6) / 13 * math.log(len(split.vocabulary)))


@torch.no_grad()
def test_similar_images_are_those_with_the_best_fitting_caption(split):
    listener = tiny_listener(split)
    captions = listener.tokenize([each.tokenized for each in split.examples], CPU)
    best = listener.all_pairs(split.regions(range(16)), captions).amax(0).T.fill_diagonal_(-9)
    assert torch.equal(similar_images(listener, split), best.topk(5).indices)


def test_page_rank_by_hand():
    entails = torch.zeros(2, 3, 3)
    entails[0, 0, 1], entails[0, 1, 0] = 0.9, 0.2  # the first says more than the second
    entails[1, 0, 1] = entails[1, 1, 0] = 0.9  # mutual, so no edge
    shares = page_rank(entails, torch.tensor([3, 2]), 0.5)
    # The second and third each get some x, and the first x plus half the second's.
    assert shares.tolist() == [pytest.approx([3 / 7, 2 / 7, 2 / 7]), pytest.approx([0.5, 0.5, 0])]
    assert word_overlap([("a red dog", "the dog"), ("a dog", "a red dog")]) == [1, 1 / 8]


def test_the_nli_reward_and_draws_follow_the_ranks(three):
    reward, batches = WeightedCider(2 * torch.tensor([[0.8, 0.2]])), batches_of(three)
    reward.prepare(batches)
    said = Sentences.pad([[[*caption, 0] for caption in three.encoded(0)]])
    assert reward(said, Batch(0, [0], [], None, None))[0].tolist() == pytest.approx([8, 2])
    objective, seen = RankedCrossEntropy(torch.tensor([[0.8, 0.2]])), []
    objective.prepare(None, batches)
    objective.reduce = lambda _, batch: seen.extend(batch.captions.inputs[0, :, 1].tolist())
    torch.manual_seed(0)
    objective(tiny_model(three), Batch(0, [0], [[0] * 2000], three.regions([0]), None))
    assert Counter(seen)[three.vocabulary.ids["a"]] / 2000 == pytest.approx(0.8, abs=0.03)


def test_entailments_go_on_after_a_stop_and_come_from_the_right_label(split, tmp_path):
    folder, path, calls = save_random("nli", tmp_path / "nli"), tmp_path / "aid.safetensors", []
    judge = PretrainedNli(str(folder), CPU, "float32")

    def stopping(pairs):
        calls.append(pairs)
        if len(calls) == 2:
            raise Interrupted
        return judge(pairs)

    with pytest.raises(Interrupted):
        write_entailments(split.examples, stopping, path, 0)
    write_entailments(split.examples, stopping, path, 0)
    assert len(calls) == 3 and calls[1] == calls[2]
    pair = {"text": split.examples[0].tokenized[2], "text_pair": split.examples[0].tokenized[0]}
    labels = hf.pipeline("text-classification", str(folder), device="cpu")(pair, top_k=None)
    (expected,) = (each["score"] for each in labels if each["label"] == "ENTAILMENT")
    stored = read_tensors(path, "entailment")[0]["entails"]
    assert stored[0, 2, 0].item() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(CapswitchError, match=r"comparisons\.nli_model"):
        PretrainedNli(str(tmp_path / "absent"), CPU, "float32")


def test_the_disc_cap_loss_by_hand(split, setup):
    cosines = torch.tensor([[[0.9, 0.8, 0.1], [0.2, 0.5, 0.0], [0.3, 0.1, 0.7]]])
    # The first caption is within 0.1 of the second image, and beats that image's own by 0.3.
    assert hardest_negative_loss(cosines)[0].tolist() == pytest.approx([0.1, 0.5, 0])
    assert hardest_negative_loss(torch.ones(1, 1, 1)).item() == 0
    objective, cider, batches = DiscCap(setup, weight=5.0), CiderReward(), batches_of(split)
    objective.reward.terms[1][1].listener.all_pairs = lambda *_: cosines
    said, batch = Sentences.pad([[[1, 2, 0]]] * 3), Batch(0, [0, 1, 2], [], None, None)
    for reward in (objective.reward, cider):
        reward.prepare(batches)
    lost = cider(said, batch) - objective.reward(said, batch)
    assert lost[:, 0].tolist() == pytest.approx([0.5, 2.5, 0], abs=1e-5)


def test_the_clip_reward_by_hand(split, setup):
    model = RewardModel.load(setup.aids["reward_model"], CPU)
    model.train_images[3] = torch.eye(6)[0]
    embedded = torch.tensor([[0.6, 0.8, 0, 0, 0, 0], [-0.6, 0.8, 0, 0, 0, 0]])
    model.forward = lambda _: (embedded, torch.tensor([[1.0, 3], [1, 1]]).log())
    reward = ClipAndGrammar(model, 2.0, 1.0)
    reward.prepare(batches_of(split))
    found = reward(Sentences.pad([[[1, 0], [2, 0]]]), Batch(0, [3], [], None, None))
    assert found[0].tolist() == pytest.approx([5 * 0.6 + 0.75, 0.5])


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_each_corruption_does_what_its_name_says(kind):
    chance, words = random.Random(0), list("abcdefgh")
    for _ in range(50):
        made = corrupted(" ".join(words), kind, ["X"], chance).split()
        gained, new = len(made) - 8, made.count("X")
        assert {
            "repeat": 1 <= gained <= 9 and not new,
            "delete": -3 <= gained <= -1 and made == sorted(made),
            "insert": 1 <= gained == new <= 3,
            "replace": gained == 0 and 1 <= new <= 3,
            "shuffle": sorted(made) == words,
        }[kind]
        assert len(corrupted("one", kind, ["X"], chance).split()) <= 4


def test_the_grammar_head_learns(split, setup, tmp_path):
    model = RewardModel.load(setup.aids["reward_model"], CPU)
    run = trainer(model, Grammar(), split, tmp_path / "run", epochs=120, log_every=999)
    run.validate = lambda each: {"grammar": grammar_scores(each, run.batches)["grammar"]}
    scores = run.run().scores
    assert np.mean(scores[-10:]) > 70 > scores[0]
