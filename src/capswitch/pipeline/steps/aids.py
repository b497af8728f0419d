"""Stage `aids`: what some methods need before they train."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capswitch.data.batches import Batches, Split
from capswitch.data.vocabulary import Vocabulary
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.listener import Listener
from capswitch.models.reward_model import RewardModel
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.tensor_files import write_tensors
from capswitch.training.entailment import word_overlap, write_entailments
from capswitch.training.files import AID
from capswitch.training.grammar import Grammar, grammar_scores
from capswitch.training.similar_images import references_between, similar_images

REWARDED_SPLITS = ("train", "val")


def find_similar_images(task: Task) -> None:
    inputs = Inputs(task)
    listener = inputs.model(Listener, "listener")
    batches = _single_captions(inputs, inputs.split("train", listener), 1)
    similar = similar_images(listener, batches.split)
    found = {"similar": similar, "between": references_between(batches, similar)}
    write_tensors(task.out / AID, "similar images", found)


def judge_by_overlap(task: Task) -> None:
    examples, seconds = Inputs(task).corpus.split("train"), task.context.save_every_seconds
    write_entailments(examples, word_overlap, task.out / AID, seconds)


def tune_listener(task: Task) -> None:
    inputs = Inputs(task)
    listener = inputs.model(Listener, "listener")
    embed = TrainedRetriever(listener, inputs.store, inputs.device).embed_images
    ids = {split: [each.id for each in inputs.corpus.split(split)] for split in REWARDED_SPLITS}
    images = {split: torch.from_numpy(embed(ids[split])) for split in ids}
    sizes = {key: listener.settings[key] for key in ("feature_size", "hidden_size", "dropout")}
    weights = {f"reader.{key}": value for key, value in listener.state_dict().items()}
    temperature = listener.settings["temperature"]
    tune_for_grammar(inputs, listener.vocabulary, ("listener", sizes, temperature), weights, images)


def tune_for_grammar(
    inputs: Inputs,
    vocabulary: Vocabulary,
    encoder: tuple[str, dict[str, Any], float],
    weights: Mapping[str, Tensor],
    images: Mapping[str, Tensor],
) -> None:
    """`encoder` is its kind, its options and its temperature. `weights` include its own."""
    torch.manual_seed(0)
    model = RewardModel(vocabulary, *encoder, {split: [*images[split].shape] for split in images})
    model.text.load_state_dict({key: weights[key] for key in model.text.state_dict()})
    for split, embedded in images.items():
        model.get_buffer(f"{split}_images").copy_(embedded)
    size = inputs.task.params["grammar"]["batch_size"]
    held_out = _single_captions(inputs, inputs.split("val", model), size)
    fit(inputs, model, Grammar, partial(grammar_scores, batches=held_out), 0, "grammar")


def _single_captions(inputs: Inputs, split: Split, batch_size: int) -> Batches:
    most = inputs.task.params["vocabulary"]["max_words"]
    return Batches(split, batch_size=batch_size, captions_per_image=1, max_words=most, seed=0)
