"""Stage `matcher`: the model behind our stand-in for TIGEr."""

from functools import partial

from capswitch.config import schema
from capswitch.config.job_params import WordLimit, part_of
from capswitch.config.schema import Section
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task

VERSION = 1
ISOLATED = True


class MatcherSettings(schema.Loop):
    """The section `retriever`, without its text encoder."""

    seed: int
    hidden_size: int
    dropout: float
    temperature: float


class Params(Section):
    vocabulary: WordLimit
    matcher: MatcherSettings


def select(study: Study) -> Params:
    matcher = part_of(study.params.retriever, MatcherSettings)
    return Params(vocabulary=study.word_limit, matcher=matcher)


def run(params: Params, task: Task) -> None:
    import torch

    from capswitch.models.matching.matcher import Matcher
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.train import train
    from capswitch.training.objectives.contrastive import Contrastive, pooled_recall

    inputs, settings = Inputs(task), params.matcher
    torch.manual_seed(settings.seed)
    model = Matcher(inputs.vocabulary(), inputs.store.size, settings.hidden_size, settings.dropout)
    validate = partial(pooled_recall, split=inputs.split("val", model))
    objective = Contrastive(temperature=settings.temperature)
    train(
        inputs,
        model,
        objective,
        validate,
        settings,
        seed=settings.seed,
        stream="matcher",
        max_words=params.vocabulary.max_words,
    )
