from collections import Counter

import pytest
import torch

from capswitch.decoding.beam import beam_search
from capswitch.decoding.diverse_beam import distinct_captions, diverse_beam
from capswitch.decoding.sampling import greedy, top_k, top_p

from helpers import next_log_probs, talkative, tiny_model


@pytest.mark.parametrize(
    ("sampler", "option", "expected"),
    [
        (top_k, {"k": 2}, [5 / 8, 3 / 8]),
        (top_k, {"k": 999}, [0.5, 0.3, 0.15, 0.05]),
        (top_p, {"p": 0.79}, [5 / 8, 3 / 8]),
        (top_p, {"p": 0.81}, [50 / 95, 30 / 95, 15 / 95]),
        (top_p, {"p": 0.0}, [1.0]),
    ],
)
def test_truncated_sampling_keeps_the_right_words(split, sampler, option, expected):
    words, logits = [4, 2, 7, 1], torch.full((len(split.vocabulary),), -torch.inf)
    logits[words] = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()

    def fixed(hidden):
        return logits.expand(*hidden.shape[:-1], -1)

    torch.manual_seed(0)
    model, regions = tiny_model(split), split.regions([0])
    drawn = sampler(model, regions, 4000, classifier=fixed, max_steps=1, **option)
    counts = Counter(drawn.sentences.tokens.flatten().tolist())
    shares = {word: count / 4000 for word, count in counts.items()}
    assert shares == pytest.approx(dict(zip(words, expected, strict=False)), abs=0.025)


def plain_diverse_beam(model, regions, groups, size, penalty, steps):
    """One image, no cache, a loop for everything."""
    live, finished = [[(0.0, [])] for _ in range(groups)], [[] for _ in range(groups)]
    for step in range(steps):
        taken = Counter()
        for group in range(groups):
            extended = [
                (total + value - penalty * taken[token], [*prefix, token])
                for total, prefix in live[group]
                for token, value in enumerate(next_log_probs(model, regions, prefix))
            ]
            kept = sorted(extended, reverse=True)[:size]
            taken.update(tokens[-1] for _, tokens in kept)
            finished[group] += [each for each in kept if each[1][-1] == 0 or step == steps - 1]
            live[group] = [each for each in kept if each[1][-1] != 0]
    return [model.vocabulary.decode(max(each)[1]) for each in finished]


@pytest.mark.parametrize("architecture", ["att2in", "transformer"])
@pytest.mark.parametrize(("size", "penalty"), [(1, 0.5), (2, 2.0)])
def test_diverse_beam_search_equals_the_textbook(split, architecture, size, penalty):
    model = talkative(split, architecture)
    options = {"max_steps": 5, "penalty": penalty, "group_size": size}
    found = diverse_beam(model, split.regions(range(4)), 3, **options).sentences.tokens.tolist()
    for image, group in enumerate(found):
        expected = plain_diverse_beam(model, split.regions([image]), 3, size, penalty, 5)
        assert [model.vocabulary.decode(tokens) for tokens in group] == expected


def test_neutral_settings_give_the_plain_decoders(split):
    model, regions = talkative(split, "att2in"), split.regions(range(16))
    beams = beam_search(model, regions, beam_size=3).sentences.tokens
    groups = diverse_beam(model, regions, 2, penalty=0.0, group_size=3).sentences.tokens
    assert torch.equal(groups, beams.expand_as(groups))
    assert torch.equal(top_k(model, regions, k=1).sentences.tokens, greedy(model, regions)[0][0])


@pytest.mark.parametrize("temperature", [None, 0.01, 1.0])
def test_a_person_gets_captions_that_all_differ(split, temperature):
    sets = distinct_captions(talkative(split, "att2in"), split.regions(range(6)), 4, temperature)
    assert [len(set(filter(None, group))) for group in sets] == [4] * 6
