"""Captions in, numbers out. A metric yields the columns of each system in turn."""

# The first paper's, but for the judge, which is our addition.
DEFAULT_SETTINGS = {
    "bert_model": "google-bert/bert-base-uncased",
    "clip_model": "openai/clip-vit-base-patch32",
    "clip_prefix": "A photo depicts ",
    "judge_model": "google/siglip-base-patch16-224",
}
SETTINGS = (*DEFAULT_SETTINGS, "corenlp", "objects", "synonyms", "detector_model")

ALWAYS_COMPUTED = ("surface", "cider", "retrieval")  # a study's selection rests on these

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
