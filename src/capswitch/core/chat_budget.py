"""What a job may hold on its device beside a chat model. With these, 7B fits 24 GB.

They do not follow the device's size, since a batch's size can change its captions by rounding.
"""

DEFAULT_SIDE = 1024  # a model that takes pictures of any area gets at most this square's
BATCH_BYTES = 2e9  # for a batch: its cache, activations and logits
BYTES_FOR_LOGIT = 20  # scores, probabilities and gradients make up to five copies in float32
SPARE_HEADS = 3  # copies of the last layer, in the model's precision
