"""Decoders: free functions over a body's `encode` and `step`, and any classifier."""

# Functions (model, regions, *, classifier, max_steps, ...) -> Decoded. Their other
# keyword-only arguments are keys of `decode` in params.yaml.
DECODERS = {
    "beam": "capswitch.decoding.beam:beam_search",
    "greedy": "capswitch.decoding.sampling:greedy",
    "sample": "capswitch.decoding.sampling:sample",
}

# Functions (model, regions, count, *, classifier, max_steps, ...) that give sets of captions. Their
# other keyword-only arguments are keys under `comparisons`.
SAMPLERS = {
    "temperature": "capswitch.decoding.sampling:sample",
    "top_k": "capswitch.decoding.truncated:top_k",
    "top_p": "capswitch.decoding.truncated:top_p",
    "diverse_beam": "capswitch.decoding.diverse_beam:diverse_beam",
}

# Those that give the RL model's one caption in place of the study's decoder.
SINGLE_SAMPLERS = {"nucleus": "capswitch.decoding.truncated:top_p"}
