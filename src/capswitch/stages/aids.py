"""Stage `aids`: what some objectives need before they train. One serves every model and seed."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from capswitch.config import schema
from capswitch.config.job_params import (
    WordLimit,
    part_of,
)
from capswitch.config.schema import Section
from capswitch.metrics.evaluation import Evaluation
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import EMBEDDINGS, Task
from capswitch.training.files import AID

if TYPE_CHECKING:
    from torch import Tensor

    from capswitch.data.vocabulary import Vocabulary
    from capswitch.stages.shared.inputs import Inputs

VERSION = 1
_REWARDED_SPLITS = ("train", "val")
_REWARD_KEY = "comparisons.reward_model"


class ClipPrefix(Section):
    clip_prefix: str


class Params(Section):
    """Each aid has only the keys that `select` gives it."""

    precision: str | None = None
    vocabulary: WordLimit | None = None
    nli_model: str | None = None
    reward_model: str | None = None
    grammar: schema.Grammar | None = None
    evaluate: ClipPrefix | None = None


def select(study: Study, aid: str) -> Params:
    section, precision = study.params.comparisons, study.params.precision
    if aid == "similar_images":
        return Params(vocabulary=study.word_limit)
    if aid == "entailment":
        return Params(
            precision=None if section.nli_model == "word_overlap" else precision,
            nli_model=study.by_content(section.nli_model),
        )
    is_listener = section.reward_model == "listener"
    return Params(
        precision=precision,
        vocabulary=study.word_limit,
        reward_model=study.by_content(section.reward_model),
        grammar=section.grammar,
        evaluate=None if is_listener else part_of(study.params.evaluate, ClipPrefix),
    )


def run(params: Params, task: Task) -> None:
    """Make one aid: entailment judgements, lists of similar images, or a tuned reward model."""
    from capswitch.stages.shared.inputs import Inputs

    inputs = Inputs(task)
    if params.nli_model:
        _judge_entailments(params, inputs, params.nli_model)
    elif params.reward_model is None:
        _find_similar_images(params, inputs)
    elif task.has("listener"):
        _tune_listener(params, inputs)
    else:
        _tune_clip(params, inputs, params.reward_model)


def _find_similar_images(params: Params, inputs: Inputs) -> None:
    """Write each training image's nearest others, and its references' CIDEr against theirs."""
    from capswitch.core.tensor_files import write_tensors
    from capswitch.models.matching.retriever import Listener
    from capswitch.training.objectives.cider_btw import (
        reference_cider_against_similar,
        similar_images,
    )

    assert params.vocabulary
    listener = inputs.model(Listener, "listener")
    batches = inputs.single_captions("train", listener, 1, params.vocabulary.max_words)
    similar = similar_images(listener, batches.split)
    tensors = {"similar": similar, "between": reference_cider_against_similar(batches, similar)}
    write_tensors(inputs.task.out / AID, "similar images", tensors)


def _judge_entailments(params: Params, inputs: Inputs, name: str) -> None:
    """Write which of each training image's references entail which others."""
    from capswitch.training.objectives.nli import Entails, word_overlap, write_entailments

    task = inputs.task
    judge: Entails = word_overlap
    if name != "word_overlap":
        from capswitch.training.objectives.pretrained_nli import PretrainedNli

        assert params.precision
        revision = job_revision(task, name, "comparisons.nli_model")
        judge = PretrainedNli(task.context.place(name), inputs.device, params.precision, revision)
    examples = inputs.corpus.split("train")
    write_entailments(examples, judge, task.out / AID, task.context.save_every_seconds)


def _tune_listener(params: Params, inputs: Inputs) -> None:
    """Make the reward model from the study's listener."""
    import torch

    from capswitch.metrics.trained import TrainedRetriever
    from capswitch.models.matching.retriever import Listener

    listener = inputs.model(Listener, "listener")
    embed = TrainedRetriever(listener, inputs.store, inputs.device).embed_images
    images = {split: torch.from_numpy(embed(inputs.ids(split))) for split in _REWARDED_SPLITS}
    settings = listener.settings
    sizes = {key: settings[key] for key in settings if key not in ("temperature", "rivals")}
    weights = {f"reader.{key}": value for key, value in listener.state_dict().items()}
    encoder = ("listener", sizes, settings["temperature"])
    _tune_for_grammar(params, inputs, listener.vocabulary, encoder, weights, images)


def _tune_clip(params: Params, inputs: Inputs, name: str) -> None:
    """Make the reward model from a pretrained model like CLIP."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    from capswitch.data.hub import Hub
    from capswitch.data.subwords import Subwords
    from capswitch.metrics.image_text import PretrainedImageText

    assert params.precision and params.evaluate
    task, places = inputs.task, inputs.task.context.places
    revision = job_revision(task, name, _REWARD_KEY)
    hub = Hub(places.get(name, name), _REWARD_KEY, "a model like CLIP, or 'listener'", revision)
    clip = hub.model(AutoModel)
    if not all(hasattr(clip, part) for part in ("text_model", "vision_model", "logit_scale")):
        raise hub.unusable("it does not embed both images and texts")
    evaluation = Evaluation(
        [],
        settings={_REWARD_KEY: name, f"{_REWARD_KEY}_revision": revision},
        places=places,
        cache=EMBEDDINGS,
        device=inputs.device.type,
        precision=params.precision,
    )
    embed = PretrainedImageText(evaluation, _REWARD_KEY).embed_images
    images = {}
    for split in _REWARDED_SPLITS:
        ids = inputs.ids(split)
        paths = task.pictures(ids)
        if len(paths) < len(ids):
            raise hub.unusable("it needs the image files; say where they are with data.images")
        images[split] = torch.from_numpy(embed(ids, [paths[image] for image in ids]))
    config = {key: value for key, value in clip.config.to_dict().items() if key != "_name_or_path"}
    options = {"config": config, "prefix": params.evaluate.clip_prefix}
    encoder = ("pretrained", options, 1 / float(clip.logit_scale.detach().exp()))
    vocabulary = Subwords(hub.load(AutoTokenizer), 0, 0, clip.config.text_config.vocab_size)
    _tune_for_grammar(params, inputs, vocabulary, encoder, clip.state_dict(), images)


def _tune_for_grammar(
    params: Params,
    inputs: Inputs,
    vocabulary: Vocabulary,
    encoder: tuple[str, dict[str, Any], float],
    weights: Mapping[str, Tensor],
    images: Mapping[str, Tensor],
) -> None:
    """Train a reward model's text encoder to prefer grammatical captions, and save it.

    `encoder` is its kind, options and temperature, and `weights` include its starting weights.
    `images` are each split's embeddings, [images, size].
    """
    import torch

    from capswitch.models.matching.reward_model import RewardModel
    from capswitch.stages.shared.train import train
    from capswitch.training.objectives.grammar import Grammar, grammar_scores

    assert params.grammar and params.precision and params.vocabulary
    torch.manual_seed(0)
    model = RewardModel(vocabulary, *encoder, {split: [*images[split].shape] for split in images})
    model.text.load_state_dict({key: weights[key] for key in model.text.state_dict()})
    for split, embedded in images.items():
        model.get_buffer(f"{split}_images").copy_(embedded)
    max_words = params.vocabulary.max_words
    held_out = inputs.single_captions("val", model, params.grammar.batch_size, max_words)
    train(
        inputs,
        model,
        Grammar(),
        partial(grammar_scores, batches=held_out),
        params.grammar,
        seed=0,
        stream="grammar",
        max_words=max_words,
        precision=params.precision,
    )
