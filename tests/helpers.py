"""Tiny data and models for the library's tests."""

import contextlib
import io
import json
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from capswitch.cli import main
from capswitch.config import schema
from capswitch.core.registry import ARCHITECTURES, OBJECTIVES
from capswitch.core.tensor_files import write_tensors
from capswitch.data.batches import Batches, ForcedCaptions, Sentences, Split
from capswitch.data.corpus import Corpus, Example
from capswitch.data.features.store import FeatureStore, ImageFeatures, write_store
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.captioner import Captioner
from capswitch.models.matching.retriever import Listener, Retriever
from capswitch.models.matching.reward_model import RewardModel
from capswitch.training.files import AID
from capswitch.training.loop import LoopSettings, Trainer
from capswitch.training.objective import Setup
from capswitch.training.objectives.cider_btw import reference_cider_against_similar, similar_images
from capswitch.training.objectives.nli import write_entailments
from capswitch.training.optimiser import Schedule
from capswitch.training.validation import greedy_scores

CHECKOUT = Path(__file__).parents[1]
CPU = torch.device("cpu")
FEATURE_SIZE = 8
ANIMALS = ["dog", "cat", "bird", "horse"]
PLACES = ["on a bed", "in the snow", "with a red ball", "outside"]
_LSTM = {"embedding_size": 12, "hidden_size": 16, "attention_size": 8, "dropout": 0.0}
_TRANSFORMER = {
    "hidden_size": 16,
    "feedforward_size": 24,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "heads": 2,
    "dropout": 0.0,
    "region_dropout": 0.0,
}
_POOLED = {"embedding_size": 12, "hidden_size": 16, "dropout": 0.0}
SIZES = {
    "att2in": _LSTM,
    "updown": _LSTM,
    "transformer": _TRANSFORMER,
    "adaatt": _LSTM,
    "aoa": {
        "embedding_size": 12,
        "hidden_size": 16,
        "refiner_layers": 2,
        "heads": 2,
        **dict.fromkeys(("dropout", "attention_dropout", "gate_dropout"), 0.0),
    },
    "object_relation": _TRANSFORMER,
    "vinvl": {
        "hidden_size": 16,
        "feedforward_size": 24,
        "layers": 2,
        "heads": 2,
        "dropout": 0.0,
        "masking": "each",
        "tag_slots": 0,
    },
    "visual_paraphrase": _LSTM | {"draft_steps": 6},
    "cvae": _POOLED | {"latent_size": 4},
    "gmm_cvae": _POOLED | {"latent_size": 4, "objects": 6},
    "cap_gan": _POOLED | {"layers": 2, "noise_size": 3},
}
# Those that a study can list under `models`, and the objectives that train any of them.
MODELS = [name for name, each in ARCHITECTURES.items() if not each.method_only]
RETRAININGS = [name for name, each in OBJECTIVES.items() if not each.architecture]


def example(name, *captions, split="train"):
    return Example(str(name), f"{name}.jpg", split, list(captions), list(captions))


def split_of(examples, features, folder, device=CPU, min_count=1):
    boxes = np.random.default_rng(1).uniform(size=(99, 2, 2)).cumsum(1).reshape(99, 4) / 2
    images = (
        ImageFeatures(each.id, regions, boxes[: len(regions)].astype(np.float32))
        for each, regions in zip(examples, features, strict=True)
    )
    write_store(folder / "features.h5", images, {"backbone": "test"})
    vocabulary = Vocabulary.build(Corpus(examples), min_count)
    return Split(examples, FeatureStore(folder / "features.h5"), vocabulary, device)


def tiny_split(folder, device=CPU):
    """Sixteen images of 1 to 5 regions, whose features say which animal is where."""
    random = np.random.default_rng(0)
    examples, features = [], []
    for number in range(16):
        animal, place = ANIMALS[number % 4], PLACES[number // 4]
        captions = [f"a {animal} {place}", f"a {animal} is {place}", f"the {animal} {place}"]
        examples.append(example(number, *captions))
        regions = 0.1 * random.normal(size=(1 + number % 5, FEATURE_SIZE))
        regions[:, [number % 4, 4 + number // 4]] += 2
        features.append(regions.astype(np.float32))
    return split_of(examples, features, folder, device)


def tiny_model(split, architecture="att2in", seed=0, **sizes):
    torch.manual_seed(seed)
    model = Captioner(split.vocabulary, architecture, FEATURE_SIZE, SIZES[architecture] | sizes)
    return model.to(split.device).eval()


def batches_of(split, batch_size=4, captions_per_image=3, seed=0, max_words=16):
    return Batches(
        split,
        batch_size=batch_size,
        captions_per_image=captions_per_image,
        max_words=max_words,
        seed=seed,
    )


def schedule_of(lr, schedule="constant", **keys):
    """Return a Schedule, with the schema's defaults for the keys that are left out."""
    loop = schema.Loop(lr=lr, schedule=schedule, **keys)
    return Schedule(**loop.pick(field.name for field in fields(Schedule)))


def loop_settings(precision="auto", keep_last=False, **keys):
    """Return LoopSettings, with the schema's defaults for the keys that are left out."""
    names = {field.name for field in fields(LoopSettings)} - {"precision", "keep_last"}
    return LoopSettings(**schema.Loop(**keys).pick(names), precision=precision, keep_last=keep_last)


def trainer(model, objective, split, folder, lr=0.02, **settings):
    validate = partial(greedy_scores, split=split, max_steps=10)
    loop = loop_settings(**{"epochs": 2, "log_every": 1, **settings})
    return Trainer(model, objective, batches_of(split), schedule_of(lr), loop, validate, folder)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def copy_weights(model):
    return {key: tensor.clone() for key, tensor in model.state_dict().items()}


def write_pictures(folder, names):
    """Small pictures, no two alike."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 12), (37 * number % 256, 91 * number % 256, number // 2)).save(
            folder / name
        )


def command(capsys, *arguments, fails=False):
    """Run `capswitch` in this process, and give what it printed."""
    status = main([str(each) for each in arguments])
    printed = capsys.readouterr()
    assert bool(status) == fails, printed
    return printed


def command_json(capsys, *arguments, fails=False):
    return json.loads(command(capsys, *arguments, "--json", fails=fails).out)


def tiny_listener(split):
    torch.manual_seed(0)
    listener = Listener(split.vocabulary, FEATURE_SIZE, 6, 0.0, 0.1, 3).to(split.device).eval()
    listener.rivals.copy_(listener.embed_images(split.regions(range(3))).detach())
    return listener


def aligned_models(split, folder):
    """A retriever and a listener on a small random encoder, before any training."""
    from capswitch.models.matching.text_encoder import TextEncoder

    from pretrained_models import save_random

    encoder = TextEncoder(str(save_random("bert", folder)), "")
    sizes = {"feature_size": FEATURE_SIZE, "hidden_size": 6, "dropout": 0.0, "text_size": 16}
    retriever = Retriever(encoder.vocabulary(), **sizes, encoder=encoder)
    listener = Listener(split.vocabulary, **sizes, temperature=0.1, rivals=0)
    listener.init_words(encoder, CPU)
    for model in (retriever, listener):
        model.eval().align(batches_of(Split(split.examples, split.store, model.vocabulary, CPU)))
    return retriever, listener


def talkative(split, architecture, seed=0):
    """A random model that is decided, and ends its captions at varied lengths."""
    model = tiny_model(split, architecture, seed)
    with torch.no_grad():
        model.output.weight *= 3 if "feedforward_size" in SIZES[architecture] else 25
        model.output.bias[0] += 1
    return model


@torch.no_grad()
def next_log_probs(model, regions, prefix):
    forced = ForcedCaptions.of(Sentences.pad([[[*prefix, 0]]]), 0, CPU)
    return model.classifier(model.body(regions, forced))[-1].log_softmax(-1).tolist()


@torch.no_grad()
def uniform(model):
    """Every token is as likely as any other."""
    model.output.weight.zero_()
    model.output.bias.zero_()
    return model


def trained_weights(objective, split, folder, architecture="att2in"):
    """After an epoch with dropout, whatever validation would have kept."""
    run = trainer(tiny_model(split, architecture, dropout=0.2), objective, split, folder)
    objective.prepare(run.model, run.batches)
    start = copy_weights(run.model)
    for _ in range(run.batches.per_epoch):
        run.take_step()
    assert not same_weights(start, run.model.state_dict())
    return copy_weights(run.model)


def tiny_setup(split, folder):
    """With all that any method needs."""
    names = ("listener", "similar_images", "entailment", "reward_model")
    aids, listener = {name: folder / name for name in names}, tiny_listener(split)
    listener.save(aids["listener"], {})
    similar = similar_images(listener, split)
    found = {
        "similar": similar,
        "between": reference_cider_against_similar(batches_of(split), similar),
    }
    write_tensors(aids["similar_images"] / AID, "similar images", found)

    def longer(pairs):
        return [float(len(premise) > len(hypothesis)) for premise, hypothesis in pairs]

    write_entailments(split.examples, longer, aids["entailment"] / AID, 99)
    sizes = {"feature_size": FEATURE_SIZE, "hidden_size": 6, "dropout": 0.0}
    model = RewardModel(split.vocabulary, "listener", sizes, 0.1, {"train": [len(split), 6]})
    model.train_images.copy_(listener.embed_images(split.regions(range(len(split)))).detach())
    model.save(aids["reward_model"], {})
    return Setup({"max_steps": 6}, {}, aids)


def code_of_card(folder):
    """Return the Python in the folder's model card."""
    return (folder / "README.md").read_text().partition("```python\n")[2].partition("\n```")[0]


def printed_by(code, folder):
    """Return the lines that the code prints, when it runs in the folder."""
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})
    return output.getvalue().splitlines()
