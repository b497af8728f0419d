# What all rules share.
#
# A rule names a job's files. Its parameters and its work are in src/capswitch/stages/, in the file
# of the rule's name.
#
# A job leaves a record.json of its parameters, versions, inputs and outputs. `if_stale` holds that
# record against the rule, so a job reruns for exactly what its `input:` and `params:` give.
# Outputs are marked update(): a job replaces them whole, or leaves them as they are.
# Memory, in GB, and hours are our estimates for COCO on one GPU. `sized` scales them to the study.

import re
from functools import cache

from capswitch.core.run_id import RunId
from capswitch.pipeline.launcher import WORKER, Launcher
from capswitch.stages import STAGES

# Checks the parameters, the plug-ins and the data's place before any job starts.
launcher = Launcher(workflow, config)
study, if_stale, sized = launcher.study, launcher.if_stale, launcher.resources
PARAMS = study.params

CORPUS = "results/corpus/corpus.json"
VOCABULARY = "results/corpus/vocabulary.json"
IMAGES = "results/corpus/images.json"
FEATURES = "results/features/features.h5"
LISTENER = "results/listener/weights.safetensors"
DISTILLED = "results/distil/{run}/scores.json"
RETRIEVER = [] if PARAMS.evaluate.retriever else "results/retriever/weights.safetensors"

IS_CHAT = study.sources.is_chat
TOKENS = "results/image_tokens/features.h5" if IS_CHAT else []

TRAINS = study.trains  # a study with a base has neither CE nor RL, unless chat.head_rl is set
THREADS, threads_of = launcher.context.threads, launcher.context.threads_of
TRAINERS = PARAMS.processes if study.is_from_scratch else 1
EXTRACTORS = 1 if PARAMS.features.path else PARAMS.processes


def params_of(name, **others):
    """Return a rule's `params:`, which are what the stage's `select` gives for each job."""
    stage = STAGES[name]

    @cache
    def selected(wildcard_items):
        return stage.select(study, dict(wildcard_items))

    def getter(key):
        # A job leaves out some keys while they have their default.
        return lambda wildcards: selected(tuple(wildcards.items())).get(key)

    return {key: getter(key) for key in stage.keys} | others


def when(condition, value):
    """Return the input, or else nothing. The condition may be a function of the wildcards."""
    if callable(condition):
        return lambda wildcards: value if condition(wildcards) else []
    return value if condition else []


def one_of(names):
    """Return a regular expression for exactly these names. With none, it matches nothing."""
    return "(?:" + "|".join(map(re.escape, names)) + ")" if names else "(?!)"


def is_model(wildcards):
    return wildcards.run != "human"


def model_of(wildcards):
    return RunId.parse(wildcards.run).model


def model_features(wildcards):
    """Return the run's own features, if `features.per_model` gives it any."""
    model = model_of(wildcards)
    return when(model in PARAMS.features.per_model, f"results/model_features/{model}/features.h5")


@cache
def study_of(run):
    """Return the study with the `per_model` keys of the run's model in place."""
    return study.for_model(RunId.parse(run).model)


def for_runs(pattern, *others):
    """Return the pattern's file for each of the study's runs, and for any other names."""
    return expand(pattern, run=[*study.runs, *others])


def retrained_weights(run, method):
    cells = study_of(run).comparisons.trained_cells(method)
    return [f"results/retrain/{run}-{cell}/weights.safetensors" for cell in cells]


RUN = RunId.pattern(one_of(study.sources.models))


wildcard_constraints:
    run=RUN,


onstart:
    launcher.start()


onsuccess:
    launcher.finish()


onerror:
    launcher.finish()
