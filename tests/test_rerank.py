import json
import math
from itertools import product

import pandas as pd
import pytest
import torch

from capswitch.core.registry import ARCHITECTURES
from capswitch.data.batches import Batch, ForcedCaptions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import beam_search, topk_by_blocks
from capswitch.decoding.rerank import Candidates, propose, word_fits
from capswitch.pipeline.launcher import read_plan
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.guided import GuidedCrossEntropy

from helpers import CPU, batches_of, tiny_listener, tiny_model


@pytest.mark.parametrize("architecture", list(ARCHITECTURES))
def test_a_beam_as_wide_as_all_captions_lists_the_best_of_them(split, architecture):
    model, regions, words = (
        tiny_model(split, architecture),
        split.regions([3]),
        len(split.vocabulary),
    )
    every = [[0], *map(list, product(range(1, words), range(words)))]
    forced = ForcedCaptions.of(Sentences.pad([every]), 0, CPU)
    log_probs = model.classifier(model.body(regions, forced)).log_softmax(-1)
    each = log_probs.gather(1, forced.targets[:, None]).split(list(map(len, every)))
    sums, places = torch.stack([steps.sum() for steps in each]).topk(10)
    found = beam_search(model, regions, 10, beam_size=words**2, max_steps=2)
    assert found.log_probs[0].tolist() == pytest.approx(sums.tolist(), abs=1e-5)
    assert found.sentences.lengths[0].tolist() == [len(every[n]) for n in places]


def test_a_bonus_counts_once_however_often_its_word_comes(split):
    model, regions, words = tiny_model(split), split.regions([3, 4]), len(split.vocabulary)
    bonuses = torch.randn(2, words, generator=torch.Generator().manual_seed(0))
    every = {"beam_size": words**2, "max_steps": 2}

    def sums(*given):
        (tokens, _), found = beam_search(model, regions, words * (words - 1), *given, **every)
        pairs = zip(tokens.tolist(), found.tolist(), strict=True)
        return [dict(zip(map(tuple, own), values, strict=True)) for own, values in pairs]

    for plain, guided, bonus in zip(sums(), sums(bonuses), bonuses, strict=True):
        assert {(1, 1), (1, 2), (1, 0)} <= plain.keys() & guided.keys()
        for caption in plain.keys() & guided.keys():
            expected = plain[caption] + bonus[list(set(caption))].sum().item()
            assert guided[caption] == pytest.approx(expected, rel=1e-5, abs=1e-4)


@torch.no_grad()
def test_guidance_is_the_fit_of_each_word_alone_in_any_vocabulary(split):
    listener, regions = tiny_listener(split), split.regions([9])
    found = word_fits(listener, regions, Vocabulary(["snow", "unheard", "dog"]))
    alone = listener.fits(regions, listener.tokenize([["snow", "dog"]], CPU))[0]
    snow, dog = (alone + math.log(len(listener.rivals))).tolist()
    assert found[0].tolist() == pytest.approx([0, snow, 0, dog], abs=1e-4)


def test_guidance_changes_the_candidates_and_not_their_scores(split):
    model, listener, regions = tiny_model(split), tiny_listener(split), split.regions([3])

    def scores(**options):
        found = propose(model, listener, regions, model.classifier, max_steps=2, **options)
        pairs = zip(found.captions[0], found.log_probs[0].tolist(), strict=True)
        return {caption: score for caption, score in pairs if score > -math.inf}

    every, guided = scores(beam_size=len(model.vocabulary) ** 2), scores(beam_size=4, guidance=3)
    assert guided.keys() != scores(beam_size=4).keys()
    assert guided == pytest.approx({caption: every[caption] for caption in guided}, abs=1e-4)


def test_guided_training_is_plain_training_of_a_model_whose_bias_lacks_the_fits(split):
    model, listener, batch = tiny_model(split), tiny_listener(split), batches_of(split, 2)[0]
    guided = GuidedCrossEntropy(listener, split, 0.4)(model, batch).loss
    bias, total = model.output.bias.detach().clone(), 0
    for image, picks in zip(batch.images, batch.picks, strict=True):
        regions, captions = split.regions([image]), batches_of(split).captions([image], [picks])
        model.output.bias.data = bias - 0.4 * word_fits(listener, regions, model.vocabulary)[0]
        alone = CrossEntropy()(model, Batch(0, [image], [picks], regions, captions))
        total += alone.loss.item() * len(captions.targets)
    assert guided.item() == pytest.approx(total / len(batch.captions.targets), abs=1e-5)


@pytest.mark.parametrize("size", [7, 2560, 2561, 9999])
def test_the_largest_by_blocks_are_the_largest(size):
    values = torch.randn(4, size, generator=torch.Generator().manual_seed(size))
    values[0, -3:] += 9
    values[1, :5] += 9
    torch.testing.assert_close(topk_by_blocks(values, 5), tuple(values.topk(5)))


def test_the_choice_is_the_sum_worked_out_by_hand():
    terms = ([-1.0, -3, -4, -torch.inf], [2, 8, 3, 20], [0.1, 0.1, 0.5, 1.0])
    candidates = Candidates([list("abcd")], *(torch.tensor([each]) for each in terms))
    for length, listener, best in ((0, 0, "a"), (0.3, 0, "a"), (0.4, 0, "b"), (0.4, 10, "c")):
        assert candidates.best({"length_weight": length, "listener_weight": listener}) == [[best]]


def test_an_image_is_reranked_alone_and_no_weight_gives_the_likeliest_with_words(split):
    model, listener = tiny_model(split), tiny_listener(split)

    def proposed(images):
        regions = split.regions(images)
        return propose(model, listener, regions, model.classifier, beam_size=4, max_steps=6)

    together, alone = proposed(range(16)), proposed([5])
    assert together.captions[5] == alone.captions[0]
    assert together.listener_scores[5].tolist() == pytest.approx(
        alone.listener_scores[0].tolist(), abs=1e-5
    )
    unweighted = together.best({"length_weight": 0, "listener_weight": 0})
    assert unweighted == [[next(filter(None, group))] for group in together.captions]


def test_a_caption_that_was_cut_off_need_not_win_by_its_length(split):
    model, listener, regions = tiny_model(split), tiny_listener(split), split.regions(range(1))

    def longest(**options):
        beam = {"beam_size": len(model.vocabulary) ** 2, "max_steps": 2}
        candidates = propose(model, listener, regions, model.classifier, **beam, **options)
        best = candidates.best({"length_weight": 50, "listener_weight": 0})
        return {len(caption.split()) for (caption,) in best}

    assert (longest(prefer_ended=False), longest()) == ({2}, {1})


def test_the_chosen_setting_is_the_most_discriminative_that_keeps_rls_cider(complete):
    summary = pd.read_csv(complete.results / "summary.csv").set_index(["split", "method"])
    cells = summary.sort_index().loc["val", "reranked"]
    sound = cells[cells["cider"] >= summary.sort_index().loc["val", "rl"]["cider"].item()]
    (chosen,) = cells[cells["selected"]].itertuples()
    assert len(cells) == 4
    if len(sound):
        assert chosen.r_at_1 == sound["r_at_1"].max()
        assert chosen.cider in sound["cider"].values
    else:
        assert chosen.cider == cells["cider"].max()
    assert json.loads(chosen.settings).keys() == {"detail", "length_weight", "listener_weight"}


def test_the_dial_runs_from_the_rl_model_to_the_chosen_switch(complete):
    curve = pd.read_csv(complete.results / "summary" / "dial.csv").set_index("detail")["cider"]
    summary = pd.read_csv(complete.results / "summary.csv").query("split == 'val' and selected")
    ends = summary.set_index("method")["cider"][["rl", "wft_bp"]]
    assert (list(curve.index), [curve[0], curve[1]]) == ([0, 0.5, 1], list(ends))


def test_the_listener_grades_nothing_and_the_judge_chooses_nothing(inside):
    inside.set({"rerank.enabled": True, "evaluate.metrics": ["judge"]})
    plan = read_plan()
    assert "judge" not in json.dumps(plan.jobs["decode_test/att2in-seed0"].lineage)
    for job in plan.jobs.values():
        assert "listener" not in job.needs or job.stage in (
            "dial",
            "distil",
            "decode_test",
            "export",
        )
        assert not job.stage.startswith("score") or "retriever" in job.needs


def test_the_listeners_score_is_the_log_odds_against_its_rivals(split):
    listener, captions = tiny_listener(split), [["a dog", "the cat in the snow"]]
    said = listener.embed_captions(listener.tokenize(captions, CPU))[0]
    shares = (said @ listener.embed_images(split.regions([9, 0, 1, 2])).T / 0.1).softmax(-1)
    fits = listener.fits(split.regions([9]), listener.tokenize(captions, CPU))
    assert fits[0].tolist() == pytest.approx(shares[:, 0].logit().tolist(), abs=1e-4)
