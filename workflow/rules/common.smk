# What all rules share.
#
# A job leaves a record.json of its parameters, versions, inputs and outputs. `if_stale` holds that
# record against the rule, so a job reruns for exactly what its `input:` and `params:` name.
# Outputs are marked update(): a job replaces them whole, or leaves them as they are.
# Memory, in GB, and hours are our estimates for COCO on one GPU. `sized` scales them to the study.

import re

from capswitch.pipeline.launcher import WORKER, Launcher

# Checks the parameters, the plug-ins and the data's place before any job starts.
launcher = Launcher(workflow, config)
study, if_stale, sized = launcher.study, launcher.if_stale, launcher.resources
P = study.params

CORPUS = "results/corpus/corpus.json"
VOCABULARY = "results/corpus/vocabulary.json"
IMAGES = "results/corpus/images.json"
FEATURES = "results/features/features.h5"
LISTENER = "results/listener/weights.safetensors"
DISTILLED = "results/distil/{run}/scores.json"
RETRIEVER = [] if P.evaluate.retriever else "results/retriever/weights.safetensors"

IS_CHAT = study.sources.is_chat
TOKENS = "results/image_tokens/features.h5" if IS_CHAT else []

FROM_SCRATCH = P.base is None
# A study with a base has neither CE nor RL, unless RL trains a chat model's last layer.
TRAINS = FROM_SCRATCH or (IS_CHAT and P.chat.head_rl)
MAX_WORDS = study.only("vocabulary", "max_words")
SWITCH_BOUNDS = study.only("select", "min_cider_share", "max_chair_rise")
THREADS, threads_of = launcher.context.threads, launcher.context.threads_of
TRAINERS = P.processes if FROM_SCRATCH else 1
EXTRACTORS = 1 if P.features.path else P.processes


def when(condition, value):
    """The input or parameter, or else nothing. The condition may be a function of the wildcards."""
    if callable(condition):
        return lambda job: value if condition(job) else []
    return value if condition else []


def one_of(names):
    return "(?:" + "|".join(map(re.escape, names)) + ")" if names else "(?!)"


def is_model(job):
    return job.run != "human"


def for_runs(pattern, *others):
    return expand(pattern, run=[*study.runs, *others])


def retrained_weights(run, method):
    return [f"results/retrain/{run}-{cell}/weights.safetensors" for cell in study.retrained(method)]


RUN = one_of(study.sources.models) + r"-seed(?:0|[1-9]\d*)"


wildcard_constraints:
    run=RUN,


onstart:
    launcher.start()


onsuccess:
    launcher.finish()


onerror:
    launcher.finish()
