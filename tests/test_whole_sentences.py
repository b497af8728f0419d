import pytest
import torch

from capswitch.data.vocabulary import UNKNOWN, Vocabulary
from capswitch.decoding.whole_sentences import WholeSentences

from helpers import CPU

VOCABULARY = Vocabulary(["a", "dog", "runs", "on", "grass", "it", "is", "wet", ".", UNKNOWN])
IDS = VOCABULARY.ids | {"END": VOCABULARY.end}


def written(*steps):
    """Return the greedy caption of a model that gives these probabilities, and its log of them."""
    captions, images = WholeSentences(VOCABULARY, 1, len(steps), CPU), torch.arange(1)
    for step in steps:
        probabilities = torch.full((1, len(VOCABULARY)), 1e-9)
        for word, probability in ({step: 1.0} if isinstance(step, str) else step).items():
            probabilities[0, IDS[word]] = probability
        log_probs = probabilities.log()
        captions.restrict(log_probs, images)
        captions.append(log_probs.argmax(1), log_probs, images)
    sentences, log_probs = captions.decoded()
    return VOCABULARY.decode(sentences.tokens[0, 0].tolist()), log_probs.exp().item()


def test_a_caption_that_ends_in_time_is_kept_whole():
    steps = ["a", "dog", ".", "it", {"runs": 0.5}, "END", {"wet": 0.5}]
    assert written(*steps) == ("a dog . it runs", pytest.approx(0.5))


def test_a_caption_that_runs_out_goes_back_to_its_last_full_stop():
    steps = ["a", "dog", ".", "it", "runs", {".": 0.4}, "grass", {"is": 0.5, ".": 0.45}, "wet"]
    assert written(*steps) == ("a dog . it runs .", pytest.approx(0.4))


def test_without_a_full_stop_it_stops_where_that_was_likeliest():
    steps = ["a", "dog", {"runs": 0.8, ".": 0.1}, {"on": 0.7, ".": 0.3}, "a", "wet"]
    assert written(*steps) == ("a dog runs .", pytest.approx(0.8 * 0.3))


def test_a_caption_is_not_empty_and_has_no_unk_stutter_or_hanging_word():
    steps = [{"END": 0.9, "a": 0.1}, {UNKNOWN: 0.9, "dog": 0.1}, {"dog": 0.9, "on": 0.1}]
    steps += [{".": 0.5, "END": 0.4, "grass": 0.1}, "END"]
    assert written(*steps)[0] == "a dog on grass"
