from collections import Counter

import pytest
import torch

from capswitch.core.registry import ARCHITECTURES
from capswitch.data.batches import ForcedCaptions
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.decoder_state import DecoderState
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.decoding.sampling import draw, greedy, sample

from helpers import CPU, next_log_probs, talkative, tiny_model

every_architecture = pytest.mark.parametrize("architecture", list(ARCHITECTURES))


def texts(model, decoded):
    return [model.vocabulary.decode(each) for each in decoded.sentences.tokens[:, 0].tolist()]


def plain_beam(model, regions, size, steps, divisor):
    """The textbook search: one image, no cache, and no stopping early."""
    live, finished = [(0.0, [])], []
    for step in range(steps):
        extended = [
            (total + value, [*prefix, token])
            for total, prefix in live
            for token, value in enumerate(next_log_probs(model, regions, prefix))
        ]
        kept = sorted(extended, reverse=True)[:size]
        finished += [each for each in kept if each[1][-1] == 0 or step == steps - 1]
        live = [each for each in kept if each[1][-1] != 0]
    return model.vocabulary.decode(max(finished, key=lambda f: f[0] / divisor(len(f[1])))[1])


@every_architecture
@pytest.mark.parametrize(
    ("penalty", "divisor"),
    [("none", lambda _: 1), ("average", lambda n: n), ("wu", lambda n: ((5 + n) / 6) ** 2)],
)
def test_beam_search_equals_the_textbook_one(split, architecture, penalty, divisor):
    model = talkative(split, architecture, seed=len(penalty))
    options = {"beam_size": 3, "max_steps": 6, "length_penalty": penalty, "length_alpha": 2}
    assert texts(model, beam_search(model, split.regions(range(5)), **options)) == [
        plain_beam(model, split.regions([image]), 3, 6, divisor) for image in range(5)
    ]


@every_architecture
@pytest.mark.parametrize("seed", range(3))
def test_batching_changes_no_caption_and_beam_1_is_greedy(split, architecture, seed):
    model, regions = talkative(split, architecture, seed), split.regions(range(7))
    assert len(set(regions.mask.sum(1).tolist())) > 1
    alone = [texts(model, beam_search(model, split.regions([image])))[0] for image in range(7)]
    assert texts(model, beam_search(model, regions)) == alone
    narrow, plain = beam_search(model, regions, beam_size=1), greedy(model, regions)
    assert texts(model, narrow) == texts(model, plain)
    assert torch.equal(narrow.sentences.lengths, plain.sentences.lengths)


def test_only_a_real_unk_is_banned(split):
    model, regions = tiny_model(split), split.regions([0])
    *others, last = split.vocabulary.words
    assert split.vocabulary.unknown is None
    with torch.no_grad():
        model.output.bias[-1] = 30
    assert texts(model, beam_search(model, regions, max_steps=2)) == [f"{last} {last}"]
    model.vocabulary = Vocabulary([*others, "UNK"])
    assert "UNK" not in texts(model, beam_search(model, regions, max_steps=2))[0]
    assert texts(model, greedy(model, regions, max_steps=2)) == ["UNK UNK"]


def test_bad_endings_can_be_banned(split):
    model, regions = tiny_model(split), split.regions([0])
    with torch.no_grad():
        model.output.bias[[split.vocabulary.ids["a"], 0]] = torch.tensor([9.0, 10.0])
    options = {"max_steps": 50, "beam_size": 2, "length_penalty": "wu", "length_alpha": 9}
    free = beam_search(model, regions, **options)
    banned = beam_search(model, regions, **options, ban_bad_endings=True)
    assert texts(model, free)[0].split()[-1] in BAD_ENDINGS
    assert free.sentences.tokens[0, 0, -1] == 0
    assert banned.sentences.tokens[0, 0, -1] != 0  # it cannot stop on "a"


def test_a_beam_wider_than_the_vocabulary_finds_the_best_caption(split):
    model, regions = talkative(split, "att2in"), split.regions([0])
    found = texts(model, beam_search(model, regions, beam_size=1000, max_steps=2))
    assert found == [plain_beam(model, regions, 1000, 2, lambda _: 1)]


@every_architecture
def test_samples_have_the_probabilities_that_the_model_gives_them(split, architecture):
    model, regions = talkative(split, architecture), split.regions(range(6))
    decoded = sample(model, regions, 4, max_steps=8)
    forced = ForcedCaptions.of(decoded.sentences, 0, CPU)
    log_probs = model.classifier(model.body(regions, forced)).log_softmax(-1)
    owners = forced.spread(torch.arange(24))
    sums = torch.zeros(24).index_add(0, owners, log_probs.gather(1, forced.targets[:, None])[:, 0])
    torch.testing.assert_close(sums, decoded.log_probs.flatten(), atol=1e-4, rtol=0)


def test_draws_follow_their_distribution():
    torch.manual_seed(0)
    shares = torch.tensor([0.0, 0.5, 0.3, 0.0, 0.2, 0.0])
    counts = Counter(draw(shares.log().expand(20_000, -1)).tolist())
    assert {token: n / 20_000 for token, n in counts.items()} == pytest.approx(
        {1: 0.5, 2: 0.3, 4: 0.2}, abs=0.01
    )


def test_bonuses_give_the_same_captions_where_no_finished_image_is_dropped(split, monkeypatch):
    """A GPU drops none, and a later bonus could raise a score that had already lost."""
    model, regions = talkative(split, "att2in"), split.regions(range(16))
    bonuses = 4 * torch.rand(16, len(model.vocabulary))
    alone = [
        texts(model, beam_search(model, split.regions([image]), 1, bonuses[image, None]))[0]
        for image in range(16)
    ]
    monkeypatch.setattr(DecoderState, "drop", lambda self, finished, *tensors: tensors)
    assert texts(model, beam_search(model, regions, 1, bonuses)) == alone
