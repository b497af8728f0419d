"""Score captions.

A metric is a function of an `Evaluation` (the images and references) and of several `System`s (the
captions to score). For each system in turn it yields its scores, as `Column`s by name.
"""

# The models of Honda et al., except the judge, which they do not have.
DEFAULT_SETTINGS = {
    "bert_model": "google-bert/bert-base-uncased",
    "clip_model": "openai/clip-vit-base-patch32",
    "clip_prefix": "A photo depicts ",
    "judge_model": "google/siglip-base-patch16-224",
}
SETTINGS = (
    *DEFAULT_SETTINGS,
    *("corenlp", "objects", "synonyms", "detector_model"),
    *("retriever", "retriever_vocabulary"),
)

ALWAYS_COMPUTED = ("surface", "cider", "retrieval")  # a study's selection rests on these
REFERENCE_FREE = ("surface", "judge", "bags", "retrieval", "clip_score")
JAVA_METRICS = ("meteor", "spice")  # slow, and with no use for a GPU

# Column -> the metric for single captions whose mean over a set of captions it is.
SET_ACCURACY = {
    "set_cider": "cider",
    "set_meteor": "meteor",
    "set_bleu_4": "bleu_4",
    "set_spice": "spice",
}

# The points of the human curve, and which references of an image make up the set of each.
HUMAN_POINTS = {
    "human": "all references",
    "human_ex1": "without the worst",
    "human_ex2": "without the worst two",
}
