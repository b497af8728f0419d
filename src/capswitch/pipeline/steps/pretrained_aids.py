"""Stage `aids`, with the papers' kinds of model in place of our stand-ins."""

import torch
from transformers import AutoModel, AutoTokenizer

from capswitch.data.hub import Hub
from capswitch.data.subwords import Subwords
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.pipeline.job import EMBEDDINGS, Task
from capswitch.pipeline.steps.aids import REWARDED_SPLITS, tune_for_grammar
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.pictures import pictures
from capswitch.training.entailment import write_entailments
from capswitch.training.files import AID
from capswitch.training.pretrained_nli import PretrainedNli

_KEY = "comparisons.reward_model"


def judge_by_model(task: Task) -> None:
    inputs, name = Inputs(task), task.params["nli_model"]
    place = task.context.places.get(name, name)
    judge = PretrainedNli(place, inputs.device, task.params["precision"])
    examples, seconds = inputs.corpus.split("train"), task.context.save_every_seconds
    write_entailments(examples, judge, task.out / AID, seconds)


def tune_clip(task: Task) -> None:
    inputs, name, places = Inputs(task), task.params["reward_model"], task.context.places
    hub = Hub(places.get(name, name), _KEY, "a model like CLIP, or 'listener'")
    whole = hub.model(AutoModel)
    if not all(hasattr(whole, part) for part in ("text_model", "vision_model", "logit_scale")):
        raise hub.unusable("it does not embed both images and texts")
    how = {"device": inputs.device.type, "precision": task.params["precision"]}
    setting = Evaluation([], settings={_KEY: name}, places=places, cache=EMBEDDINGS, **how)
    embed, images = PretrainedImageText(setting, _KEY).embed_images, {}
    for split in REWARDED_SPLITS:
        ids = [example.id for example in inputs.corpus.split(split)]
        paths = pictures(task.input("images"), task.context, ids)
        if len(paths) < len(ids):
            raise hub.unusable("it needs the image files; say where they are with data.images")
        images[split] = torch.from_numpy(embed(ids, [paths[image] for image in ids]))
    config = {k: v for k, v in whole.config.to_dict().items() if k != "_name_or_path"}
    options = {"config": config, "prefix": task.params["evaluate"]["clip_prefix"]}
    encoder = ("pretrained", options, 1 / float(whole.logit_scale.detach().exp()))
    vocabulary = Subwords(hub.load(AutoTokenizer), 0, 0, whole.config.text_config.vocab_size)
    tune_for_grammar(inputs, vocabulary, encoder, whole.state_dict(), images)
