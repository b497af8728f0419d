"""One file for each rule, named as the rule is. Its `run` takes files in, and writes files out."""

# A stage's version rises when the same inputs and parameters would give other results, and only
# then: a rise makes every study run that stage again. tests/test_golden.py guards it.
VERSIONS = {
    "data": 1,
    "corpus": 2,
    "features": 1,
    "image_tokens": 1,
    "retriever": 1,
    "matcher": 1,
    "listener": 1,
    "ce": 1,
    "rl": 1,
    "states": 1,
    "finetune": 1,
    "decode_val": 1,
    "score_val": 1,
    "dial": 1,
    "distil": 1,
    "aids": 1,
    "retrain": 1,
    "compare": 1,
    "decode_test": 1,
    "export": 3,
    "score_test": 1,
    "diagnosis": 1,
}
# Likewise, of how a user's own files are read. Generated and downloaded data are not touched by it.
READERS_VERSION = 3
# These are cheap, and follow any change to capswitch.
CONCLUSIONS = ("summary", "report")
# Their work is too dear to discard without a word.
COSTLY_STAGES = ("features", "image_tokens", "ce", "rl", "retrain")
