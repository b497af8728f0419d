"""Stage `aids`: what some objectives need before they train. One serves every model and seed."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capswitch.core.tensor_files import write_tensors
from capswitch.data.vocabulary import Vocabulary
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.matching.retriever import Listener
from capswitch.models.matching.reward_model import RewardModel
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.task import EMBEDDINGS, Task
from capswitch.stages.shared.train import train
from capswitch.training.files import AID
from capswitch.training.objectives.cider_btw import references_between, similar_images
from capswitch.training.objectives.grammar import Grammar, grammar_scores
from capswitch.training.objectives.nli import Entails, word_overlap, write_entailments

_REWARDED_SPLITS = ("train", "val")
_KEY = "comparisons.reward_model"


def run(task: Task) -> None:
    inputs, params = Inputs(task), task.params
    if params.nli_model:
        _judge_entailments(inputs, params.nli_model)
    elif params.reward_model is None:
        _find_similar_images(inputs)
    elif task.has("listener"):
        _tune_listener(inputs)
    else:
        _tune_clip(inputs, params.reward_model)


def _find_similar_images(inputs: Inputs) -> None:
    listener = inputs.model(Listener, "listener")
    batches = inputs.single_captions("train", listener, 1)
    similar = similar_images(listener, batches.split)
    found = {"similar": similar, "between": references_between(batches, similar)}
    write_tensors(inputs.task.out / AID, "similar images", found)


def _judge_entailments(inputs: Inputs, name: str) -> None:
    task = inputs.task
    judge: Entails = word_overlap
    if name != "word_overlap":
        from capswitch.training.objectives.pretrained_nli import PretrainedNli

        place, revision = (
            task.context.place(name),
            job_revision(task, name, "comparisons.nli_model"),
        )
        judge = PretrainedNli(place, inputs.device, task.params.precision, revision)
    examples, seconds = inputs.corpus.split("train"), task.context.save_every_seconds
    write_entailments(examples, judge, task.out / AID, seconds)


def _tune_listener(inputs: Inputs) -> None:
    listener = inputs.model(Listener, "listener")
    embed = TrainedRetriever(listener, inputs.store, inputs.device).embed_images
    images = {split: torch.from_numpy(embed(inputs.ids(split))) for split in _REWARDED_SPLITS}
    sizes = {k: v for k, v in listener.settings.items() if k not in ("temperature", "rivals")}
    weights = {f"reader.{key}": value for key, value in listener.state_dict().items()}
    encoder = ("listener", sizes, listener.settings["temperature"])
    _tune_for_grammar(inputs, listener.vocabulary, encoder, weights, images)


def _tune_clip(inputs: Inputs, name: str) -> None:
    from transformers import AutoModel, AutoTokenizer

    from capswitch.data.hub import Hub
    from capswitch.data.subwords import Subwords
    from capswitch.metrics.image_text import PretrainedImageText

    task, places = inputs.task, inputs.task.context.places
    revision = job_revision(task, name, _KEY)
    hub = Hub(places.get(name, name), _KEY, "a model like CLIP, or 'listener'", revision)
    clip = hub.model(AutoModel)
    if not all(hasattr(clip, part) for part in ("text_model", "vision_model", "logit_scale")):
        raise hub.unusable("it does not embed both images and texts")
    how: dict[str, Any] = {"device": inputs.device.type, "precision": task.params.precision}
    settings = {_KEY: name, f"{_KEY}_revision": revision}
    evaluation = Evaluation([], settings=settings, places=places, cache=EMBEDDINGS, **how)
    embed, images = PretrainedImageText(evaluation, _KEY).embed_images, {}
    for split in _REWARDED_SPLITS:
        ids = inputs.ids(split)
        paths = task.pictures(ids)
        if len(paths) < len(ids):
            raise hub.unusable("it needs the image files; say where they are with data.images")
        images[split] = torch.from_numpy(embed(ids, [paths[image] for image in ids]))
    config = {k: v for k, v in clip.config.to_dict().items() if k != "_name_or_path"}
    options = {"config": config, "prefix": task.params.evaluate.clip_prefix}
    encoder = ("pretrained", options, 1 / float(clip.logit_scale.detach().exp()))
    vocabulary = Subwords(hub.load(AutoTokenizer), 0, 0, clip.config.text_config.vocab_size)
    _tune_for_grammar(inputs, vocabulary, encoder, clip.state_dict(), images)


def _tune_for_grammar(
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
    loop, precision = inputs.params.grammar, inputs.params.precision
    held_out = inputs.single_captions("val", model, loop.batch_size)
    validate = partial(grammar_scores, batches=held_out)
    train(inputs, model, Grammar(), validate, loop, seed=0, stream="grammar", precision=precision)
