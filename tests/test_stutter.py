"""Our methods never double a word, or say three words twice. The papers' are left as they are."""

import json
import random
import shutil
from functools import partial

import pytest
import tokenizers
import torch
import transformers as hf
from tokenizers import implementations

import capswitch
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.subwords import Subwords
from capswitch.data.tokens import tokenize, tokenize_characters
from capswitch.data.vocabulary import UNKNOWN, Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.diverse_beam import diverse_beam
from capswitch.decoding.rerank import propose
from capswitch.decoding.sampling import greedy, sample, top_p
from capswitch.decoding.stutter import suppress_stutters
from capswitch.models.classifier import Classifier
from capswitch.pipeline.launcher import read_plan
from capswitch.switch.bundle import classifier_file

from helpers import CPU, talkative, tiny_listener
from studies import unpack_study

WORDS = ["a", "on", "dog", "trampoline", "black-and-white"]
# Each kind learns these as pieces, so that "trampoline" has two or more.
PIECES = "a A on On dog Dog tram Tram po line black Black and white s ki led - , . 狗 看"
TOKENIZERS = {
    "bytes": implementations.ByteLevelBPETokenizer,
    "sentencepiece": implementations.SentencePieceBPETokenizer,
    "wordpiece": implementations.BertWordPieceTokenizer,
}


def stutters(caption):
    words = tokenize(caption)
    triples = [tuple(words[first : first + 3]) for first in range(len(words) - 2)]
    is_doubled = any(words[place] == words[place - 1] for place in range(1, len(words)))
    return is_doubled or len(set(triples)) < len(triples)


def fluent_words(rng):
    """Return random words with no stutter. There are so few that many a next word would be one."""
    words = []
    for word in rng.choices(WORDS, k=rng.randint(1, 30)):
        if not stutters(" ".join([*words, word])):
            words.append(word)
    return words


def suppressed(vocabulary, prefix):
    scores = torch.zeros(len(vocabulary))
    suppress_stutters(scores, torch.tensor(prefix, dtype=torch.long), vocabulary)
    return set(scores.nonzero()[:, 0].tolist())


def subwords(kind):
    core = TOKENIZERS[kind]()
    texts = [*PIECES.split(), f" {PIECES}", "xtrampoline"[::-1]]
    core.train_from_iterator(texts, min_frequency=1, special_tokens=["[UNK]"], show_progress=False)
    core = tokenizers.Tokenizer.from_str(core.to_str())
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    end = tokenizer.eos_token_id
    return Subwords(tokenizer, end, end, len(tokenizer) + 3)  # a model may have spare rows


def is_stopped(vocabulary, text, more):
    """Return whether any of the tokens that `more` adds to the text is suppressed."""
    encode = partial(vocabulary.tokenizer.encode, add_special_tokens=False)
    before, ids = encode(text), encode(text + more)
    assert ids[: len(before)] == before
    steps = range(len(before), len(ids))
    return any(ids[step] in suppressed(vocabulary, ids[:step]) for step in steps)


def test_just_the_words_that_would_stutter_are_suppressed():
    rng, vocabulary, triples = random.Random(0), Vocabulary(WORDS), 0
    for _ in range(300):
        words = fluent_words(rng)
        expected = {word for word in WORDS if stutters(" ".join([*words, word]))}
        found = suppressed(vocabulary, vocabulary.encode(" ".join(words))) - {vocabulary.end}
        assert {vocabulary.decode([token]) for token in found} == expected
        triples += len(expected) > 1
    assert triples > 50


def test_a_batch_has_the_bans_of_transformers_and_its_last_words():
    prefixes = torch.randint(1, 5, (40, 14), generator=torch.manual_seed(0))
    expected = hf.NoRepeatNGramLogitsProcessor(3)(prefixes, torch.zeros(40, 6)).isinf()
    expected.scatter_(1, prefixes[:, -1:], True)
    scores = torch.zeros(8, 5, 6)
    suppress_stutters(scores, prefixes.view(8, 5, 14), Vocabulary(WORDS))
    assert torch.equal(scores.view(40, 6)[:, 1:] < 0, expected[:, 1:])


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_pieces_count_as_the_words_that_they_spell(kind):
    rng, vocabulary = random.Random(0), subwords(kind)
    assert len(vocabulary.encode("trampoline")) > 1
    for _ in range(60):
        words = [word for word in fluent_words(rng) if "-" not in word] or ["a"]
        gaps = rng.choices([" ", ", "], [4, 1], k=len(words) - 1)
        text = "".join(map("".join, zip(words, [*gaps, ""], strict=True))).capitalize()
        for word in WORDS[:-1]:
            if not stutters(text):
                assert is_stopped(vocabulary, text, f" {word}") == stutters(f"{text} {word}"), text


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_pieces_may_repeat_where_words_do_not(kind):
    vocabulary = subwords(kind)
    assert not is_stopped(vocabulary, "a", " popopopopopo")
    assert not is_stopped(vocabulary, "a sled", " ski")
    assert not is_stopped(vocabulary, "狗", "狗看看狗狗看看")


def test_words_that_are_written_in_bytes_are_not_taken_for_each_other():
    assert not is_stopped(subwords("bytes"), "एक", " कुत्ता घास पर दौड़ रहा है")


def test_a_caption_cannot_end_in_the_middle_of_a_repeat():
    vocabulary = Vocabulary(WORDS)
    assert 0 in suppressed(vocabulary, vocabulary.encode("dog on a trampoline on a"))
    assert 0 not in suppressed(vocabulary, vocabulary.encode("dog on a trampoline on a dog"))
    vocabulary = subwords("bytes")
    assert not is_stopped(vocabulary, "A black dog on a white, black dog.", "<end>")


@pytest.mark.parametrize("caption", ["狗狗看看狗狗看看", "เด็กเด็กเด็ก"])
def test_characters_may_repeat(caption):
    characters = tokenize_characters(caption)
    vocabulary = Vocabulary([*dict.fromkeys(characters), UNKNOWN])
    assert not suppressed(vocabulary, vocabulary.encode(" ".join(characters)))


def texts_of(model, decoded):
    return [model.vocabulary.decode(ids) for ids in decoded.sentences.tokens.flatten(0, 1).tolist()]


@pytest.mark.parametrize("decode", [beam_search, greedy, sample, top_p, diverse_beam])
def test_each_decoder_stops_the_stutters_of_a_marked_model_alone(split, decode):
    model, regions = talkative(split, "att2in"), split.regions(range(16))
    model.output.bias.data[0] -= 5  # or the likeliest caption is empty
    marked = model.without_stutters()
    torch.manual_seed(0)
    assert any(map(stutters, texts_of(model, decode(model, regions))))
    assert not any(map(stutters, texts_of(model, decode(marked, regions))))


def test_the_beam_keeps_the_scores_of_the_captions_that_are_left(split):
    model, regions = talkative(split, "att2in"), split.regions([3])
    size = len(split.vocabulary) ** 2
    search = partial(beam_search, regions=regions, count=size, beam_size=size, max_steps=2)

    def likely_captions(model):
        decoded = search(model)
        pairs = zip(texts_of(model, decoded), decoded.log_probs[0].tolist(), strict=True)
        return {caption: score for caption, score in pairs if score > -500}

    plain = likely_captions(model)
    expected = {caption: score for caption, score in plain.items() if not stutters(caption)}
    assert likely_captions(model.without_stutters()) == expected != plain


def test_no_candidate_for_reranking_stutters(split):
    model, regions = talkative(split, "att2in"), split.regions(range(16))
    arguments = (tiny_listener(split), regions, model.classifier)
    for no_stutter in (False, True):
        marked = model.without_stutters(no_stutter)
        groups = propose(marked, *arguments, beam_size=4, guidance=0.5).captions
        assert any(stutters(caption) for group in groups for caption in group) != no_stutter


@pytest.mark.parametrize(
    ("dial", "rerun", "in_export"),
    [
        ({}, set(), True),
        ({"no_stutter": False}, set(), False),
        ({"no_stutter": True}, {"dial", "distil", "decode_test"}, True),
    ],
)
def test_a_released_study_keeps_its_results_until_it_asks_for_the_rule(
    tmp_path, monkeypatch, dial, rerun, in_export
):
    unpack_study("fe4f275", "finished", tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")
    plan = read_plan({"dial": dial} if dial else {})
    changed = {plan.jobs[job].stage for job, why in plan.reasons.items() if "no_stutter" in why}
    assert changed - {"export"} == rerun
    assert plan.jobs["export/att2in-seed0"].params["no_stutter"] == in_export


def test_a_study_has_no_stutter_in_our_rows(complete):
    patterns = ["dial-detail0.5.json", "reranked*.json", "distilled.json", "teacher.json"]
    for pattern in patterns:
        files = list(complete.results.rglob(pattern))
        captions = [row["caption"] for path in files for row in json.loads(path.read_text())]
        assert captions
        assert not any(map(stutters, captions)), pattern


def test_an_export_stops_stutters_in_our_methods_alone(complete, tmp_path):
    folder = shutil.copytree(complete.results / "export" / "att2in-seed0", tmp_path / "model")
    photo = next((complete.data / "images").glob("test-*"))
    # Make every method want to say one word, again and again.
    switch = Classifier.load(classifier_file(folder, "wft_bp"), CPU)
    switch.bias[1] += 200
    switch.save(classifier_file(folder, "wft_bp"))
    path = classifier_file(folder, "distilled")
    weights, _ = read_tensors(path, "captioner")
    weights["output.bias"][1] += 200
    write_tensors(path, "captioner", weights)

    def stuttering(model):
        captions = {
            "wft_bp": model.caption(photo),
            "dial": model.caption(photo, 0.5),
            "dial's set": model.caption_sets(photo, 3, 0.5)[0],
            "reranked": model.caption(photo, 1, method="reranked"),
            "distilled": model.caption(photo, method="distilled"),
            "distilled's samples": model.caption_sets(photo, method="distilled", temperature=1)[0],
        }
        return [name for name, texts in captions.items() if any(map(stutters, texts))]

    assert stuttering(capswitch.load(folder)) == ["wft_bp"]
    manifest = json.loads((folder / "switch.json").read_text())
    (folder / "switch.json").write_text(json.dumps(manifest | {"no_stutter": False}))
    assert len(stuttering(capswitch.load(folder))) == 6
    del manifest["no_stutter"]  # as in the exports of earlier releases
    (folder / "switch.json").write_text(json.dumps(manifest))
    assert stuttering(capswitch.load(folder)) == ["wft_bp"]
