"""Contrastive decoding, against the formula computed for one picture and one word at a time."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

from capswitch.api.inputs import chat_tokens
from capswitch.data.batches import ForcedCaptions, Sentences
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.decoding.contrastive import MAX_STRENGTH, MIN_PLAUSIBILITY, contrastive
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.decoding.stutter import suppress_stutters
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.chat import ChatCaptioner

from chat_models import save_chat_model
from helpers import CPU, talkative, tiny_split

SIZES, STEPS = [3, 1, 2], 7


@pytest.fixture(scope="module", params=["att2in", "transformer", "idefics3", "qwen2_vl"])
def captioner(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param in ("att2in", "transformer"):
        split = tiny_split(folder)
        model = talkative(split, request.param).eval()
        return model, next(iter(split.in_order(sum(SIZES))))
    chat = ChatModel(chat_hub(str(save_chat_model(request.param, folder))), torch.float32)
    noise = np.random.default_rng(0).integers(256, size=(sum(SIZES), 3, 4, 3), dtype=np.uint8)
    pictures = [Image.fromarray(x).resize((40, 16 + 16 * (n % 2))) for n, x in enumerate(noise)]
    return ChatCaptioner(chat, "Say it", 0, "float32"), chat_tokens(chat, pictures)


@torch.no_grad()
def next_probabilities(model, regions, picture, prefix):
    """By teacher forcing, which shares no state between pictures or captions."""
    forced = ForcedCaptions.of(Sentences.pad([[[*prefix, 0]]]), model.vocabulary.start, CPU)
    hidden = model.body(regions.take(torch.tensor([picture])), forced)
    return model.classifier(hidden)[-1].double().softmax(-1).tolist()


def naive_caption(model, regions, picture, group, detail):
    """Return the caption's tokens, with no end token."""
    vocabulary = model.vocabulary
    texts = [text.strip() for text in vocabulary.token_texts()]
    ends = getattr(vocabulary, "end_tokens", [vocabulary.end])
    stops = [*ends, *(token for token, text in enumerate(texts) if text in (".", "?"))]
    caption, ways_to_stop = [], []
    for step in range(STEPS):
        by_picture = {each: next_probabilities(model, regions, each, caption) for each in group}
        penalties = torch.zeros(len(texts))
        suppress_stutters(penalties, torch.tensor(caption, dtype=torch.long), vocabulary)
        may_stop = caption and texts[caption[-1]] not in {*BAD_ENDINGS, "and"}
        allowed = {
            token: p
            for token, p in enumerate(by_picture[picture])
            if not penalties[token] and token != vocabulary.unknown
            if may_stop or token not in stops
        }
        best = max(allowed.values())
        scores = {}
        for token, p in allowed.items():
            if p >= (best if token in stops else MIN_PLAUSIBILITY * best):
                mean = np.mean([by_picture[each][token] for each in group])
                scores[token] = math.log(p) + detail * MAX_STRENGTH * math.log(p / mean)
        chosen = max(scores, key=scores.get)
        if chosen in ends:
            return caption
        for stop in set(stops) & set(allowed):
            rank = 2 + step if stop == chosen else allowed[stop]
            ways_to_stop.append((rank, caption + ([] if stop in ends else [stop])))
        caption = [*caption, chosen]
    return max(ways_to_stop)[1]


def captions_of(model, regions, sizes, **options):
    tokens, lengths = contrastive(model, regions, sizes, max_steps=STEPS, **options).sentences
    captions = [[t for t in row if t != model.vocabulary.end] for row in tokens[:, 0].tolist()]
    assert lengths[:, 0].tolist() == [min(STEPS, len(caption) + 1) for caption in captions]
    return captions


def test_captions_follow_the_formula_in_groups_of_mixed_sizes(captioner):
    model, regions = captioner
    groups = [[0, 1, 2], [3], [4, 5]]
    expected = [naive_caption(model, regions, p, group, 0.8) for group in groups for p in group]
    assert captions_of(model, regions, SIZES, detail=0.8) == expected
    assert expected != captions_of(model, regions, SIZES, detail=0)


def test_a_lone_picture_and_copies_get_the_caption_of_no_contrast(captioner):
    model, regions = captioner
    plain = captions_of(model, regions, SIZES, detail=0)
    assert all(plain)
    assert captions_of(model, regions, [1] * len(plain), detail=1) == plain
    assert captions_of(model, regions.repeated(2), [2] * len(plain), detail=1)[::2] == plain


@pytest.mark.parametrize("captioner", ["idefics3"], indirect=True)
def test_with_an_opening_a_caption_is_one_sentence_that_starts_so(captioner):
    model, regions = captioner
    opening, full_stop = model.vocabulary.encode_opening("The red"), model.vocabulary.ids["."]
    weight, bias = model.classifier.copy()
    bias[full_stop] += 100
    options = {"classifier": Classifier(weight, bias), "opening": opening}
    assert captions_of(model, regions, SIZES, **options) == [[*opening, full_stop]] * sum(SIZES)


def test_the_classifier_beneath_is_the_one_given(captioner):
    model, regions = captioner
    word = model.vocabulary.ids["red"]
    weight, bias = model.classifier.copy()
    bias[word] += 100
    captions = captions_of(model, regions, SIZES, classifier=Classifier(weight, bias))
    assert {caption[0] for caption in captions} == {word}
