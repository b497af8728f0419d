"""Decoders: free functions over a body's `encode` and `step`, and any classifier."""

# Functions (model, regions, *, classifier, max_steps, ...) -> Decoded. Their other
# keyword-only arguments are keys of `decode` in params.yaml.
DECODERS = {
    "beam": "capswitch.decoding.beam:beam_search",
    "greedy": "capswitch.decoding.sampling:greedy",
    "sample": "capswitch.decoding.sampling:sample",
}
