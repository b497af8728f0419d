"""Readers that give one corpus type, and the vocabulary, features and batches made from it."""

# Modules with `locate(path) -> annotation files` and `read(files) -> examples`.
READERS = {
    "flickr8k": "capswitch.data.flickr8k",
    "karpathy": "capswitch.data.karpathy",
}

# Any other name is a Hugging Face model or a folder.
BACKBONES = {
    "pixels": "capswitch.data.pixel_backbone:PixelBackbone",
    "huggingface": "capswitch.data.pretrained_backbone:PretrainedBackbone",
}
