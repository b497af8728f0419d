"""Captions in, numbers out."""

# Functions (evaluation, systems) that yield each system's columns in turn.
METRICS = {
    "surface": "capswitch.metrics.surface:surface",
    "cider": "capswitch.metrics.coco:cider",
    "retrieval": "capswitch.metrics.retrieval:retrieval",
    "bleu_4": "capswitch.metrics.coco:bleu",
    "rouge_l": "capswitch.metrics.coco:rouge",
    "oor": "capswitch.metrics.new_words:out_of_references",
    "coverage": "capswitch.metrics.new_words:coverage",
    "hypernyms": "capswitch.metrics.hypernyms:hypernyms",
    "meteor": "capswitch.metrics.meteor:meteor",
    "spice": "capswitch.metrics.spice:spice",
    "berts_plus": "capswitch.metrics.berts:berts_plus",
    "tiger": "capswitch.metrics.tiger:tiger",
    "clip_score": "capswitch.metrics.clip_score:clip_score",
    "ref_clip_score": "capswitch.metrics.clip_score:ref_clip_score",
    "judge": "capswitch.metrics.judge:judge",
}

# Those that a study runs on test rows only, with the keys of `evaluate` that each one reads.
SLOW_METRICS = {
    "hypernyms": (),
    "meteor": (),
    "spice": ("corenlp",),
    "berts_plus": ("bert_model",),
    "tiger": (),
    "clip_score": ("clip_model", "clip_prefix"),
    "ref_clip_score": ("clip_model", "clip_prefix"),
    "judge": ("judge_model",),
}

# The first paper's, but for the judge, which is our addition.
DEFAULT_SETTINGS = {
    "bert_model": "google-bert/bert-base-uncased",
    "clip_model": "openai/clip-vit-base-patch32",
    "clip_prefix": "A photo depicts ",
    "judge_model": "google/siglip-base-patch16-224",
}

# Of a set of captions: the metrics whose mean is its accuracy, by that mean's column.
SET_ACCURACY = {
    "set_cider": "cider",
    "set_meteor": "meteor",
    "set_bleu_4": "bleu_4",
    "set_spice": "spice",
}

HUMAN_POINTS = {
    "human": "all references",
    "human_ex1": "without the worst",
    "human_ex2": "without the worst two",
}
