import json
import random

import pytest
import torch
from pycocoevalcap.cider.cider import Cider

from capswitch.data.batches import Sentences
from capswitch.data.tokens import tokenize
from capswitch.metrics.cider_d import CiderD, text_cider

from helpers import CPU


def both_ciders(references, captions, size, dtype=torch.float64):
    """Per-image scores of captions given as ids: ours, then pycocoevalcap's."""
    ours = CiderD(references, size, CPU, dtype)(
        Sentences.pad([[each] for each in captions]), Sentences.pad(references)
    )

    def text(ids):
        return " ".join(map(str, ids))

    truths = {n: [text(each) for each in group] for n, group in enumerate(references)}
    theirs = Cider().compute_score(truths, {n: [text(each)] for n, each in enumerate(captions)})
    return ours[:, 0].tolist(), theirs[1].tolist()


@pytest.fixture(scope="module")
def coco(real_data):
    folder = real_data / "coco-scores"
    references = {}
    for each in json.loads((folder / "references.json").read_text())["annotations"]:
        references.setdefault(each["image_id"], []).append(" ".join(tokenize(each["caption"])))
    results = json.loads((folder / "puret.json").read_text())
    captions = [" ".join(tokenize(each["caption"])) for each in results]
    return [references[each["image_id"]] for each in results], captions


def test_cider_d_equals_pycocoevalcaps_on_real_captions(coco):
    references, captions = coco[0][:1000], coco[1][:1000]
    ids = {}

    def encode(texts):
        return [[ids.setdefault(word, len(ids)) for word in text.split()] for text in texts]

    encoded = [encode(group) for group in references], encode(captions)
    ours, theirs = both_ciders(*encoded, len(ids))
    assert ours == pytest.approx(theirs, abs=1e-6)
    assert both_ciders(*encoded, len(ids), torch.float32)[0] == pytest.approx(theirs, abs=1e-5)
    assert text_cider(references, captions) == pytest.approx(sum(theirs) / 10, abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_cider_d_equals_pycocoevalcaps_with_repeats_and_short_sentences(seed):
    chance = random.Random(seed)
    size = chance.choice([6, 9488, 250_000])
    words = [0, size - 1, *chance.sample(range(size), 4)]

    def sentence(shortest):
        return chance.choices(words, k=chance.randint(shortest, chance.choice([2, 12])))

    references = [[sentence(1) for _ in range(chance.randint(1, 6))] for _ in range(8)]
    ours, theirs = both_ciders(references, [sentence(0) for _ in range(8)], size)
    assert ours == pytest.approx(theirs, abs=1e-9)
