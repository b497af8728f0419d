from functools import partial

import pytest
import torch

from capswitch.core.registry import ARCHITECTURES
from capswitch.decoding.beam import beam_search
from capswitch.decoding.captions import caption_split
from capswitch.decoding.decoder_state import encoded_once
from capswitch.decoding.sampling import greedy
from capswitch.decoding.together import caption_together
from capswitch.models.classifier import Classifier

from helpers import talkative


def classifiers_near(model, count):
    weight, bias = model.classifier.copy()
    return [
        Classifier(weight + weight.std() * torch.randn_like(weight), bias) for _ in range(count)
    ]


@pytest.mark.parametrize("architecture", list(ARCHITECTURES))
@pytest.mark.parametrize("decoder", [beam_search, greedy])
def test_each_classifier_gets_the_captions_that_it_would_alone(split, architecture, decoder):
    model, search = talkative(split, architecture), partial(decoder, max_steps=6)
    model.output.bias.data[0] -= 3  # or a beam would find only empty captions
    classifiers = classifiers_near(model, 2)
    alone = [
        caption_split(model, split, partial(search, classifier=classifier), batch_size=16)
        for classifier in classifiers
    ]
    assert alone[0] != alone[1]
    results = caption_together(model.train(), classifiers, split, search, batch_size=7)
    assert [result.captions for result in results] == alone


def test_each_image_is_encoded_once_among_images_of_its_size(split, monkeypatch):
    model, batches = talkative(split, "transformer"), []
    encode = model.body.encode

    def recording(regions):
        batches.append(regions.mask.sum(1).tolist())
        return encode(regions)

    monkeypatch.setattr(model.body, "encode", recording)
    caption_together(model, classifiers_near(model, 3), split, greedy, batch_size=6)
    assert batches == [[5, 5, 5, 4, 4, 4], [3, 3, 3, 2, 2, 2], [1, 1, 1, 1]]


@torch.no_grad()
def test_an_encoding_serves_no_other_body_or_images(split):
    model, other = talkative(split, "att2in"), talkative(split, "att2in", seed=1)
    regions, other_regions = split.regions([0, 1]), split.regions([2, 3])
    expected = greedy(other, regions), greedy(model, other_regions)
    with encoded_once(model.body, regions):
        found = greedy(other, regions), greedy(model, other_regions)
    torch.testing.assert_close(found, expected)
